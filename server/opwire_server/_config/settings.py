"""The server's settings. Each is a flag, an OPWIRE_* variable, and an argument of `embedded`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FilePath, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from opwire_kernels.pooled import FileLimits
from opwire_server._config.values import Address, HostPort, Size, SocketPath, problems


def _parse_device(value: object) -> str:
    name = str(value).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", name, re.ASCII):
        raise ValueError("it must be auto, cpu, cuda or cuda:N")
    return name


def _parse_count(value: object) -> object:
    return float(value) if isinstance(value, str) else value  # People write 1e12.


def _parse_plugins(value: object) -> list[str]:
    if isinstance(value, str):
        value = value.split(",")
    names = (str(name).strip() for name in (value if isinstance(value, list | tuple) else [value]))
    return [name for name in names if name and value is not None]


_Count = Annotated[int, BeforeValidator(_parse_count), Field(gt=0, lt=2**63)]
_Seconds = Annotated[float, Field(gt=0, le=1e6)]
_OptionalAddress = Annotated[HostPort | None, NoDecode]
_EVERY_INTERFACE = ("0.0.0.0", "[::]")
_LogLevel = Literal["debug", "info", "warning", "error"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="OPWIRE_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    listen: Annotated[HostPort, NoDecode] = Address("127.0.0.1", 50051)
    """Beyond loopback it needs --tenants, --tls-client-ca or --allow-anonymous."""
    local_socket: Annotated[SocketPath | None, NoDecode] = None
    """A Unix socket beside --listen, with its TLS and tokens. Its clients get shared memory."""
    device: Annotated[str, BeforeValidator(_parse_device)] = "auto"
    """auto, cpu, cuda or cuda:N. Only auto falls back to the CPU."""
    memory_limit: Size | None = None
    """For tensors and workspace, such as 8GiB. Default: most of the device."""
    host_memory_limit: Size | None = None
    """For messages in transit. Default: 256MiB, or an eighth of a smaller container."""
    shared_memory_limit: Size | None = None
    """For the clients of --local-socket. Default: an eighth of the host or container."""
    work_limit: _Count | None = None
    """Multiply-adds in one call. Default: 1e13 on a GPU, 1e12 on the CPU."""
    pixel_limit: _Count = FileLimits.pixels
    """An image file with more pixels is refused from its header."""
    codec_memory_limit: Size | None = None
    """For decoding and encoding image files. Default: an eighth of the host's, to 4GiB."""
    lease: _Seconds = 60
    """Seconds that a silent client's tensors are kept."""
    wait_limit: _Seconds = 60
    """Seconds that a call may wait for memory before it is refused."""
    stall_limit: _Seconds = 30
    """Seconds in which a client must send or read each 2 MiB."""
    hang_limit: _Seconds = 120
    """Seconds without progress after which the device, or the server, counts as broken."""
    drain_limit: _Seconds = 60
    """Seconds that running calls get to finish after SIGTERM."""
    allow_anonymous: bool = False
    """Let anyone who can reach the port use the server."""
    tenants: FilePath | None = None
    """A TOML file of tenants, with their tokens' digests, quotas and weights."""
    tls_cert: FilePath | None = None
    """The server's certificate chain, in PEM."""
    tls_key: FilePath | None = None
    """Its private key, in PEM."""
    tls_client_ca: FilePath | None = None
    """Demand client certificates signed by this authority."""
    health_listen: _OptionalAddress = None
    """A plaintext port with health only, for probes."""
    metrics_listen: _OptionalAddress = None
    """An HTTP port for Prometheus."""
    inference_listen: _OptionalAddress = None
    """A port for the Open Inference Protocol, with the access rule, TLS and tokens of --listen."""
    advertise: _OptionalAddress = None
    """This replica's own address, for calls that name its tensors."""
    plugins: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_parse_plugins)] = ()
    """Modules or .py files with operators of your own, separated by commas."""
    log_level: Annotated[_LogLevel, BeforeValidator(lambda level: str(level).lower())] = "info"
    """debug, info, warning or error. At info, every call gets a line."""
    slow_call: Annotated[float, Field(ge=0, le=1e6)] = 1
    """Seconds beyond which a call's log line also lists its nodes. 0 is for every call."""

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("--tls-cert and --tls-key go together")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("--tls-client-ca needs --tls-cert and --tls-key")
        if self.tenants or self.tls_client_ca or self.allow_anonymous:
            return self
        for name, address in ("listen", self.listen), ("inference_listen", self.inference_listen):
            if address and not address.is_loopback:
                raise ValueError(
                    f"{flag(name)} {address} is beyond loopback, where anyone could use the "
                    "device; add --tenants FILE, --tls-client-ca FILE or --allow-anonymous"
                )
        return self

    @model_validator(mode="after")
    def _check_advertise(self) -> Self:
        if self.advertise and (self.advertise.host in _EVERY_INTERFACE or not self.advertise.port):
            raise ValueError(
                f"--advertise is {self.advertise}; it must be the host and port at which clients "
                "reach this replica, such as 10.0.0.7:50051"
            )
        return self


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_settings(**given: Any) -> Settings:
    """Given values override the environment, which overrides the defaults. Raises ValueError."""
    if unknown := given.keys() - Settings.model_fields.keys():
        raise ValueError(
            f"{min(unknown)} is no setting; they are {', '.join(Settings.model_fields)}"
        )
    try:
        return Settings(**given)
    except ValidationError as error:
        lines = [
            f"{flag(where[0])} (OPWIRE_{where[0].upper()}) is {value!r}: {why}" if where else why
            for where, value, why in problems(error)
        ]
        raise ValueError("\n".join(lines)) from None

"""Where a server is, and how to prove who we are to it."""

import ipaddress
import multiprocessing.context
import os
import re
import urllib.parse
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeAlias

from opwire._errors import InvalidArgument
from opwire._wire.framing import REGION_SOCKET_SUFFIX

DEFAULT_PORT = 50051
DEFAULT_ADDRESS = f"localhost:{DEFAULT_PORT}"
MAX_SOCKET_PATH_BYTES = 107  # Linux's limit.

Pem: TypeAlias = str | os.PathLike[str] | bytes

_BALANCED_SCHEME = re.compile(r"(dns://[^/]*/|dns:(?!\d+$)|ipv4:|ipv6:)")
_LISTED_ADDRESSES = {"ipv4:": ipaddress.IPv4Address, "ipv6:": ipaddress.IPv6Address}
_HOST_AND_PORT = re.compile(r"(?P<host>\[[^\]\s]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?", re.ASCII)
# OPWIRE_TLS_CERT and OPWIRE_TLS_KEY are the server's, which may run in the same environment.
_TLS_VARIABLES = {
    "ca": "OPWIRE_TLS_CA",
    "cert": "OPWIRE_TLS_CLIENT_CERT",
    "key": "OPWIRE_TLS_CLIENT_KEY",
    "server_name": "OPWIRE_TLS_SERVER_NAME",
}
_TLS_ARGUMENTS = {name: f"TLS {name}" for name in _TLS_VARIABLES}
_SWITCH = dict.fromkeys(["1", "true", "yes", "on"], True) | dict.fromkeys(
    ["0", "false", "no", "off"], False
)


@dataclass(frozen=True, kw_only=True)
class TLS:
    """Each of `ca`, `cert` and `key` is a PEM file's path, or its content.

    Without `ca` the usual public authorities are trusted. `cert` and `key` are for mutual TLS.
    `server_name` is the name to expect in the server's certificate, if not the address's host.
    """

    ca: Pem | None = None
    cert: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    server_name: str | None = None


class Endpoint:
    """A client's address and credentials, checked."""

    def __init__(self, address: str | None, token: str | None, tls: bool | TLS | None) -> None:
        self._arguments = address, token, tls
        address = address or os.environ.get("OPWIRE_ADDRESS") or DEFAULT_ADDRESS
        self.socket_path = _socket_path(address)
        if self.socket_path:
            self.target = f"unix:{urllib.parse.quote(os.fsencode(self.socket_path))}"
            hosts = ["localhost"]
        else:
            self.target, hosts = _parse_address(address)
        self.balanced = _BALANCED_SCHEME.match(self.target) is not None
        self.local = all(map(is_loopback, hosts))
        settings = _tls_settings(tls)
        names = _TLS_ARGUMENTS if isinstance(tls, TLS) else _TLS_VARIABLES
        self.pems = _read_pems(settings, names) if settings else None
        self.server_name = (settings and settings.server_name) or hosts[0]
        self.metadata = _bearer(os.environ.get("OPWIRE_TOKEN") if token is None else token)
        if self.metadata and not settings and not self.local:
            warnings.warn(
                f"the token will travel to {self.target} unencrypted; pass tls=True", stacklevel=3
            )

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        """Pickles the arguments only. The process that loads it reads its own environment."""
        _, token, tls = self._arguments
        has_secret = token or (isinstance(tls, TLS) and _is_content(tls.key))
        # Spawning a process is safe: that pickle goes down a pipe, and nowhere else.
        if has_secret and multiprocessing.context.get_spawning_popen() is None:
            raise TypeError(
                "a pickle of this client would give away its token or private key. Give them in "
                "OPWIRE_TOKEN and as a path, or make a new one in the other process"
            )
        return type(self), self._arguments


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _socket_path(address: object) -> Path | None:
    """The path in `unix:PATH` or `unix:///PATH`. Absolute if that fits, to survive a `chdir`."""
    if not (isinstance(address, str) and address.strip().startswith("unix:")):
        return None
    text = address.strip().removeprefix("unix:").removeprefix("//")
    path = Path(text).expanduser()
    if not text or "\0" in text or len(os.fsencode(path)) > MAX_SOCKET_PATH_BYTES:
        raise InvalidArgument(
            f"address is {address!r}; after unix: must come the path of the server's "
            f"--local-socket, of at most {MAX_SOCKET_PATH_BYTES} bytes"
        )
    room = MAX_SOCKET_PATH_BYTES - len(REGION_SOCKET_SUFFIX)
    return path.absolute() if len(os.fsencode(path.absolute())) <= room else path


def _parse_address(address: object) -> tuple[str, list[str]]:
    """The target for gRPC, and the hosts in it. gRPC's own default port would be 443."""
    text = address.strip() if isinstance(address, str) else ""
    scheme = match[0] if (match := _BALANCED_SCHEME.match(text)) else ""
    entries = text.removeprefix(scheme).split(",") if scheme else [text]
    matches = [_HOST_AND_PORT.fullmatch(entry.strip()) for entry in entries]
    places = [(match["host"], int(match["port"] or DEFAULT_PORT)) for match in matches if match]
    if len(places) < len(entries) or any(
        host.isdigit() or not 0 < port < 65536 for host, port in places
    ):
        raise InvalidArgument(
            f"address is {address!r}; it must be host:port with no http:// or grpc:// before it, "
            "unix:path for a local socket, "
            "or for several replicas dns:///name:port or ipv4:ip:port,ip:port"
        )
    hosts = [host for host, _ in places]
    _check_hosts(address, scheme, hosts)
    return scheme + ",".join(f"{host}:{port}" for host, port in places), hosts


def _check_hosts(address: object, scheme: str, hosts: list[str]) -> None:
    """Refuses hosts that gRPC would accept, and then fail on without naming the cause."""
    if scheme.startswith("dns:") and len(hosts) > 1:
        raise InvalidArgument(f"address is {address!r}; dns: takes one name, and ipv4: a list")
    if kind := _LISTED_ADDRESSES.get(scheme):
        try:
            for host in hosts:
                kind(host.strip("[]"))
        except ValueError:
            raise InvalidArgument(
                f"address is {address!r}; {scheme} takes IPv{scheme[3]} addresses, dns:/// a name"
            ) from None


def _bearer(token: object) -> tuple[tuple[str, str], ...]:
    if token is None or token == "":
        return ()
    # A token read from a file usually ends in a newline.
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]{1,1024}", token.strip()):
        raise InvalidArgument(
            "token must be a string of 1 to 1024 ASCII characters, with no spaces"
        )
    return (("authorization", f"Bearer {token.strip()}"),)


def _tls_settings(tls: object) -> TLS | None:
    if tls is None or isinstance(tls, bool):
        return _tls_from_environment(tls)
    if not isinstance(tls, TLS):
        raise InvalidArgument(f"tls is a {type(tls).__name__}; it must be True or an opwire.TLS")
    if (tls.cert is None) != (tls.key is None):
        raise InvalidArgument("TLS has only one of cert and key; mutual TLS needs both")
    return tls


def _tls_from_environment(enabled: bool | None) -> TLS | None:
    given = {name: os.environ.get(variable) or None for name, variable in _TLS_VARIABLES.items()}
    if enabled is None and (switch := os.environ.get("OPWIRE_TLS", "").strip()):
        enabled = _SWITCH.get(switch.lower())
        if enabled is None:
            raise InvalidArgument(f"OPWIRE_TLS is {switch!r}; it must be 1 or 0")
    if not (any(given.values()) if enabled is None else enabled):
        return None
    if (given["cert"] is None) != (given["key"] is None):
        raise InvalidArgument("OPWIRE_TLS_CLIENT_CERT and OPWIRE_TLS_CLIENT_KEY go together")
    return TLS(**given)


def _read_pems(tls: TLS, names: dict[str, str]) -> tuple[bytes | None, ...]:
    """Reads the CA, key and certificate, in gRPC's order. `names` has their names in errors."""
    return tuple(_read_pem(names[part], getattr(tls, part)) for part in ("ca", "key", "cert"))


def _is_content(source: Pem | None) -> bool:
    return isinstance(source, bytes) or (isinstance(source, str) and "-----BEGIN" in source)


def _read_pem(name: str, source: Pem | None) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, str) and _is_content(source):
        source = source.encode()
    try:
        content = source if isinstance(source, bytes) else Path(source).expanduser().read_bytes()
    except (OSError, TypeError) as error:
        raise InvalidArgument(f"{name} cannot be read: {error}") from error
    if b"-----BEGIN" not in content:
        raise InvalidArgument(f"{name} is not in PEM format: it has no -----BEGIN line")
    return content

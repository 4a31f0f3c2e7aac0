"""Sizes and addresses as people write them, in flags, variables and the tenants file."""

import os
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainValidator, ValidationError

from opwire._transport.endpoint import MAX_SOCKET_PATH_BYTES, is_loopback
from opwire._wire.framing import REGION_SOCKET_SUFFIX

_UNITS = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", start=1):
    _UNITS |= {
        f"{_letter}b": 1000**_power,
        f"{_letter}ib": 1024**_power,
        f"{_letter}i": 1024**_power,
    }


def _parse_size(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a size such as 512MiB")
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d[\d_]*\.?\d*|\.\d+)\s*([a-z]*)\s*", value.lower(), re.ASCII)
    if match and f"{match[2]}ib" in _UNITS and match[2]:
        number, letter = match[1], match[2].upper()
        raise ValueError(f"the unit is ambiguous: write {number}{letter}iB or {number}{letter}B")
    if not match or match[2] not in _UNITS:
        raise ValueError("it must be a size such as 512MiB, 8GiB or 1.5GB")
    return int(Decimal(match[1]) * _UNITS[match[2]])


@dataclass(frozen=True)
class Address:
    host: str  # An IPv6 address keeps its brackets.
    port: int

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def _parse_address(value: object) -> Address:
    """A port alone is on loopback, and ":port" is on every interface."""
    match = re.fullmatch(r"(?:([\w.:\[\]-]*):)?(\d{1,5})", str(value).strip(), re.ASCII)
    if not match or int(match[2]) > 65535:
        raise ValueError("it must be HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051")
    host = "127.0.0.1" if match[1] is None else match[1] or "0.0.0.0"
    # Kubernetes substitutes a pod's IPv6 address without brackets.
    return Address(f"[{host}]" if ":" in host and "[" not in host else host, int(match[2]))


def _parse_socket_path(value: object) -> Path:
    """People also paste the client's address, `unix:PATH`."""
    text = str(value).strip().removeprefix("unix:").removeprefix("//")
    path, most = Path(text).expanduser(), MAX_SOCKET_PATH_BYTES - len(REGION_SOCKET_SUFFIX)
    if not text or "\0" in text or len(os.fsencode(path)) > most:
        raise ValueError(f"it must be a path of at most {most} bytes, such as /run/opwire/gpu.sock")
    return path


SocketPath = Annotated[Path, PlainValidator(_parse_socket_path)]
Size = Annotated[int, BeforeValidator(_parse_size), Field(gt=0, lt=2**63)]
HostPort = Annotated[Address, PlainValidator(_parse_address)]


def problems(error: ValidationError) -> list[tuple[tuple[str, ...], object, str]]:
    """Lists pydantic's findings as (location, value, what is wrong)."""
    return [
        (tuple(map(str, found["loc"])), found["input"], found["msg"].removeprefix("Value error, "))
        for found in error.errors()
    ]

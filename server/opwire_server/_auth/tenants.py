"""The tenants file. Users store it, so every form that it accepts stays accepted."""

import hashlib
import re
import tomllib
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from opwire._wire.parameters import brief
from opwire_server._config.values import Size, problems

NAME_RULE = "1 to 64 letters, digits or . _ @ -"
_NAME = re.compile(r"[\w.@-]{1,64}")
_KEYS = "the file has [tenants.NAME] tables, with token_sha256, memory, weight and admin"
_ONE_ENTRY = 'A tenant has one table, and lists its tokens as token_sha256 = ["...", "..."]'


@dataclass(frozen=True)
class Tenant:
    name: str
    memory: int | None = None
    weight: float = 1.0
    admin: bool = False  # Whether it may see and act on every tenant.


ANONYMOUS = Tenant("anonymous")


def is_valid_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def short_digest(token_digest: str) -> str:
    """How the log and `opwire tenants` name a token: enough to find it in the file."""
    return token_digest[:8]


def _parse_digests(value: object) -> list[str]:
    digests = [
        str(entry).strip().lower() for entry in (value if isinstance(value, list) else [value])
    ]
    if not all(re.fullmatch("[0-9a-f]{64}", entry) for entry in digests):
        raise ValueError("it must be the token's SHA-256 as 64 hex digits, not the token itself")
    if digest("") in digests:  # What hashing an unset variable gives.
        raise ValueError("it is the SHA-256 of an empty token")
    return digests


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    token_sha256: Annotated[list[str], BeforeValidator(_parse_digests)]
    memory: Size | None = None
    weight: Annotated[float, Field(ge=0.001, le=1e6)] = 1.0
    admin: bool = False


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tenants: dict[str, _Entry]


def parse_tenants(content: bytes) -> dict[str, Tenant]:
    """Maps token digests to tenants. Raises ValueError, which quotes no value from the file."""
    try:
        entries = _File.model_validate(tomllib.loads(content.decode("utf-8-sig"))).tenants
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except tomllib.TOMLDecodeError as error:
        repeated = str(error).startswith(("Cannot declare", "Cannot overwrite"))
        raise ValueError(f"{error}. {_ONE_ENTRY}" if repeated else str(error)) from None
    except ValidationError as error:
        raise ValueError(
            "; ".join(_explain(where, why) for where, _, why in problems(error))
        ) from None
    by_digest: dict[str, Tenant] = {}
    for name, entry in entries.items():
        if not is_valid_name(name):
            raise ValueError(f"the tenant name {brief(name)} must be {NAME_RULE}")
        tenant = Tenant(name, entry.memory, entry.weight, entry.admin)
        for token_digest in entry.token_sha256:
            if (owner := by_digest.setdefault(token_digest, tenant)) is not tenant:
                raise ValueError(f"tenants {owner.name} and {name} have the same token")
    return by_digest


def _explain(where: tuple[str, ...], why: str) -> str:
    key = ".".join(where)
    if why == "Extra inputs are not permitted":
        return f"{key} is an unknown key ({_KEYS})"
    return f"{key} is missing" if why == "Field required" else f"{key}: {why}"

"""What `opwire-server token` prints."""

import json
import re
import secrets
from pathlib import Path

from opwire_server._auth.tenants import NAME_RULE, digest, is_valid_name, parse_tenants

_HOW_TO_BE_ADMIN = "\n# admin = true  # Would let it see and act on every tenant."


def new_token(name: str, tenants_file: Path | None, *, admin: bool) -> str:
    """Makes a token, and returns it with advice for the tenants file. Raises ValueError."""
    if not is_valid_name(name):
        raise ValueError(f"the tenant name {name!r} must be {NAME_RULE}")
    token = f"opw_{secrets.token_urlsafe(32)}"
    key = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)
    rights = "\nadmin = true" if admin else ""
    if present := _digests_of(name, tenants_file):
        advice = (
            f"{tenants_file} has {name} already. Replace its token_sha256 with this line, which "
            f"keeps the other tokens:\n\ntoken_sha256 = {json.dumps([*present, digest(token)])}"
        )
        if admin:
            advice += (
                f"\n\nIts entry also needs this line, which holds for all its tokens:\n{rights}"
            )
    else:
        advice = (
            f"If the tenants file has {name} already, list both tokens in its entry:\n\n"
            f'token_sha256 = ["<the digest that is there>", "{digest(token)}"]{rights}\n\n'
            f'Otherwise add this to the file:\n\n[tenants.{key}]\ntoken_sha256 = "{digest(token)}"'
            f"{rights or _HOW_TO_BE_ADMIN}"
        )
    return f"Give this token to the tenant. It is not shown again:\n\n{token}\n\n{advice}"


def _digests_of(name: str, tenants_file: Path | None) -> list[str]:
    try:
        tenants = parse_tenants(tenants_file.read_bytes()) if tenants_file else {}
    except (OSError, ValueError):  # The file may not exist yet.
        return []
    return [known for known, tenant in tenants.items() if tenant.name == name]

"""Finds the tenant of each RPC, from its token or its client certificate."""

import functools
import hmac
import urllib.parse
from collections.abc import Iterable
from typing import Any

from opwire._wire.status import Reason
from opwire_server._auth.tenants import ANONYMOUS, Tenant, digest, parse_tenants, short_digest
from opwire_server._auth.tls import Certificates
from opwire_server._auth.watched import Watched
from opwire_server._config.settings import Settings
from opwire_server._errors import CallError

_NO_TOKENS: dict[str, Tenant] = {}


class Access:
    """The tenants file and the TLS files.

    With a tenants file, a caller's token names its tenant. With mutual TLS alone, its certificate
    does.
    """

    def __init__(self, settings: Settings) -> None:
        self.tenants = Watched([settings.tenants], parse_tenants) if settings.tenants else None
        self.certificates = None
        if settings.tls_cert and settings.tls_key:
            self.certificates = Certificates(
                settings.tls_cert, settings.tls_key, settings.tls_client_ca
            )
        self.mutual_tls = settings.tls_client_ca is not None

    @property
    def files(self) -> list[Watched[Any]]:
        watched = [self.tenants, self.certificates and self.certificates.files]
        return [files for files in watched if files]

    @property
    def tokens(self) -> dict[str, Tenant]:
        """Maps each token's digest to its tenant. A reload replaces the whole dictionary."""
        return self.tenants.value if self.tenants else _NO_TOKENS


class Caller:
    """The other end of one RPC, which may carry many calls."""

    def __init__(self, access: Access, context: Any) -> None:
        self._access = access
        self._context = context
        self._digest = _presented_digest(context.invocation_metadata()) if access.tenants else ""
        self._known: tuple[object, Tenant] | None = None
        self.token = short_digest(self._digest)  # Logged even if the token is refused.
        self.peer = _address_of(context.peer())

    def identify(self) -> Tenant:
        """Returns the tenant, or raises CallError. Cached until the tenants file changes."""
        tokens = self._access.tokens
        if self._known is None or self._known[0] is not tokens:
            self._known = tokens, self._find_tenant(tokens)
        return self._known[1]

    def _find_tenant(self, tokens: dict[str, Tenant]) -> Tenant:
        if not self._access.tenants:
            return (
                _certified(self._context.auth_context()) if self._access.mutual_tls else ANONYMOUS
            )
        if not self._digest:
            raise CallError(
                Reason.BAD_CREDENTIALS, "this server needs a token: pass token= or set OPWIRE_TOKEN"
            )
        matches = [
            tenant for known, tenant in tokens.items() if hmac.compare_digest(known, self._digest)
        ]
        if not matches:
            raise CallError(Reason.BAD_CREDENTIALS, "the token is not known here, or was revoked")
        return matches[0]


def _presented_digest(metadata: Iterable[Any] | None) -> str:
    header = next((value for key, value in metadata or () if key == "authorization"), "")
    scheme, _, token = header.partition(" ")
    return digest(token.strip()) if scheme.lower() == "bearer" else ""


@functools.lru_cache(maxsize=1024)
def _address_of(peer: str) -> str:
    """Turns gRPC's "ipv6:%5B::1%5D:5000" into "[::1]:5000".

    A Unix peer is just "unix", because the name of its socket is text that the client chose.
    """
    scheme, _, address = peer.partition(":")
    if scheme.startswith("unix"):
        return "unix"
    return urllib.parse.unquote(address) or scheme


def _certified(auth_context: Any) -> Tenant:
    names = auth_context.get("x509_common_name") or auth_context.get(
        "x509_subject_alternative_name"
    )
    if not names:
        raise CallError(
            Reason.BAD_CREDENTIALS, "the client certificate has no common name to be its tenant's"
        )
    return Tenant(names[0].decode(errors="backslashreplace"))

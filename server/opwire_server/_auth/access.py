"""Who is calling."""

import hmac
from collections.abc import Callable, Iterable
from typing import Any

from opwire._wire.status import Reason
from opwire_server._auth.tenants import ANONYMOUS, Tenant, digest, parse_tenants
from opwire_server._auth.tls import Certificates
from opwire_server._auth.watched import Watched
from opwire_server._config.settings import Settings
from opwire_server._errors import CallError


class Access:
    """With a tenants file the token names the tenant; with mutual TLS alone, the certificate."""

    def __init__(self, settings: Settings) -> None:
        self.tenants = Watched([settings.tenants], parse_tenants) if settings.tenants else None
        self.certificates = None
        if settings.tls_cert and settings.tls_key:
            self.certificates = Certificates(
                settings.tls_cert, settings.tls_key, settings.tls_client_ca
            )
        self._mutual_tls = settings.tls_client_ca is not None

    @property
    def files(self) -> list[Watched[Any]]:
        watched = [self.tenants, self.certificates and self.certificates.files]
        return [files for files in watched if files]

    def identify(self, context: Any) -> Tenant:
        if self.tenants:
            return self._check_token(context.invocation_metadata())
        return _certified(context.auth_context()) if self._mutual_tls else ANONYMOUS

    def follow(self, context: Any) -> Callable[[], Tenant]:
        """`identify` for each call of one long RPC. It works anew only when the tenants change."""
        known: tuple[object, Tenant] | None = None

        def identify() -> Tenant:
            nonlocal known
            tokens = self.tenants and self.tenants.value
            if known is None or known[0] is not tokens:
                known = tokens, self.identify(context)
            return known[1]

        return identify

    def _check_token(self, metadata: Iterable[Any] | None) -> Tenant:
        assert self.tenants
        header = next((value for key, value in metadata or () if key == "authorization"), "")
        scheme, _, token = header.partition(" ")
        if scheme.lower() != "bearer":
            raise CallError(
                Reason.BAD_CREDENTIALS, "this server needs a token: pass token= or set OPWIRE_TOKEN"
            )
        presented = digest(token.strip())
        matches = [
            tenant
            for known, tenant in self.tenants.value.items()
            if hmac.compare_digest(known, presented)
        ]
        if not matches:
            raise CallError(Reason.BAD_CREDENTIALS, "the token is not known here, or was revoked")
        return matches[0]


def _certified(auth_context: Any) -> Tenant:
    names = auth_context.get("x509_common_name") or auth_context.get(
        "x509_subject_alternative_name"
    )
    if not names:
        raise CallError(
            Reason.BAD_CREDENTIALS, "the client certificate has no common name to be its tenant's"
        )
    return Tenant(names[0].decode(errors="backslashreplace"))

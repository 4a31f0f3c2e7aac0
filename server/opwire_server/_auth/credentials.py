"""gRPC's credentials for a port whose certificates can change."""

from collections.abc import Callable
from typing import NamedTuple

import grpc


class Pems(NamedTuple):
    cert: bytes
    key: bytes
    client_ca: bytes | None = None  # With one, a client must show a certificate.


def server_credentials(latest: Callable[[], Pems]) -> grpc.ServerCredentials:
    """For one port. Each new handshake uses the latest certificates."""
    in_use = latest()

    def configuration() -> grpc.ServerCertificateConfiguration:
        pair = in_use.key, in_use.cert
        return grpc.ssl_server_certificate_configuration([pair], in_use.client_ca)

    def fetch_if_changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        before, in_use = in_use, latest()
        return None if in_use is before else configuration()

    mutual = in_use.client_ca is not None
    return grpc.dynamic_ssl_server_credentials(configuration(), fetch_if_changed, mutual)  # type: ignore[arg-type]

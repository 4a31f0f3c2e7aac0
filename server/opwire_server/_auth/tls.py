"""The server's certificates, which it reloads without a restart."""

import functools
import ssl
from pathlib import Path

import grpc

from opwire_server._auth.credentials import Pems, server_credentials
from opwire_server._auth.watched import Watched


class Certificates:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        paths = [cert, key, client_ca] if client_ca else [cert, key]
        self.files = Watched(paths, functools.partial(_checked, paths))

    def credentials(self) -> grpc.ServerCredentials:
        return server_credentials(lambda: self.files.value)


def _checked(paths: list[Path], cert: bytes, key: bytes, client_ca: bytes | None = None) -> Pems:
    # Check the files with `ssl`: gRPC would accept bad ones, and then fail every handshake.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(paths[0], paths[1], password=_refuse_password)
        if client_ca is not None:
            context.load_verify_locations(paths[2])
    except ssl.SSLError as error:
        raise ValueError(
            f"these must be PEM files, and the key must belong to the certificate ({error})"
        ) from error
    return Pems(cert, key, client_ca)


def _refuse_password() -> str:
    raise ValueError("the key is encrypted; gRPC needs it without a passphrase")

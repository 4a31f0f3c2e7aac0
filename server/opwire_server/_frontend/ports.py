"""The options of gRPC servers, and the binding of their ports."""

import socket
from typing import Any

import grpc

from opwire_server._config.values import Address
from opwire_server._errors import cannot_listen

# Only a backstop, since it counts idle streams too. Admission is what limits work.
MAX_RPCS = 4096
_OPTIONS = {
    "grpc.so_reuseport": 0,  # Otherwise a second server would silently share the port.
    # A fixed window bounds what gRPC buffers for a client that does not wait for its go-ahead.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 1 << 20,
    "grpc.keepalive_time_ms": 20_000,
    "grpc.keepalive_timeout_ms": 30_000,
    "grpc.http2.ping_timeout_ms": 30_000,
    "grpc.http2.min_ping_interval_without_data_ms": 5000,
    "grpc.keepalive_permit_without_calls": 1,
    # Clients look a name up again, and show their certificate again, only on a new connection.
    # Calls in flight finish on the old one.
    "grpc.max_connection_age_ms": 30_000,
}


def server_arguments(max_message_bytes: int, spare_rpcs: int = 0) -> dict[str, Any]:
    """For `grpc.aio.server`."""
    options = {**_OPTIONS, "grpc.max_receive_message_length": max_message_bytes}
    return {"options": list(options.items()), "maximum_concurrent_rpcs": MAX_RPCS + spare_rpcs}


def bind(
    server: Any, address: Address, flag: str, credentials: grpc.ServerCredentials | None = None
) -> Address:
    """Returns the address with the port that was chosen, if 0 was asked for."""
    check_free(address, flag)
    try:
        if credentials is None:
            return Address(address.host, server.add_insecure_port(str(address)))
        return Address(address.host, server.add_secure_port(str(address), credentials))
    except RuntimeError as error:
        raise cannot_listen(address, flag, error) from error


def check_free(address: Address, flag: str) -> None:
    """Tries the port first: gRPC gives no cause, and accepts `localhost` with one address taken."""
    family = socket.AF_INET6 if address.host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((address.host.strip("[]"), address.port), family=family).close()
    except OSError as error:
        raise cannot_listen(address, flag, error) from error

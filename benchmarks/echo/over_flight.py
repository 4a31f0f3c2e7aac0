"""Arrow Flight's `do_exchange`, which sends arrays without copying them. Run it for the server."""

from typing import Any

import pyarrow as pa
from pyarrow import flight

from benchmarks import loopback
from benchmarks.echo import Bytes, Echo

_SCHEMA = pa.schema([("x", pa.uint8())])
_BATCH_BYTES = 2 << 20


def connect(address: str) -> Echo:
    client = flight.connect(f"grpc://{address}")
    descriptor = flight.FlightDescriptor.for_command(b"echo")

    def echo(payload: Bytes) -> Bytes:
        writer, reader = client.do_exchange(descriptor)
        with writer:
            writer.begin(_SCHEMA)
            writer.write_table(pa.table([payload], schema=_SCHEMA), _BATCH_BYTES)
            writer.done_writing()
            reply: Bytes = reader.read_all().column(0).to_numpy()
        return reply

    return echo


class _Server(flight.FlightServerBase):  # type: ignore[misc]
    def do_exchange(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
        table = reader.read_all()
        writer.begin(_SCHEMA)
        writer.write_table(table)


if __name__ == "__main__":
    with _Server(f"grpc://{loopback.HOST}:0") as server:
        loopback.announce_and_wait(server.port)

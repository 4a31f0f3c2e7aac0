"""A pad of no width, through the public client."""

import opwire
from benchmarks.echo import Echo


def connect(address: str) -> Echo:
    client = opwire.Client(address)
    return lambda payload: client.pad(payload, [(0, 0)])

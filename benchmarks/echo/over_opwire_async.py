"""One AsyncClient that keeps many calls in flight. Each echo is CALLS pads of no width."""

import asyncio

import opwire
from benchmarks.echo import Bytes, Echo

IN_FLIGHT, _IN_A_ROW = 64, 8
CALLS = IN_FLIGHT * _IN_A_ROW


def connect(address: str) -> Echo:
    client, runner = opwire.AsyncClient(address), asyncio.Runner()

    async def in_a_row(payload: Bytes) -> Bytes:
        for _ in range(_IN_A_ROW):
            payload = await client.pad(payload, [(0, 0)])
        return payload

    async def together(payload: Bytes) -> Bytes:
        return (await asyncio.gather(*(in_a_row(payload) for _ in range(IN_FLIGHT))))[-1]

    return lambda payload: runner.run(together(payload))

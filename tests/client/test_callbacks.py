"""What a `progress` callback raises reaches the caller as it is."""

import asyncio

import grpc
import numpy as np
import pytest

import opwire
from tests.support.servers import wait_until

STAGES = {"unary": (8, 0), "uploading": (4 << 20, 0), "downloading": (4 << 20, 0.9)}
FAILURES = [
    SystemExit(3),
    KeyboardInterrupt(),
    ValueError("the image has no alpha channel"),
    TimeoutError(),
    StopIteration(),
    grpc.RpcError(),
    opwire.Unavailable("from a call inside the callback"),
]


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("failure", FAILURES, ids=lambda failure: type(failure).__name__)
@pytest.mark.parametrize("kind", [opwire.Client, opwire.AsyncClient])
def test_a_callbacks_exception_reaches_the_caller(cpu_server, kind, failure, stage):
    size, fraction = STAGES[stage]
    raised = []

    def stop(done, total):
        if done > fraction * total:
            raised.append(failure)
            raise failure

    async def outcome():
        gpu = kind(cpu_server.address, timeout=20).with_options(progress=stop)
        try:
            await gpu.pad(np.ones(size, np.uint8), [(0, 0)])
        except BaseException as error:
            return error

    caught = asyncio.run(outcome())
    if kind is opwire.AsyncClient and isinstance(failure, StopIteration):
        caught = caught.__cause__  # Python lets none leave a coroutine.
    assert caught is failure
    assert len(raised) == 1
    wait_until(lambda: cpu_server.pipeline.ledger.reserved == 0)

import asyncio
import threading
import time

import numpy as np
import pytest

import opwire
from opwire._transport import threads
from tests.support.servers import running, wait_until

X = np.arange(4, dtype=np.float32)


def test_it_has_the_blocking_clients_methods():
    def methods(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    for name in ("Client", "Graph", "RemoteTensor"):
        assert methods(getattr(opwire, name)) == methods(getattr(opwire, f"Async{name}"))


def test_calls_graphs_and_remote_tensors(cpu_server):
    async def use():
        async with opwire.AsyncClient(cpu_server.address) as gpu:
            arrays = [np.full(size, size, np.float32) for size in (1, 2, 3 << 20)]
            results = await asyncio.gather(*(gpu.pad(array, [(0, 0)]) for array in arrays))
            assert all(map(np.array_equal, results, arrays))

            async with await gpu.put(X) as stored:
                graph = gpu.with_options(timeout=60).graph()
                padded = graph.pad(stored, [(1, 0)])
                assert (await graph.plan(padded)).nodes[0].outputs[0].shape == (5,)
                array, kept = await graph.run([padded, opwire.keep(padded)])
                np.testing.assert_array_equal(await kept.numpy(), array)
            with pytest.raises(opwire.NotFound):
                await stored.numpy()
            assert (await gpu.info()).device == "cpu"

    asyncio.run(use())


@pytest.mark.parametrize("size", [4, 1 << 20], ids=["unary", "streamed"])
def test_cancelling_a_task_stops_its_work_on_the_server(monkeypatch, size):
    started, stopped = threading.Event(), threading.Event()

    def run_until_stopped(plan, inputs, checkpoint, *others):
        started.set()
        try:
            for _ in range(30_000):
                time.sleep(0.001)
                checkpoint()
        except Exception:
            stopped.set()
            raise

    async def cancel(address):
        async with opwire.AsyncClient(address) as gpu:
            graph = gpu.graph()
            kept = opwire.keep(graph.pad(np.ones(size, np.float32), [(0, 0)]))
            task = asyncio.create_task(graph.run(kept))
            assert await asyncio.to_thread(started.wait, 60)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await asyncio.to_thread(stopped.wait, 20)

    with running() as server:
        monkeypatch.setattr(server.pipeline.engine, "queue", run_until_stopped)
        asyncio.run(cancel(server.address))
        wait_until(lambda: server.pipeline.ledger.reserved == 0)


def test_the_timeout_counts_the_wait_for_a_thread(cpu_server, monkeypatch):
    monkeypatch.setattr(threads, "_pool", lambda *key: threads._Pool(max_threads=0))
    with pytest.raises(opwire.DeadlineExceeded):
        asyncio.run(opwire.AsyncClient(cpu_server.address, timeout=0.05).info())

"""Processes whose threads are unusual: late in their exit, or made of greenlets."""

import pytest

from tests.client.scripts import run_script

USE_BOTH_CLIENTS = """
import asyncio, atexit, threading, numpy as np
large = np.ones(5 << 20, np.uint8)

async def awaited():
    import opwire
    async with opwire.AsyncClient(timeout=20) as gpu, await gpu.put(large) as stored:
        return (await gpu.pad(stored, [(0, 1)])).sum()

def use():
    import opwire
    with opwire.Client(timeout=20) as gpu, gpu.put(large) as stored:
        print(gpu.pad(stored, [(0, 1)]).sum() == asyncio.run(awaited()) == large.size)

def after_the_main_thread():
    threading.Thread(target=lambda: (threading.main_thread().join(), use())).start()
"""


@pytest.mark.parametrize(
    "when",
    [
        "import opwire; after_the_main_thread()",
        "after_the_main_thread()",
        "import opwire; atexit.register(use)",
    ],
    ids=["late thread", "late import", "atexit"],
)
def test_clients_work_after_the_main_thread_has_ended(cpu_server, when):
    assert run_script(USE_BOTH_CLIENTS + when, OPWIRE_ADDRESS=cpu_server.address) == "True\n"


WITH_GREENLETS = """
import gevent, numpy as np, opwire
gpu, large = opwire.Client(timeout=20), np.ones(5 << 20, np.uint8)

def works(size):
    with gpu.put(large[:size]) as stored:
        return gpu.pad(stored, [(0, 1)]).sum() == size

greenlets = [gevent.spawn(works, size) for size in [3, large.size] * 6]
print(works(large.size) and all(greenlet.get() for greenlet in greenlets))
"""
PATCH = "import gevent.monkey; gevent.monkey.patch_all()"


@pytest.mark.parametrize("start", [PATCH, f"import opwire; {PATCH}"], ids=["early", "late"])
def test_a_client_works_after_gevent_has_patched_threads(cpu_server, start):
    pytest.importorskip("gevent")
    assert run_script(start + WITH_GREENLETS, OPWIRE_ADDRESS=cpu_server.address) == "True\n"

"""Decoding beside other tenants: the launcher, the pool's turns, cancellation and memory."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import opwire
from opwire_kernels.devices import host
from opwire_kernels.ops.images import codecs
from tests.support.images import file_of, noise, picture
from tests.support.servers import ServerProcess, wait_until
from tests.tenancy.conftest import lab, no_ambient_token  # noqa: F401 - fixtures
from tests.tenancy.team import token

FILE, OTHER_FILE = file_of(noise(6, 8, 3)), file_of(noise(5, 5, 3))
THREADS = 2


class Gate:
    """Holds every file inside its decoder, until it is let through."""

    def __init__(self, monkeypatch):
        self.entered = []
        self._passes = threading.Semaphore(0)
        self._decode = codecs.decode
        monkeypatch.setattr(codecs, "decode", self._held)

    def _held(self, file, *arguments):
        self.entered.append(file)
        self._passes.acquire()
        return self._decode(file, *arguments)

    def let_through(self, files=10_000):
        self._passes.release(files)

    def wait_for(self, files):
        wait_until(lambda: len(self.entered) == files)


@pytest.fixture
def team(lab, monkeypatch):  # noqa: F811
    monkeypatch.setattr(host, "usable_cores", lambda: THREADS)
    lab.start()
    lab.gate = Gate(monkeypatch)
    yield lab
    lab.gate.let_through()


def test_kernels_run_while_every_decoder_is_busy(team):
    decoding = team.pool.submit(team.client("ann").decode_images, [FILE] * 9, (6, 8))
    team.gate.wait_for(THREADS)
    for name in "bob", "ann":
        assert team.client(name, timeout=20).pad(np.ones(2), [(1, 0)]).tolist() == [0, 1, 1]
    assert not decoding.done()
    team.gate.let_through()
    assert (decoding.result() == noise(6, 8, 3)).all()
    team.assert_nothing_held()


def test_another_tenants_file_overtakes_a_long_batch(team):
    long = team.pool.submit(team.client("ann").decode_images, [FILE] * 200, 4)
    team.gate.wait_for(THREADS)
    short = team.pool.submit(team.client("bob").decode_images, [OTHER_FILE], 4)
    wait_until(lambda: len(team.server.pipeline.launcher._codec_pool._queues) == 2)
    team.gate.let_through(1)
    team.gate.wait_for(THREADS + 1)
    assert team.gate.entered[-1] == OTHER_FILE
    team.gate.let_through()
    assert (len(long.result()), len(short.result())) == (200, 1)


def test_a_cancelled_call_starts_no_more_files(team):
    async def cancel():
        async with opwire.AsyncClient(team.server.address, token("ann")) as gpu:
            call = asyncio.ensure_future(gpu.decode_images([FILE] * 200, 4))
            await asyncio.to_thread(team.gate.wait_for, THREADS)
            call.cancel()
            await asyncio.wait([call])

    asyncio.run(cancel())
    (job,) = team.server.pipeline.launcher._unfinished
    wait_until(lambda: job.cancelled)
    team.gate.let_through()
    team.assert_nothing_held()
    assert len(team.gate.entered) == THREADS


def resident(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) << 10


MANY_CORES = """
from opwire_kernels.devices import host
host.usable_cores = lambda: 16
import tests.support.quick_server
"""


@pytest.mark.slow
def test_64_calls_of_12_megapixels_stay_within_the_budget():
    """Sixteen threads at once would take about a gigabyte."""
    budget, pixels = 256 << 20, picture(3000, 4000)
    kinds = {"jpeg": {}, "progressive": {"progressive": True}}
    files = [file_of(pixels, "jpeg", orientation=6, **options) for options in kinds.values()]
    files = [*files * 3, files[0], file_of(pixels // 32 * 32, compress_level=1)] * 8
    with (
        ServerProcess("--codec-memory-limit", budget, command=["-c", MANY_CORES]) as server,
        opwire.Client(server.address, timeout=300) as gpu,
        ThreadPoolExecutor(len(files)) as callers,
    ):

        def decode(file):  # A nearest mode has every pixel decoded.
            return gpu.decode_images([file], 32, mode="nearest")

        pid = server.process.pid
        decode(FILE)
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Forgets the peak so far.
        idle = resident(pid, "VmRSS")
        results = list(callers.map(decode, files))
        peak = resident(pid, "VmHWM") - idle
    np.testing.assert_array_equal(results[:8] * 8, results)
    inputs = 2 * sum(map(len, files))  # As messages and as tensors, which have their own limits.
    assert pixels.nbytes < peak < budget + inputs

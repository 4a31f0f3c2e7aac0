"""A tenant that fills the queue and the memory must not slow another's small calls by much."""

import time

import numpy as np

from tests.stress.harness import Load, Report, busy_call, serving
from tests.stress.ways import CALL_SECONDS
from tests.support.servers import wait_until
from tests.tenancy.team import connect

IN_FLIGHT = 64


def run(way, short):
    samples, side, limit = (40, 1024, "128MiB") if short else (1000, 2048, "512MiB")
    report = Report(f"{IN_FLIGHT} calls in flight that overfill {limit}, and {samples} small ones")
    with (
        serving(report, way, "--memory-limit", limit, quick=short) as server,
        connect(server, "ann", timeout=CALL_SECONDS) as flooder,
        connect(server, "bob", timeout=CALL_SECONDS) as other,
    ):
        large = busy_call(flooder, side)

        def small():
            assert other.pad(np.ones(16, np.uint8), [(1, 0)]).sum() == 16

        large(), small()  # Kernels load at first use.
        one_large = np.median([milliseconds(large) for _ in range(9)])
        unloaded = np.percentile([milliseconds(small) for _ in range(samples)], 99)
        with Load(large, IN_FLIGHT) as load:
            wait_until(lambda: load.finished >= 8 and flooder.info().waiting_calls, CALL_SECONDS)
            times, passed = np.transpose([behind(load, small) for _ in range(samples)])
    median, tail = np.percentile(times, [50, 99])
    bound = unloaded + 2 * one_large
    report.figures += [
        f"small calls: median {median:.1f} ms, 99th percentile {tail:.1f} ms",
        f"bound {bound:.1f} ms = {unloaded:.1f} ms unloaded + 2 x {one_large:.1f} ms",
    ]
    report.require(np.median(passed) <= 2, "most small calls waited for over two large ones")
    if not short:  # A tail of times means nothing on a busy machine.
        report.require(tail <= bound, "the 99th percentile is over the bound")
    return report


def milliseconds(call):
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def behind(load, call):
    """How long a call took, and how many of the load's finished meanwhile."""
    before = load.finished
    return milliseconds(call), load.finished - before

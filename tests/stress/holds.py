"""No call may keep another tenant waiting, whatever its shapes and values.

A search finds the odd calls that hold a device longest. One tenant then repeats those on a real
server, and others that are known to be hard, while a second tenant makes small calls.
"""

import contextlib
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np

import opwire
from tests.stress import hard_calls, hold_search
from tests.stress.harness import Report, serving
from tests.stress.odd_calls import ARRAY_OPERATORS, OPERATORS
from tests.stress.ways import CALL_SECONDS, sharing_all_sizes
from tests.tenancy.team import connect, token

MOST_WAIT = 0.1
SECONDS = 2  # For which each load lasts.
_LEAD_SECONDS = 0.1  # For the other process to hear of a load before it starts.
# The array operators share their ways of cutting, so the short form tries one of each.
_SHORT_FORM = [
    name
    for name in OPERATORS
    if name not in ARRAY_OPERATORS or name in ("silu", "concat", "mean", "take", "top_k")
]
_finds = {}  # By `short`. The search needs no server, so one serves all the ways.


@dataclass(frozen=True)
class Waits:
    """Of the small calls beside one load."""

    load: str
    longest: float
    answered_late: int  # In the load's second half: none, if it had the device to itself by then.


def run(way, short):
    calls = {"cpu": 1, "gpu": 10} if short else {"cpu": 40, "gpu": 400}
    report = Report(
        f"odd calls of each operator: {calls['cpu']} on the CPU, {calls['gpu']} on CUDA"
    )
    with other_process() as process:
        if short not in _finds:
            names = _SHORT_FORM if short else OPERATORS
            _finds[short] = process.submit(_search, calls, names).result()
        finds = _finds[short]
        judge_search(report, finds)
        with serving(report, way, "--inference-listen=127.0.0.1:0") as server:
            loads = hard_calls.loads(server, short)
            for find in () if short else _worst(finds):
                loads[str(find)] = hard_calls.single(find.call, find.algorithm)
            waits = [measure(server, process, name, load) for name, load in loads.items()]
    report.load += f"; small calls beside {len(loads)} hard ones"
    judge_waits(report, waits, timed=not short)  # Times mean nothing on a busy machine.
    return report


def judge_search(report, finds):
    for find in hold_search.worst(finds):
        report.figures.append(f"{find.value:,.0f} {find.measure} ({find.call.operator})")
        report.require(not find.is_over, str(find))


def judge_waits(report, waits, *, timed):
    worst = max(waits, key=lambda wait: wait.longest)
    report.figures.append(f"longest small call {worst.longest * 1000:.0f} ms")
    for wait in waits:
        report.require(wait.answered_late, f"small calls stopped beside {wait.load}")
        if timed:
            failure = f"a small call took {wait.longest * 1000:.0f} ms beside {wait.load}"
            report.require(wait.longest <= MOST_WAIT, failure)


def other_process():
    """It has no gRPC threads yet, so the search can fork it; and it does not share our GIL."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure(server, process, name, load):
    """`load(client)` sends what it needs, and returns a `call(client)` to repeat."""
    process.submit(_small_calls, server.address, 0).result()
    with connect(server, "ann", timeout=CALL_SECONDS) as client:
        call = load(client)
        end = time.monotonic() + _LEAD_SECONDS + SECONDS
        small = process.submit(_small_calls, server.address, end)
        time.sleep(_LEAD_SECONDS)
        while (left := end - time.monotonic()) > 0:
            with contextlib.suppress(opwire.DeadlineExceeded):
                call(client.with_options(timeout=left))
        starts, ends = np.transpose(small.result())
    return Waits(name, max(ends - starts), np.sum((end - SECONDS / 2 < ends) & (ends < end)))


def _small_calls(address, end):
    """When each began and ended. Processes share the clock."""
    times = []
    with sharing_all_sizes(), opwire.Client(address, token("bob"), timeout=CALL_SECONDS) as client:
        client.info()  # Connects.
        while not times or time.monotonic() < end:
            start = time.monotonic()
            assert client.pad(np.ones(16, np.uint8), [(1, 0)]).sum() == 16
            times.append((start, time.monotonic()))
            time.sleep(0.002)
    return times


def _search(calls, names):
    searches = itertools.product(calls, names)
    return [find for key in searches for find in hold_search.search(*key, calls[key[0]])]


def _worst(finds):
    """The longest holds of each operator on the CPU."""
    holds = [find for find in finds if find.measure == hold_search.HOLD]
    holds.sort(key=lambda find: -find.value)
    for name in OPERATORS:
        yield from itertools.islice((find for find in holds if find.call.operator == name), 2)

"""What the jobs share: a server, and a race that also counts bytes and CPU time."""

import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import opwire
from benchmarks.report import Figure
from benchmarks.timing import Effort, Step, Timing, Turn, calls_within, interleave_named
from tests.support.servers import ServerProcess

# Does a whole job through a client, and returns its result.
Job: TypeAlias = Callable[[opwire.Client], Any]


@dataclass(frozen=True)
class Served:
    client: opwire.Client
    address: str
    pid: int


@contextlib.contextmanager
def serving(device: str = "cpu", cores: int | None = None) -> Iterator[Served]:
    """Without the check at start-up, so a job must run once before it is timed."""
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(usable)[:cores])  # The server inherits this thread's.
    try:
        starting = ServerProcess(quick=True, OPWIRE_DEVICE=device)
    finally:
        os.sched_setaffinity(0, usable)
    with starting as server, opwire.Client(server.address) as client:
        yield Served(client, server.address, server.process.pid)


@dataclass(frozen=True)
class Cost:
    """Of one job. CPU times are in seconds, over all threads."""

    time: Timing
    caller_cpu: float
    server_cpu: float


def race(steps: Mapping[str, Step], served: Served, effort: Effort) -> dict[str, Cost]:
    server_clock = ~served.pid << 3 | 2  # What Linux's clock_getcpuclockid returns.
    used: dict[str, list[tuple[float, float]]] = {name: [] for name in steps}

    def counting(name: str) -> Turn:
        def turn(seconds: float) -> float:
            caller, server = time.process_time(), time.clock_gettime(server_clock)
            calls = calls_within(seconds, [steps[name]])
            caller, server = time.process_time() - caller, time.clock_gettime(server_clock) - server
            used[name].append((caller / len(calls), server / len(calls)))
            return statistics.median(calls)

        return turn

    timings = interleave_named({name: counting(name) for name in steps}, effort)
    return {
        name: Cost(timing, *map(statistics.median, zip(*used[name], strict=True)))
        for name, timing in timings.items()
    }


def bytes_moved(job: Job, client: opwire.Client) -> int:
    """Of tensors, up and down together, for a job of one call."""
    totals = [0]
    job(client.with_options(progress=lambda done, total: totals.append(total)))
    return totals[-1]


def cells(ours: Cost, peer: Cost, moved: int) -> dict[str, object]:
    return {
        "opwire": ours.time,
        "peer": peer.time,
        "ratio": Figure(peer.time.median / ours.time.median),
        "moved": Figure(moved / 1e6, " MB"),
        "caller's CPU": Figure(ours.caller_cpu * 1e3, " ms"),
        "peer's CPU": Figure(peer.caller_cpu * 1e3, " ms"),
    }

"""Clients that are killed in the middle of their calls must leave nothing behind."""

import collections
import contextlib
import pickle
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from opwire_kernels.families import operators
from opwire_kernels.operators import sample
from opwire_kernels.tensors import UINT8
from opwire_kernels.tolerance import EXACT
from tests.stress.harness import Report, at_once, mebibytes, serving, tally
from tests.stress.samples import small_calls
from tests.stress.ways import CALL_SECONDS
from tests.support.backends import problem_of, reference
from tests.support.images import method_arguments
from tests.support.servers import child_environment, wait_until
from tests.tenancy.team import connect, token
from tests.tenancy.wire import MIB

SETTLE_SECONDS = 90  # Leases run out, idle memory goes back, and gRPC retires its spare threads.
RSS_SLACK = 64 * MIB  # What allocators keep.
# A live client that gets no time on a busy machine can lose its short lease.
ACCEPTABLE = {"right", "UNKNOWN_HANDLE", "UNKNOWN_LEASE"}


class Usage(NamedTuple):
    ledger: int
    rss: int
    threads: int
    descriptors: int

    @classmethod
    def of(cls, server):
        process, metrics = psutil.Process(server.process.pid), server.metrics()
        uses = "stored", "reserved", "buffered", "shared"
        ledger = sum(metrics.total(f"opwire_{use}_bytes") for use in uses)
        return cls(int(ledger), process.memory_info().rss, process.num_threads(), process.num_fds())

    def is_back_to(self, start):
        return (
            self.ledger == 0
            and self.rss <= start.rss + RSS_SLACK
            and self.threads <= start.threads
            and self.descriptors <= start.descriptors
        )

    def __str__(self):
        return (
            f"{self.ledger} bytes held, RSS {mebibytes(self.rss)}, "
            f"{self.threads} threads, {self.descriptors} descriptors"
        )


class Clients:
    """Processes, each of which writes its outcomes to a file."""

    def __init__(self, server, folder, cases, seconds):
        self._folder = folder
        self._server = server
        self._seconds = seconds
        self._started = 0
        self._running = {}
        (folder / "cases").write_bytes(pickle.dumps(cases))

    def start(self):
        self._started += 1
        file = self._folder / f"{self._started}.outcomes"
        tenant = ("ann", "bob", "heavy")[self._started % 3]
        arguments = [token(tenant), self._folder / "cases", self._started, self._seconds]
        command = [sys.executable, "-m", "tests.stress.churn_client", self._server.address]
        with file.open("w") as output:
            self._running[file] = subprocess.Popen(
                [*command, *map(str, arguments)], stdout=output, env=child_environment()
            )

    def calling(self):
        assert all(client.poll() is None for client in self._running.values()), "a client died"
        return [file for file in self._running if file.stat().st_size]

    def kill(self, file):
        client = self._running.pop(file)
        client.kill()
        client.wait()

    def close(self):
        for file in list(self._running):
            self.kill(file)

    def outcomes(self):
        files = self._folder.glob("*.outcomes")
        return collections.Counter(word for file in files for word in file.read_text().split())


def run(way, short):
    count, seconds, lease = (3, 2, 2) if short else (32, 300, 10)
    report = Report(f"{count} clients, mixed operators, {seconds} s, some killed mid-call")
    cases = mixed_cases(per_operator=1 if short else 4)
    with (
        serving(report, way, "--memory-limit=512MiB", "--lease", lease, quick=short) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        at_once(4, lambda _: warm_up(server, cases))
        start = Usage.of(server)
        clients = Clients(server, Path(folder), cases, seconds + CALL_SECONDS)
        with contextlib.closing(clients):
            kills = churn(clients, count, seconds)
        outcomes, end = clients.outcomes(), settle(server, start)
    report.figures += [f"{tally(outcomes)}, {kills} kills", f"before: {start}", f"after: {end}"]
    report.require(outcomes["right"] and outcomes.keys() <= ACCEPTABLE, "a call ended badly")
    report.require(end.is_back_to(start), "the server did not return to where it began")
    return report


def mixed_cases(per_operator):
    """Each is (operator, arguments, names of its tensors, expected results, tolerance)."""
    cases = []
    for name, arguments in small_calls(per_operator):
        if name == "encode_images":  # Two right files need not have the same bytes.
            continue
        expected = reference(name, **arguments)
        expected = expected if isinstance(expected, tuple) else (expected,)
        tolerance = problem_of(name, **arguments).tolerance
        cases.append(
            (name, method_arguments(arguments), operators()[name].inputs, expected, tolerance)
        )
    x, widths = sample((2048, 3000), UINT8), ((1, 2), (3, 4))
    streamed = "pad", {"x": x, "pad_width": widths}, ("x",), (np.pad(x, widths),), EXACT
    return cases + [streamed] * (len(cases) // 4)


def warm_up(server, cases):
    """Kernels load, and pools start their threads, at first use."""
    with connect(server, "ann") as client:
        for name, arguments, *_ in cases:
            getattr(client, name)(**arguments)


def churn(clients, count, seconds):
    """Returns how many clients it killed, besides those left at the end."""
    generator, kills = random.Random(0), 0
    for _ in range(count):
        clients.start()
    wait_until(lambda: len(clients.calling()) == count, CALL_SECONDS)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(generator.uniform(0, min(4, seconds)))
        clients.kill(generator.choice(wait_until(clients.calling, CALL_SECONDS)))
        clients.start()
        kills += 1
    return kills


def settle(server, start):
    end = time.monotonic() + SETTLE_SECONDS
    while not (usage := Usage.of(server)).is_back_to(start) and time.monotonic() < end:
        time.sleep(0.5)
    return usage

"""What the trials share: a server process, steady load, and a report."""

import collections
import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.stress.ways import sharing_all_sizes
from tests.support.servers import ServerProcess
from tests.support.sockets import socket_path
from tests.tenancy.scraping import Scrape
from tests.tenancy.team import replace_file, tenants_file
from tests.tenancy.wire import MIB

# Clients use Execute when a server refuses their streams.
_WITHOUT_HELD_STREAMS = """
import runpy
from opwire_server._frontend import held
assert held.MAX_STREAMS
held.MAX_STREAMS = 0
runpy.run_module({!r}, run_name="__main__")
"""


@dataclass
class Report:
    load: str
    figures: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def require(self, condition, failure):
        if not condition:
            self.failures.append(failure)


class Server(ServerProcess):
    def peak_rss(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10

    def metrics(self):
        return Scrape(self.ready["metrics_listen"])


@contextlib.contextmanager
def serving(report, way, *flags, heavy_weight=3, quick=False, module="opwire_server"):
    """A server whose `address` makes clients take this way, where their calls fit it.

    The tenant `heavy` has weight 3, and `ann` and `bob` 1. A logged error fails the trial.
    """
    module = "tests.support.quick_server" if quick else module
    command = ["-c", _WITHOUT_HELD_STREAMS.format(module)] if way == "execute" else ["-m", module]
    with socket_path() as path, sharing_all_sizes():
        tenants = tenants_file(ann="", bob="", heavy=f"weight = {heavy_weight}")
        file = replace_file(path.with_name("tenants.toml"), tenants)
        flags += "--tenants", file, "--metrics-listen=127.0.0.1:0", "--local-socket", path
        with Server(*flags, command=command) as server:
            if way == "shared":
                server.address = f"unix:{path}"
            yield server
            report.require(not server.process.poll(), "the server died")
            _judge_log(report, way, server.log)


def _judge_log(report, way, log):
    calm = re.compile(r'\{"time": "[^"]*", "level": "info"')
    alarms = [line for line in log.split("\n")[:-1] if not calm.match(line)]
    report.require(not alarms, f"{len(alarms)} alarms in the log, such as {alarms[:1]}")
    served = set(re.findall(r'"method": "(\w+)".*"code": "OK"', log))
    taken = "shared" if "OpenRegion" in served else "held" if "ExecuteMany" in served else "execute"
    report.require(taken == way, f"the calls took the way {taken}")


class Load:
    """Keeps `count` calls in flight until it is left."""

    def __init__(self, call, count):
        self._call = call
        self._stop = threading.Event()
        self._finished = []
        self._pool = ThreadPoolExecutor(count)
        self._lanes = [self._pool.submit(self._repeat) for _ in range(count)]

    @property
    def finished(self):
        for lane in self._lanes:
            if lane.done():
                lane.result()
        return len(self._finished)

    def _repeat(self):
        while not self._stop.is_set():
            self._call()
            self._finished.append(None)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._pool.shutdown()


def busy_call(client, side):
    """Moves 48 KiB each way, but takes memory and device time for three planes of side x side."""
    graph = client.graph()
    large = graph.resize(np.ones((1, 3, 64, 64), np.float32), side, mode="cubic")
    small = graph.resize(large, 64, mode="area")
    return lambda: np.testing.assert_allclose(graph.run(small), 1, rtol=1e-3)


def at_once(count, function):
    """Counts the outcomes of `function(0)` to `function(count - 1)`, each on its own thread."""
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        return function(number)

    with ThreadPoolExecutor(count) as pool:
        return collections.Counter(pool.map(run, range(count)))


def tally(outcomes):
    return ", ".join(f"{count:,} {name}" for name, count in outcomes.most_common())


def mebibytes(size):
    return f"{size / MIB:.0f} MiB"

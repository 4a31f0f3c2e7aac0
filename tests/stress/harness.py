"""What the trials share: a server process, steady load, and a report."""

import collections
import contextlib
import re
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.support.servers import ServerProcess
from tests.tenancy.scraping import Scrape
from tests.tenancy.team import replace_file, tenants_file
from tests.tenancy.wire import MIB

CALL_SECONDS = 300  # A call that takes longer counts as hung.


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
def serving(report, *flags, heavy_weight=3, **options):
    """The tenant `heavy` has weight 3, and `ann` and `bob` 1. A logged error fails the trial."""
    with tempfile.TemporaryDirectory() as folder:
        tenants = tenants_file(ann="", bob="", heavy=f"weight = {heavy_weight}")
        file = replace_file(Path(folder, "tenants.toml"), tenants)
        with Server("--tenants", file, "--metrics-listen=127.0.0.1:0", *flags, **options) as server:
            yield server
            report.require(not server.process.poll(), "the server died")
            calm = re.compile(r'\{"time": "[^"]*", "level": "info"')
            alarms = [line for line in server.log.split("\n")[:-1] if not calm.match(line)]
            report.require(not alarms, f"{len(alarms)} alarms in the log, such as {alarms[:1]}")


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

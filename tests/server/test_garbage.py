"""Collections stay short however much a server holds, and frozen cycles still go in the end."""

import gc
import itertools
import signal
import types
import weakref

import numpy as np
import pytest

import opwire
from opwire_server import _garbage
from tests.support.servers import ServerProcess, running, wait_until

_TELLS_ITS_OBJECTS = """
import gc, os, runpy, signal
def tell(*_):
    os.write(2, b'{"message": "objects", "count": %d}\\n' % len(gc.get_objects()))
signal.signal(signal.SIGUSR1, tell)
runpy.run_module("tests.support.quick_server", run_name="__main__")
"""


class Cycle:
    def __init__(self):
        self.itself = self


class Process:
    """This process, with a clock by which a collection is slow or quick as a test says."""

    def __init__(self, monkeypatch):
        self.now, self._cpu_times = 1.0, itertools.count()
        clock = types.SimpleNamespace(
            monotonic=lambda: self.now, thread_time=lambda: next(self._cpu_times)
        )
        monkeypatch.setattr(_garbage, "time", clock)
        self._collections = _garbage.ShortCollections()

    def tick(self, *, slow=False, idle_seconds=0):
        self._cpu_times = itertools.count(step=0.01 if slow else 0.0001)
        self._collections.tick(idle_seconds)

    def cycle_that_survived(self, **tick):
        cycle = Cycle()
        self.tick(**tick)
        return weakref.ref(cycle)


@pytest.fixture
def process(monkeypatch):
    yield Process(monkeypatch)
    gc.unfreeze()


def test_few_survivors_are_not_frozen(process):
    cycle = process.cycle_that_survived(slow=False)
    process.tick()
    assert cycle() is None


def test_garbage_is_collected_before_the_survivors_are_frozen(process):
    cycle = weakref.ref(Cycle())
    process.tick(slow=True)
    assert cycle() is None


def test_a_frozen_cycle_goes_once_the_server_is_idle(process):
    cycle = process.cycle_that_survived(slow=True)
    process.tick(idle_seconds=29)
    assert cycle() is not None
    process.tick(idle_seconds=31)
    assert cycle() is None


def test_a_frozen_cycle_goes_after_an_hour_although_more_is_frozen_meanwhile(process):
    cycle = process.cycle_that_survived(slow=True)
    process.now += 3599
    process.tick(slow=True)
    assert cycle() is not None
    process.now += 2
    process.tick(slow=True)
    assert cycle() is None


def test_an_idle_server_collects_everything_only_once(process, monkeypatch):
    thaws, unfreeze = [], gc.unfreeze
    monkeypatch.setattr(gc, "unfreeze", lambda: thaws.append(unfreeze()))
    for slow, idle_seconds in (False, 100), (True, 0), (False, 100), (False, 200):
        process.tick(slow=slow, idle_seconds=idle_seconds)
    assert len(thaws) == 1


def test_what_survives_a_collection_of_everything_is_frozen_again(process):
    process.tick(slow=True)
    process.tick(idle_seconds=100)
    assert gc.get_freeze_count()


def test_a_server_is_idle_only_between_calls_with_a_program():
    with running() as server, opwire.Client(server.address) as client:
        pipeline, seen = server.pipeline, []
        queue = pipeline.engine.queue
        pipeline.engine.queue = lambda *step: seen.append(pipeline.idle_seconds) or queue(*step)
        pipeline._last_work -= 1000
        client.info()
        assert pipeline.idle_seconds >= 1000
        client.pad(np.ones(1), [(0, 1)])
        wait_until(lambda: 0 < pipeline.idle_seconds < 1000)
    assert seen == [0]


def test_a_server_in_anothers_process_freezes_nothing():
    frozen = gc.get_freeze_count()
    with running():
        assert gc.get_freeze_count() <= frozen


@pytest.mark.slow
def test_cached_plans_are_not_left_for_the_collector_to_visit():
    def counts():
        server.process.send_signal(signal.SIGUSR1)
        return [record["count"] for record in server.records if record["message"] == "objects"]

    with (
        ServerProcess(command=["-c", _TELLS_ITS_OBJECTS]) as server,
        opwire.Client(server.address) as client,
    ):
        for width in range(1, 11):  # Their plans have over 200,000 objects.
            graph, x = client.graph(), np.ones(width, np.uint8)
            for _ in range(1000):
                x = graph.pad(x, [(0, 1)])
            graph.plan(x)
        wait_until(lambda: any(count < 100_000 for count in counts()), seconds=5)

"""Streams that are busy while a server stops, dies or comes, and while their client forks."""

import asyncio
import collections
import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from tests.client.scripts import run_script
from tests.cluster.fleet import Fleet, wait_for_calls
from tests.support.servers import wait_until

_FORKING = """
import multiprocessing, sys, threading, numpy as np, opwire
gpu, done, made = opwire.Client(sys.argv[1]), threading.Event(), []

def check(value, times):
    for _ in range(times):
        assert (gpu.pad(np.full(4, value), [(0, 0)]) == value).all()

def call_on():
    while not done.is_set():
        check(-1, 1)
        made.append(1)
    made.append(0)

check(0, 1)
thread = threading.Thread(target=call_on)
thread.start()
fork = multiprocessing.get_context("fork")
children = [fork.Process(target=check, args=(n, 20)) for n in range(4)]
for child in children:
    child.start()
    check(9, 5)
for child in children:
    child.join()
done.set()
thread.join()
assert [child.exitcode for child in children] == [0] * 4 and made[-1] == 0
print(1 + 4 * 25 + sum(made))
"""


@pytest.fixture(scope="module")
def started():
    with Fleet(2) as fleet:
        yield fleet


@pytest.fixture
def fleet(started):
    started.revive()
    return started


@contextlib.contextmanager
def busy(target):
    """Keeps 16 calls in flight, with no timeout. Yields the list of those that came back right."""
    stop, right, numbers = threading.Event(), [], itertools.count()

    async def call_on(client):
        while not stop.is_set():
            number = next(numbers)
            assert await client.pad(np.array([number]), [(0, 0)]) == number
            right.append(number)
            await asyncio.sleep(0.002)

    async def main():
        async with opwire.AsyncClient(target) as client:
            await asyncio.gather(*(call_on(client) for _ in range(16)))

    with ThreadPoolExecutor(1) as thread:
        calling = thread.submit(asyncio.run, main())
        try:
            yield right
        finally:
            stop.set()
            calling.result()


def pads(*replicas):
    """By method and code."""
    lines = [line for replica in replicas for line in replica.server.records]
    return collections.Counter(
        (line["method"], line["code"]) for line in lines if line.get("operator") == "pad"
    )


def wait_for_held_calls(replica):
    before = pads(replica)["ExecuteMany", "OK"]
    wait_until(lambda: pads(replica)["ExecuteMany", "OK"] > before + 50, seconds=120)


@pytest.mark.slow
def test_sigterm_loses_no_call_and_repeats_none(fleet):
    leaving, staying = fleet.replicas
    before = leaving.calls + staying.calls
    with busy(fleet.target) as right:
        wait_for_held_calls(leaving)
        leaving.server.process.terminate()
        assert leaving.server.process.wait(60) == 0
        wait_for_calls([staying])
    wait_until(lambda: leaving.calls + staying.calls - before >= len(right))
    assert leaving.calls + staying.calls - before == len(right)
    assert {line["level"] for line in leaving.server.records} == {"info"}


@pytest.mark.slow
def test_a_killed_replica_fails_no_call_and_its_successor_gets_a_stream(fleet):
    victim, survivor = fleet.replicas
    with busy(fleet.target):
        wait_for_held_calls(victim)
        victim.kill()
        wait_for_held_calls(survivor)
        victim.restart()
        wait_for_held_calls(victim)
        wait_for_held_calls(survivor)


@pytest.mark.slow
def test_fork_disturbs_neither_the_parents_calls_nor_the_childs(fleet):
    replica = fleet.replicas[1]
    before = pads(replica)
    made = int(run_script(_FORKING, replica.address))
    wait_until(lambda: (pads(replica) - before).total() >= made)
    added = pads(replica) - before
    assert added.total() == made  # None was lost and made again.
    assert {code for _, code in added} == {"OK"}
    assert added["ExecuteMany", "OK"] > made / 2

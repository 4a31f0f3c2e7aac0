"""These check orders, not times: the launcher's clock moves only when an operator runs."""

import asyncio
import threading
import types

import numpy as np
import pytest

from opwire._wire import messages
from opwire_kernels.devices import turns
from opwire_server._planning import planner
from opwire_server._scheduling import admission, jobs, launcher
from tests.support.servers import wait_until
from tests.tenancy.wire import MIB, echo, grow, outcome

ANN, BOB = 100, 200  # The lengths of their results.


@pytest.fixture
def hold_device(lab, monkeypatch):
    """Returns a turnstile behind which every operator takes 30 ms."""

    def hold():
        turnstile = lab.turnstile()
        clock = types.SimpleNamespace(monotonic=lambda: 1 + 0.03 * len(turnstile.lengths))
        for module in (jobs, launcher, turns):
            monkeypatch.setattr(module, "time", clock)
        return turnstile

    return hold


def wait_for_jobs(lab, count):
    wait_until(lambda: len(lab.server.pipeline.launcher._unfinished) == count)


def chain(client, length, nodes):
    graph = client.graph()
    value = np.zeros(length, np.uint8)
    for _ in range(nodes):
        value = graph.pad(value, [(0, 0)])
    return graph.run(value)


def test_device_time_is_shared_by_weight(lab, hold_device):
    lab.start(ann="weight = 3")
    turnstile, ann, bob = hold_device(), lab.wire("ann"), lab.wire("bob")
    calls = [ann.future("Execute", grow(ANN)) for _ in range(30)]
    calls += [bob.future("Execute", grow(BOB)) for _ in range(30)]
    wait_for_jobs(lab, 60)
    turnstile.open.set()
    assert {outcome(call) for call in calls} == {"OK"}
    assert turnstile.lengths[:32].count(ANN) == pytest.approx(24, abs=1)


def test_time_spent_idle_earns_no_credit(lab, hold_device):
    lab.start()
    turnstile, ann, bob = hold_device(), lab.client("ann"), lab.client("bob")
    turnstile.open.set()
    kept = ann.put([1])  # So that the server remembers her.
    for _ in range(20):
        chain(bob, BOB, 1)
    turnstile.open.clear()
    calls = [lab.pool.submit(chain, ann, ANN, 10), lab.pool.submit(chain, bob, BOB, 10)]
    wait_for_jobs(lab, 2)
    turnstile.open.set()
    assert all(call.result().size for call in calls)
    assert turnstile.lengths[20:30].count(BOB) >= 4
    kept.free()


@pytest.mark.parametrize("other", ["bob", "ann"])
def test_a_long_graph_lets_a_short_call_pass(lab, hold_device, other):
    lab.start()
    turnstile = hold_device()
    long = lab.pool.submit(chain, lab.client("ann"), ANN, 50)
    wait_until(lambda: turnstile.lengths)
    short = lab.wire(other).future("Execute", grow(BOB))
    wait_for_jobs(lab, 2)
    turnstile.open.set()
    assert (outcome(short), long.result().size) == ("OK", ANN)
    assert turnstile.lengths.index(BOB) == 1


def test_calls_that_arrive_together_do_not_all_finish_last(lab, hold_device):
    lab.start()
    turnstile, ann = hold_device(), lab.client("ann")
    calls = [lab.pool.submit(chain, ann, ANN, 4)]
    wait_until(lambda: turnstile.lengths)  # The clock has moved, so no other call is as old.
    calls += [lab.pool.submit(chain, ann, ANN + number, 4) for number in range(1, 8)]
    wait_for_jobs(lab, 8)
    turnstile.open.set()
    assert all(call.result().size for call in calls)
    assert turnstile.lengths[:9].count(ANN) == 4


def test_a_long_operator_lets_another_tenant_pass(lab, monkeypatch):
    monkeypatch.setattr(
        "opwire_kernels.devices.cpu.device.SLICE_SECONDS", -1
    )  # Every piece is a slice.
    lab.start()
    turnstile, engine, finished = lab.turnstile(), lab.server.pipeline.engine, []
    queue = engine.queue

    def noting_the_end(*arguments):
        results = queue(*arguments)
        finished.append(results[0].size)
        return results

    engine.queue = noting_the_end
    long = lab.pool.submit(lab.client("ann").pad, np.zeros((1, MIB), np.uint8), [(63, 0), (0, 0)])
    wait_until(lambda: turnstile.lengths)
    short = lab.wire("bob").future("Execute", grow(BOB))
    wait_for_jobs(lab, 2)
    turnstile.open.set()
    assert (outcome(short), long.result().size) == ("OK", 64 * MIB)
    assert finished == [BOB, 64 * MIB]


@pytest.mark.parametrize("ending", ["expires", "is cancelled"])
def test_unwanted_work_never_runs(lab, ending):
    lab.start()
    turnstile, ann = lab.turnstile(), lab.wire("ann")
    first = ann.future("Execute", grow(ANN))
    wait_until(lambda: turnstile.lengths)
    unwanted = ann.future("Execute", grow(BOB), timeout=2 if ending == "expires" else None)
    wait_for_jobs(lab, 2)
    if ending == "is cancelled":
        unwanted.cancel()
    wait_until(lambda: any(job.cancelled for job in lab.server.pipeline.launcher._unfinished))
    turnstile.open.set()
    assert outcome(first) == "OK"
    lab.assert_nothing_held()
    assert turnstile.lengths == [ANN]


def test_memory_is_granted_by_weight(lab):
    lab.start(ann="weight = 3", memory_limit="1MiB")
    holder, turnstile = lab.wire("cat").start(echo(MIB)).go_ahead(), lab.turnstile()
    turnstile.open.set()
    sizes = {"bob": 600_000 + BOB, "ann": 600_000 + ANN}  # One fits at a time.
    wires = {name: lab.wire(name) for name in sizes}
    calls = [wires[name].future("Execute", grow(sizes[name])) for name in sizes for _ in range(20)]
    for name in sizes:
        lab.wait_for(name, waiting=20)
    holder.call.cancel()
    assert {outcome(call) for call in calls} == {"OK"}
    assert turnstile.lengths[:20].count(sizes["ann"]) == pytest.approx(15, abs=1)


@pytest.mark.parametrize(
    ("settings", "size"),
    [({"memory_limit": "8MiB"}, MIB), ({"host_memory_limit": "8MiB"}, 4 * MIB)],
    ids=["device memory", "host memory"],
)
def test_slow_uploads_that_would_fill_the_memory_leave_room(lab, monkeypatch, settings, size):
    monkeypatch.setattr(admission, "AGE_SECONDS", 0)
    lab.start(stall_limit=1000, **settings)
    for name in ("ann", "cat"):
        wire = lab.wire(name)
        wire.start(echo(size)).go_ahead()
    for _ in range(12):
        wire.start(echo(size))
    lab.wait_for("cat", calls=13)
    assert outcome(lab.wire("bob").future("Execute", grow(1000), timeout=30)) == "OK"
    assert lab.ledger.accounts["cat"].waiting


def test_a_large_call_gets_its_turn_and_only_those_that_cannot_delay_it_pass(lab, monkeypatch):
    monkeypatch.setattr(admission, "AGE_SECONDS", 0)
    lab.start(memory_limit="10MiB")
    holder = lab.wire("ann").start(echo(4 * MIB)).go_ahead()
    large = lab.wire("bob").start(echo(8 * MIB))
    lab.wait_for("bob", waiting=1)
    cat = lab.wire("cat")
    cat.start(echo(MIB)).go_ahead()
    cat.start(echo(2 * MIB))  # There is room for it now, but not beside the large one.
    lab.wait_for("cat", running=1, waiting=1)
    holder.call.cancel()
    large.go_ahead()


def test_calls_that_gave_up_waiting_cost_their_tenant_no_turns(lab):
    lab.start(memory_limit="1MiB")
    turnstile, ann, bob = lab.turnstile(), lab.wire("ann"), lab.wire("bob")
    turnstile.open.set()
    ann.lease()  # So that the server remembers her.
    holder = lab.wire("cat").start(echo(MIB)).go_ahead()
    for _ in range(10):
        waiting = ann.future("Execute", grow(600_000))
        lab.wait_for("ann", waiting=1)
        waiting.cancel()
        lab.wait_for("ann", waiting=0)
    calls = [bob.future("Execute", grow(600_000 + BOB)) for _ in range(10)]
    lab.wait_for("bob", waiting=10)
    calls.append(ann.future("Execute", grow(600_000 + ANN)))
    lab.wait_for("ann", waiting=1)
    holder.call.cancel()
    assert {outcome(call) for call in calls} == {"OK"}
    assert turnstile.lengths.index(600_000 + ANN) == 1


def test_tenants_take_turns_at_planning(lab, monkeypatch):
    planned, proceed, read_program = [], threading.Event(), planner.read_program

    async def held(program, *arguments):
        planned.append(program.inputs[0].type.shape[0])
        await asyncio.to_thread(proceed.wait, 30)
        return await read_program(program, *arguments)

    def long_program(length):
        program = echo(length).program
        program.results.extend([program.results[0]] * 1000)
        return messages.PlanRequest(program=program)

    monkeypatch.setattr(planner, "read_program", held)
    lab.start()
    ann = lab.wire("ann")
    calls = [ann.future("Plan", long_program(ANN + number)) for number in range(10)]
    lab.wait_for("ann", calls=10)
    calls.append(lab.wire("bob").future("Plan", long_program(BOB)))
    lab.wait_for("bob", calls=1)
    proceed.set()
    assert {outcome(call) for call in calls} == {"OK"}
    assert planned.index(BOB) == 1

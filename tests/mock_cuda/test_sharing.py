"""Fairness, cancellation, the hang limit and device time, on the mock's own clock."""

from unittest import mock

import numpy as np
import pytest

from opwire_kernels.algorithms import Target
from opwire_kernels.devices.turns import SLICE_SECONDS, Pace, Turn
from opwire_kernels.tensors import spec
from opwire_server._frontend import rpc
from tests.support.servers import wait_until
from tests.tenancy.wire import MIB, grow, outcome

ANN, BOB = 100, 1_000_000  # The lengths of their results, so ann's launches have one block.


@pytest.fixture(autouse=True)
def only_timing(card, whole_turns):
    card.computes = False


@pytest.fixture
def calls(monkeypatch):
    """Those that have ended, as the log gets them."""
    ended = []
    monkeypatch.setattr(rpc, "log_calls", ended.extend)
    return ended


def launcher(lab):
    return lab.server.pipeline.launcher


def long_convolution(client):
    """About 2e12 multiply-adds, on inputs that the server makes."""
    graph = client.graph()
    one = np.ones((1, 1, 1, 1), np.int8)
    x = graph.pad(one, [(0, 0), (0, 511), (0, 1023), (0, 1023)])
    weight = graph.pad(one[None], [(0, 0), (0, 511), (0, 511), (0, 2), (0, 2)])
    y = graph.batch_conv_bias(x, weight, x_scale=1.0, weight_scale=1.0, out_scale=1.0)
    return graph.run(graph.resize(y, 1, mode="nearest"))


def chain_of_pads(size, nodes):
    request = grow(size)
    for number in range(nodes - 1):
        node = request.program.nodes.add(inputs={"x": request.program.results[0].name})
        node.outputs.append(f"y{number}")
        node.pad.pad_width.add(back=1)
        request.program.results[0].name = f"y{number}"
    return request


def convolution_launches(card):
    """The blocks of each launch of the tensor cores' kernel."""
    return [blocks for symbol, blocks in card.launches if "Mma" in symbol]


def make_convolution_take(card, lab, seconds):
    """Learns its size from a first run, and has the server forget its pace."""
    long_convolution(lab.client("ann"))
    total = sum(convolution_launches(card))
    card.kernel_seconds = lambda symbol, blocks: seconds * blocks / total * ("Mma" in symbol)
    card.launches.clear()
    lab.server.pipeline._planner._cache.clear()
    return total


def test_device_time_is_the_calls_own_and_not_its_wait(card, lab, calls):
    card.kernel_seconds = lambda symbol, blocks: 0.25 if blocks == 1 else 2.0
    lab.start()
    card.running.clear()
    first = lab.wire("bob").future("Execute", grow(BOB))
    wait_until(lambda: card.launches)
    second = lab.wire("ann").future("Execute", grow(ANN))
    wait_until(lambda: len(card.launches) == 2)
    card.running.set()
    assert outcome(first) == outcome(second) == "OK"
    wait_until(lambda: len(calls) == 2)  # A call is logged after its reply has left.
    seconds = {call.caller.tenant.name: call.device_seconds for call in calls}
    assert seconds == pytest.approx({"ann": 0.25, "bob": 2.0}, abs=1e-4)


@pytest.mark.parametrize(("weight", "bobs_seconds"), [(3, 0.03), (1, 0.09)])
def test_device_time_is_shared_by_weight(card, lab, weight, bobs_seconds):
    card.kernel_seconds = lambda symbol, blocks: 0.03 if blocks == 1 else bobs_seconds
    lab.start(ann=f"weight = {weight}")
    ann, bob = lab.wire("ann"), lab.wire("bob")
    card.running.clear()
    futures = [bob.future("Execute", grow(BOB)) for _ in range(30)]
    futures += [ann.future("Execute", grow(ANN)) for _ in range(30)]
    wait_until(lambda: len(launcher(lab)._unfinished) == 60)
    card.running.set()
    assert {outcome(future) for future in futures} == {"OK"}
    # Bob's first calls were queued before ann came, and before their time was known.
    assert [blocks for _, blocks in card.launches[:36]].count(1) == pytest.approx(27, abs=2)


def test_a_newcomer_does_not_pay_for_a_guess_that_was_too_high(card, lab, monkeypatch):
    card.kernel_seconds = lambda symbol, blocks: 0.01
    lab.start()
    ann = lab.wire("ann")
    for _ in range(8):  # The server learns what these cost.
        assert outcome(ann.future("Execute", grow(BOB))) == "OK"
    card.launches.clear()
    card.running.clear()
    with monkeypatch.context() as patch:
        patch.setattr(Turn, "expect", lambda turn, *_: setattr(turn, "expected_seconds", 1))
        overrated = ann.future("Execute", grow(BOB))
        wait_until(lambda: launcher(lab)._on_device)
    futures = [ann.future("Execute", grow(BOB)) for _ in range(25)]
    wait_until(lambda: len(launcher(lab)._unfinished) == 26 and not launcher(lab)._has_room())
    assert launcher(lab)._on_device[0].turn.expected_seconds > 0.1
    futures.append(lab.wire("bob").future("Execute", grow(100)))
    wait_until(lambda: len(launcher(lab)._queues) == 2)
    card.running.set()
    assert {outcome(future) for future in futures} == {"OK"}
    assert outcome(overrated) == "OK"
    assert [blocks for _, blocks in card.launches].index(1) == 2


@pytest.mark.parametrize("seconds", [0.1, 10], ids=["a fast card", "a slow card"])
def test_slices_are_sized_by_measured_time(card, lab, seconds):
    lab.start()
    total = make_convolution_take(card, lab, seconds)
    for _ in range(2):
        card.launches.clear()
        long_convolution(lab.client("ann"))
    typical = seconds * np.median(convolution_launches(card)) / total
    assert SLICE_SECONDS / 8 < typical < SLICE_SECONDS / 2


@pytest.mark.parametrize(("speed", "checkpoints"), [(60e9, 16), (240e9, 16), (2900e9, 2)])
def test_the_pace_of_a_large_copy_settles_on_the_cards_speed(card, gpu, speed, checkpoints):
    card.bytes_per_second = speed
    source, target = (gpu.allocate(spec(8 << 30, np.uint8)) for _ in range(2))
    pace = Pace()
    for _ in range(30):
        checkpoint = mock.Mock()
        turn = gpu.turn = Turn()
        turn.start = gpu.mark()
        with gpu.running(Target(), checkpoint, pace) as run:
            run.copy(target, source)
        turn.end = gpu.mark()
        turn.wait()
    assert turn.expected_seconds == pytest.approx(2 * source.nbytes / speed, rel=0.01)
    assert checkpoint.call_count == checkpoints


def test_little_is_queued_ahead_of_another_tenants_call(card, lab):
    lab.start()
    total = make_convolution_take(card, lab, seconds=2)
    long_convolution(lab.client("ann"))
    card.launches.clear()
    card.running.clear()
    long = lab.pool.submit(long_convolution, lab.client("ann"))
    wait_until(lambda: not launcher(lab)._has_room())
    short = lab.wire("bob").future("Execute", grow(ANN))
    wait_until(lambda: len(launcher(lab)._unfinished) == 2)
    ahead = len(card.launches)
    assert 2 * sum(convolution_launches(card)) / total < 3 * SLICE_SECONDS
    card.running.set()
    assert (outcome(short), long.result().size) == ("OK", 512)
    assert card.launches[ahead][1] == 1


@pytest.mark.parametrize(("node_seconds", "turns"), [(1e-5, 1), (0.0015, 10)])
def test_a_turn_is_ended_for_another_tenant_only_after_a_millisecond(
    card, lab, node_seconds, turns
):
    card.kernel_seconds = lambda symbol, blocks: node_seconds
    lab.start()
    wires, request = [lab.wire("ann"), lab.wire("bob")], chain_of_pads(MIB, 10)
    for _ in range(6):  # The server learns what the nodes cost.
        assert outcome(wires[0].future("Execute", request)) == "OK"
    card.running.clear()
    turns_before = lab.ledger.accounts["ann"].turns
    futures = [wire.future("Execute", request) for wire in wires * 6]
    wait_until(lambda: len(launcher(lab)._unfinished) == 12)
    card.running.set()
    assert {outcome(future) for future in futures} == {"OK"}
    # The first and the last calls may have nobody to yield to.
    taken = sum(account.turns for account in lab.ledger.accounts.values()) - turns_before
    assert taken == pytest.approx(12 * turns, rel=0.3)


def test_a_cancelled_call_queues_no_more_and_holds_its_memory_until_the_device_is_done(card, lab):
    lab.start()
    request = chain_of_pads(MIB, 200)
    card.kernel_seconds = lambda symbol, blocks: 0.01
    ann = lab.wire("ann")
    for _ in range(4):  # The server learns what the nodes cost.
        assert outcome(ann.future("Execute", request)) == "OK"
    card.launches.clear()
    card.running.clear()
    call = ann.future("Execute", request)
    wait_until(lambda: not launcher(lab)._has_room())
    queued = len(card.launches)
    call.cancel()
    wait_until(lambda: all(job.cancelled for job in launcher(lab)._unfinished))
    assert lab.ledger.reserved
    card.running.set()
    wait_until(lambda: not lab.ledger.reserved)
    assert len(card.launches) == queued < 20


def test_a_device_that_stands_still_is_broken_however_many_calls_come(card, lab):
    lab.start(hang_limit=1)
    ann = lab.wire("ann")
    card.running.clear()
    futures = []
    wait_until(lambda: futures.append(ann.future("Execute", grow(ANN))) or lab.server.fault)
    assert "a kernel has not returned in 1 s" in lab.server.fault
    assert outcome(futures[0]) == "DEVICE_FAULT"

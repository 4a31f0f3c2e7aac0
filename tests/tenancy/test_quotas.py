import numpy as np
import pytest

import opwire
from tests.support.servers import wait_until
from tests.tenancy.wire import MIB, chunk, echo, grow, outcome


def test_stored_tensors_count_and_the_refusal_has_the_numbers(lab):
    lab.start(ann='memory = "1MiB"')
    ann, block = lab.client("ann"), np.zeros(600_000, np.uint8)
    kept = ann.put(block)
    with pytest.raises(opwire.ResourceExhausted, match=r"600000.*ann is 1 MiB.*600000 bytes"):
        ann.put(block)
    assert lab.client("bob").pad(block, [(MIB, 0)]).size == MIB + block.size
    kept.free()
    assert ann.put(block).shape == block.shape


def test_running_calls_count_so_a_second_waits_while_others_pass(lab):
    lab.start(ann='memory = "1MiB"')
    ann = lab.wire("ann")
    first = ann.start(echo(600_000)).go_ahead()
    second = ann.future("Execute", grow(600_000))
    lab.wait_for("ann", running=1, waiting=1, used=600_000)
    assert outcome(lab.wire("bob").future("Execute", grow(600_000))) == "OK"
    assert first.send(chunk(bytes(600_000))).finish().outcome() == "OK"
    assert outcome(second) == "OK"
    lab.assert_nothing_held()


def test_a_waiting_call_is_refused_once_stored_tensors_leave_it_no_room(lab):
    lab.start(ann='memory = "1MiB"')
    ann = lab.wire("ann")
    put = ann.start(echo(600_000, keep=True, lease=ann.lease())).go_ahead()
    waiting = ann.future("Execute", grow(600_000))
    lab.wait_for("ann", waiting=1)
    assert put.send(chunk(bytes(600_000))).finish().outcome() == "OK"
    assert outcome(waiting) == "MEMORY_LIMIT"


def test_a_freed_tensor_counts_while_a_call_still_uses_it(lab):
    lab.start()
    ann, turnstile = lab.client("ann"), lab.turnstile()
    kept = ann.put(np.ones(1000, np.uint8))
    padding = lab.pool.submit(ann.pad, kept, [(0, 0)])
    lab.wait_for("ann", running=1)
    kept.free()
    assert ann.info().memory_used == 2000
    turnstile.open.set()
    assert padding.result().all()
    lab.assert_nothing_held()


def test_the_tensors_of_a_client_that_vanished_are_freed(lab):
    lab.start(lease=1)
    ann = lab.wire("ann")

    def put():
        stream = ann.start(echo(10, keep=True, lease=ann.lease())).send(chunk(bytes(10)))
        return stream.finish().outcome() == "OK"

    wait_until(put)  # On a busy machine, a lease this short may end first.
    ann.close()
    lab.assert_nothing_held()

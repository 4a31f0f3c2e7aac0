"""Calls share a stream, but each is checked, limited and stopped by itself."""

import itertools
import threading

import numpy as np
import pytest

import opwire
from opwire_server._frontend import held
from tests.held.streams import SLOW, RawStream, batch_of_one
from tests.support.servers import wait_until
from tests.tenancy.team import replace_file, tenants_file
from tests.tenancy.wire import MIB, grow, outcome


def test_a_stranger_gets_no_welcome(lab):
    lab.start()
    stream = lab.wire("nobody").stream("ExecuteMany")
    assert stream.outcome() == "BAD_CREDENTIALS"
    assert not stream.replies


def test_a_revoked_token_fails_from_its_next_call(lab, slow, monkeypatch):
    monkeypatch.setattr(held, "AGE_SECONDS", 600)
    wire, client = lab.wire("ann"), lab.client("ann")
    stream = RawStream(wire)
    (running,) = stream.send(grow(SLOW))
    client.pad(np.ones(1), [(0, 0)])
    wait_until(lambda: slow.running)

    replace_file(lab.file, tenants_file(bob="", cat=""))
    wait_until(lambda: outcome(wire.future("GetInfo", b"")) == "BAD_CREDENTIALS")
    assert stream.call(grow(2)) == "BAD_CREDENTIALS"
    for _ in range(3):  # On the open stream, on a new one, and with Execute.
        with pytest.raises(opwire.Unauthenticated, match="revoked"):
            client.pad(np.ones(1), [(0, 0)])
    slow.finish.set()
    assert stream.outcome(running) == "OK"
    assert stream.closing
    assert stream.rpc.outcome() == "OK"  # The server ends it unasked.


def test_a_slow_call_delays_no_other_reply(lab, slow):
    stream = RawStream(lab.wire("ann"))
    first, second = stream.send(grow(SLOW), grow(2))
    assert stream.outcome(second) == stream.call(grow(3)) == "OK"
    assert slow.running
    slow.finish.set()
    assert stream.outcome(first) == "OK"


def test_nor_does_one_that_waits_for_memory(lab):
    lab.start(ann='memory = "4MiB"')
    wire = lab.wire("ann")
    upload = grow(3 * MIB)
    upload.ClearField("data")
    hog = wire.start(upload).go_ahead()
    stream = RawStream(wire)
    waiting, small = stream.send(grow(2 * MIB), grow(2))
    assert stream.outcome(small) == "OK"
    lab.wait_for("ann", waiting=1)
    hog.call.cancel()
    assert stream.outcome(waiting) == "OK"


@pytest.mark.parametrize("code", ["CANCELLED", "DEADLINE_EXCEEDED"])
def test_a_cancelled_or_expired_call_stops_alone(lab, ended, slow, code):
    stream = RawStream(lab.wire("ann"))
    (other,) = stream.send(grow(SLOW))
    wait_until(lambda: slow.running)
    (doomed,) = stream.send(grow(SLOW), timeout_seconds=0 if code == "CANCELLED" else 0.3)
    if code == "CANCELLED":
        wait_until(lambda: slow.running == 2)
        stream.cancel(doomed)
    assert stream.outcome(doomed) == "EXPIRED"
    assert slow.running == 1
    assert [call.code for call in ended] == [code]
    slow.finish.set()
    assert stream.outcome(other) == "OK"
    lab.assert_nothing_held()


def test_a_client_that_leaves_stops_its_calls_and_keeps_nothing(lab, slow):
    wire = lab.wire("ann")
    request = grow(SLOW)
    request.lease, request.program.results[0].keep = wire.lease(), True
    RawStream(wire).send(*[request] * 40)  # More than may run at once.
    lab.wait_for("ann", running=32, waiting=8)
    wire.close()
    lab.assert_nothing_held()
    assert not slow.running


def test_a_client_that_never_reads_is_held_to_its_share(lab, ended):
    lab.start(host_memory_limit=16 * MIB, stall_limit=600)
    stream, bob = RawStream(lab.wire("ann")), RawStream(lab.wire("bob"))
    for sent in range(1, 41):
        stream.send(grow(MIB))
        wait_until(lambda sent=sent: len(ended) == sent)
    assert {call.reason for call in ended[20:]} == {"OVERLOADED"}
    assert 8 * MIB <= lab.ledger.accounts["ann"].buffered <= 10 * MIB
    wait_until(lambda: not lab.device.live_tensors)
    assert bob.call(grow(MIB)) == "OK"
    stream.rpc.call.cancel()
    lab.assert_nothing_held()


def test_so_is_one_whose_calls_all_came_before_its_first_reply(lab, ended):
    lab.start(host_memory_limit=16 * MIB, stall_limit=600)
    turnstile = lab.turnstile()
    RawStream(lab.wire("ann")).send(*[grow(MIB)] * 100)
    lab.wait_for("ann", calls=100)
    turnstile.open.set()
    wait_until(lambda: len(ended) == 100)
    assert {call.reason for call in ended} == {"", "OVERLOADED"}
    assert lab.ledger.accounts["ann"].buffered <= 17 * MIB  # Its share, and the calls that ran.


def test_one_that_sends_on_and_never_reads_is_not_read_either_and_then_dropped(lab, caplog):
    lab.start(stall_limit=1)
    stream = RawStream(lab.wire("ann"))
    stream.send(*[grow(3 * MIB)] * 2)  # These fill the connection.
    wait_until(lambda: "ann" in lab.ledger.accounts and lab.ledger.accounts["ann"].buffered > MIB)
    with caplog.at_level("INFO", "opwire.calls"):
        stream.send(*[b"\xff"] * 20_000)
        wait_until(lambda: "STALLED" in _reasons(caplog))
    assert 0 < _reasons(caplog).count("MALFORMED_REQUEST") < 400
    assert RawStream(lab.wire("bob")).call(grow(2)) == "OK"
    stream.rpc.call.cancel()
    lab.assert_nothing_held()


def _reasons(caplog):
    return [getattr(record, "fields", {}).get("reason") for record in caplog.records]


def test_a_flood_is_held_to_the_tenants_calls(lab, slow):
    stream = RawStream(lab.wire("ann"))
    most = lab.server.pipeline.limits.calls_per_tenant
    numbers = stream.send(*[grow(SLOW)] * (most + 100))
    assert set(map(stream.outcome, numbers[most:])) == {"OVERLOADED"}
    assert RawStream(lab.wire("ann")).call(grow(2)) == "OVERLOADED"
    assert RawStream(lab.wire("bob")).call(grow(2)) == "OK"
    slow.finish.set()
    assert set(map(stream.outcome, numbers[:most])) == {"OK"}


def test_others_pass_a_flood_that_came_in_one_message(lab, ended):
    lab.start()
    ann, bob = RawStream(lab.wire("ann")), RawStream(lab.wire("bob"))
    assert ann.call(grow(2)) == bob.call(grow(2)) == "OK"
    count, done = 200_000, threading.Event()

    def read_everything():
        for _ in ann.rpc.call:
            if done.is_set():
                return

    reading = lab.pool.submit(read_everything)
    ann.rpc.send(b"".join(map(batch_of_one, range(count), [b""] * count, itertools.repeat({}))))
    try:
        wait_until(lambda: len(ended) > 100)
        assert bob.call(grow(2)) == "OK"
        assert len(ended) < count / 4
    finally:
        done.set()
    reading.result()

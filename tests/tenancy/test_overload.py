import logging

import numpy as np
import pytest

import opwire
from opwire._transport import attempts as _attempts
from opwire_server._auth.tenants import Tenant
from opwire_server._errors import CallError
from opwire_server._frontend import gate
from tests.support.servers import wait_until
from tests.tenancy.team import token
from tests.tenancy.wire import MIB, echo, grow, outcome

WATCH = "/grpc.health.v1.Health/Watch"


def refusals(caplog):
    calls = [record.fields for record in caplog.records if record.name == "opwire.calls"]
    return sum(call.get("reason") == "OVERLOADED" for call in calls)


@pytest.fixture
def full(lab, caplog):
    """Ann has as many calls in flight as she may."""
    caplog.set_level(logging.INFO, "opwire.calls")
    lab.start(limits={"calls_per_tenant": 4, "running_calls_per_tenant": 2})
    ann = lab.wire("ann")
    streams = [ann.start(echo(10)) for _ in range(4)]
    lab.wait_for("ann", running=2, waiting=2)
    return streams


def test_a_full_tenant_is_refused_work_but_not_leases_and_others_are_untouched(lab, full):
    ann = lab.wire("ann")
    assert outcome(ann.future("Execute", grow(10))) == "OVERLOADED"
    assert ann.stream().outcome() == "OVERLOADED"
    assert ann.lease()
    assert outcome(lab.wire("bob").future("Execute", grow(10))) == "OK"


def test_the_client_retries_until_there_is_room(lab, full, caplog):
    put = lab.pool.submit(lab.client("ann").put, np.arange(3))
    wait_until(lambda: refusals(caplog) >= 2)
    for stream in full:
        stream.call.cancel()
    assert put.result().numpy().tolist() == [0, 1, 2]
    assert lab.ledger.accounts["ann"].handles == 1


def test_a_call_waits_for_memory_only_so_long(lab):
    lab.start(memory_limit="1MiB", wait_limit=0.1)
    holder = lab.wire("bob").start(echo(MIB)).go_ahead()
    ann = lab.wire("ann")
    assert outcome(ann.future("Execute", grow(10))) == "OVERLOADED"
    assert ann.start(echo(10)).outcome() == "OVERLOADED"
    holder.call.cancel()
    lab.assert_nothing_held()


def test_waiting_requests_are_bounded_in_bytes(lab):
    lab.start(memory_limit="4MiB", host_memory_limit="8MiB")
    holder, ann = lab.wire("bob").start(echo(4 * MIB)).go_ahead(), lab.wire("ann")
    request = echo(3 * MIB)
    request.data.append(bytes(3 * MIB))
    waiting = [ann.future("Execute", request) for _ in range(2)]
    lab.wait_for("ann", waiting=2)
    assert outcome(ann.future("Execute", request)) == "OVERLOADED"
    holder.call.cancel()
    assert [outcome(call) for call in waiting] == ["OK", "OK"]


def test_a_refused_request_does_not_count_against_those_that_wait(lab):
    lab.start(host_memory_limit="8MiB")
    account = lab.ledger.account(Tenant("dan"))
    first, second, third = (lab.server.pipeline.host_memory.new_holding(account) for _ in range(3))
    for request in first, second, third:
        request.hold(3 * MIB)
    with pytest.raises(CallError, match="over its share"):
        third.check_share()
    first.check_share()  # As it does once admitted, maybe before the refused RPC has ended.
    assert account.buffered == 6 * MIB


def test_unread_replies_are_bounded_in_bytes(lab):
    lab.start(host_memory_limit="8MiB")
    ann, request = lab.wire("ann"), grow(3 * MIB).SerializeToString()
    unread = [ann.stream("Execute").send(request).finish() for _ in range(2)]
    lab.wait_for("ann", calls=0, buffered=6 * MIB)
    assert outcome(ann.future("Execute", request)) == "OVERLOADED"
    assert outcome(lab.wire("bob").future("Execute", request)) == "OK"
    assert [stream.outcome() for stream in unread] == ["OK", "OK"]
    lab.assert_nothing_held()


def test_silent_rpcs_count_against_their_own_tenant(lab, monkeypatch):
    monkeypatch.setattr(gate, "MAX_OPEN_RPCS", 4)
    lab.start()
    ann = lab.wire("ann")
    silent = [ann.stream("GetInfo") for _ in range(5)]
    wait_until(lambda: any(stream.call.done() for stream in silent))
    assert outcome(ann.future("GetInfo", b"")) == "OVERLOADED"
    assert lab.client("bob").info().tenant == "bob"
    ann.close()
    assert lab.client("ann").info().tenant == "ann"


def test_strangers_who_watch_health_shut_out_no_balanced_client(lab, monkeypatch):
    monkeypatch.setattr(gate, "MAX_OPEN_RPCS", 4)
    lab.start()
    stranger = lab.wire()
    for _ in range(4):
        next(stranger.stream(WATCH).send(b"").finish().call)
    assert stranger.stream(WATCH).send(b"").finish().outcome() == "UNKNOWN_FEATURE"
    with opwire.Client(f"ipv4:{lab.server.address}", token("ann")) as balanced:
        assert balanced.info().tenant == "ann"


class Clock:
    """Stands in for the client's time and its waits."""

    def __init__(self):
        self.pauses = []

    def monotonic(self):
        return sum(self.pauses)

    def Event(self):  # noqa: N802 - as in threading
        return self

    def wait(self, seconds):
        self.pauses.append(seconds)


def pauses_before_giving_up(monkeypatch, kind, reason, timeout=None):
    clock, error = Clock(), kind("refused")
    error.reason = reason
    monkeypatch.setattr(_attempts, "time", clock)
    monkeypatch.setattr(_attempts, "threading", clock)
    attempts = _attempts.Attempts(timeout)
    for _ in range(1000):
        if not attempts.pause_for_retry(error):
            break
    return clock.pauses


@pytest.mark.parametrize(
    ("kind", "reason", "timeout", "patience"),
    [
        (opwire.ResourceExhausted, "OVERLOADED", 10, 10),
        (opwire.ResourceExhausted, "OVERLOADED", None, 30),
        (opwire.Unavailable, "NOT_READY", None, 180),
    ],
)
def test_refusals_are_retried_with_jittered_back_off_inside_the_deadline(
    monkeypatch, kind, reason, timeout, patience
):
    pauses = pauses_before_giving_up(monkeypatch, kind, reason, timeout)
    assert patience - 3 < sum(pauses) < patience
    assert pauses[0] < 0.1 < 1 <= pauses[-1]
    assert len(set(pauses)) == len(pauses)


@pytest.mark.parametrize(
    ("kind", "reason", "retries"),
    [
        (opwire.Unavailable, "", 1),
        (opwire.Unavailable, "DEVICE_FAULT", 1),
        (opwire.ResourceExhausted, "MEMORY_LIMIT", 0),
        (opwire.ResourceExhausted, "OUT_OF_MEMORY", 0),
        (opwire.DeadlineExceeded, "STALLED", 0),
        (opwire.InvalidArgument, "BAD_ARGUMENT", 0),
        (opwire.Internal, "INTERNAL", 0),
    ],
)
def test_a_lost_call_is_retried_once_and_a_failed_one_never(monkeypatch, kind, reason, retries):
    assert len(pauses_before_giving_up(monkeypatch, kind, reason)) == retries

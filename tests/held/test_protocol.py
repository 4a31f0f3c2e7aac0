"""What docs/protocol.md promises of ExecuteMany, to a client that has only gRPC and protobuf."""

import math

import grpc
import pytest

from opwire._wire import messages
from opwire_server._frontend import held
from tests.held.streams import SLOW, RawStream, batch_of_one
from tests.support.servers import wait_until
from tests.tenancy.scraping import Scrape
from tests.tenancy.wire import MIB, echo, grow, outcome

UNKNOWN_FIELD = b"\x78\x01"  # Number 15, with the value 1.


def test_each_call_of_a_message_has_its_own_outcome_log_line_and_count(lab, ended):
    lab.start(metrics_listen="127.0.0.1:0")
    stream = RawStream(lab.wire("ann"))
    expected = [
        (grow(3), "OK"),
        (b"\xff\xff", "MALFORMED_REQUEST"),
        (echo(5), "MALFORMED_REQUEST"),
        (grow(3).SerializeToString() + UNKNOWN_FIELD, "UNKNOWN_FEATURE"),
        (grow(4 * MIB), "RESULT_NEEDS_STREAM"),
        (grow(5), "OK"),
    ]
    replies = list(map(stream.reply, stream.send(*(request for request, _ in expected))))
    assert [reply.failure.reason or "OK" for reply in replies] == [word for _, word in expected]
    assert replies[0].response.data == [b"\1\0\0"]
    assert replies[-1].response.data == [b"\1\0\0\0\0"]
    assert replies[1].failure.code == grpc.StatusCode.INVALID_ARGUMENT.value[0]

    wait_until(lambda: len(ended) == len(expected))
    assert {call.id for call in ended if call.reason} == {r.failure.call_id for r in replies[1:-1]}
    address = lab.server.addresses["metrics_listen"]
    labels = {"tenant": "ann", "method": "ExecuteMany"}
    wait_until(lambda: Scrape(address).total("opwire_calls_total", **labels) == len(expected))
    assert stream.rpc.finish().outcome() == "OK"
    lab.assert_nothing_held()


def test_the_welcome_names_the_replica_and_a_number_of_calls_that_is_served(lab):
    lab.start(limits={"calls_per_tenant": 16})
    turnstile = lab.turnstile()
    first, second = RawStream(lab.wire("ann")), RawStream(lab.wire("bob"))
    assert first.welcome.replica == second.welcome.replica != ""
    numbers = first.send(*[grow(2)] * first.welcome.max_calls)
    lab.wait_for("ann", calls=14)
    turnstile.open.set()
    assert set(map(first.outcome, numbers)) == {"OK"}


def test_replies_that_end_together_are_split_into_messages_that_grpc_takes(lab):
    lab.start()
    stream = RawStream(lab.wire("ann"))
    replies = map(stream.reply, stream.send(*[grow(3 * MIB), grow(MIB)] * 4))
    assert [len(reply.response.data[0]) for reply in replies] == [3 * MIB, MIB] * 4


def test_closing_the_clients_side_leaves_its_calls_to_finish(lab, slow):
    stream = RawStream(lab.wire("ann"))
    (number,) = stream.send(grow(SLOW))
    stream.rpc.finish()
    wait_until(lambda: slow.running)
    slow.finish.set()
    assert stream.outcome(number) == stream.rpc.outcome() == "OK"


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"\x0a\x7f", "MALFORMED_REQUEST"),
        (batch_of_one(1, grow(2), {}), "MALFORMED_REQUEST"),
        (UNKNOWN_FIELD, "UNKNOWN_FEATURE"),
    ],
    ids=["cut short", "a number in use", "an unknown field"],
)
def test_a_fault_that_belongs_to_no_call_ends_the_stream(lab, slow, message, reason):
    stream = RawStream(lab.wire("ann"))
    stream.send(grow(SLOW))
    wait_until(lambda: slow.running)
    assert stream.rpc.send(message).outcome() == reason
    lab.assert_nothing_held()


@pytest.mark.parametrize(
    ("seconds", "word"), [(0, "OK"), (math.inf, "OK"), (-1, "EXPIRED"), (math.nan, "EXPIRED")]
)
def test_odd_timeouts(lab, seconds, word):
    lab.start()
    assert RawStream(lab.wire("ann")).call(grow(2), timeout_seconds=seconds) == word


def test_a_call_that_is_cancelled_in_its_own_message_gets_one_reply(lab, slow):
    stream = RawStream(lab.wire("ann"))
    stream.rpc.send(batch_of_one(9, grow(SLOW), {}) + batch_of_one(9, None, {"cancel": True}))
    assert stream.outcome(9) == "EXPIRED"
    stream.cancel(9)  # Too late, which is no fault.
    assert stream.call(grow(2)) == stream.rpc.finish().outcome() == "OK"
    assert not stream.replies
    assert not stream.rpc.replies


def test_an_old_stream_is_closed_and_calls_on_their_way_are_served(lab, slow, monkeypatch):
    monkeypatch.setattr(held, "AGE_SECONDS", 0)
    stream = RawStream(lab.wire("ann"))
    (running,) = stream.send(grow(SLOW))
    assert stream.read() == messages.ExecuteManyResponse(closing=True)
    assert stream.call(grow(2)) == "OK"
    slow.finish.set()
    assert stream.outcome(running) == stream.rpc.finish().outcome() == "OK"


def test_a_client_that_ignores_the_closing_cannot_keep_its_stream(lab, monkeypatch):
    monkeypatch.setattr(held, "AGE_SECONDS", 0)
    lab.start(stall_limit=0.2)
    assert RawStream(lab.wire("ann")).rpc.outcome() == "OK"


def test_a_tenant_has_only_so_many_streams(lab, monkeypatch):
    monkeypatch.setattr(held, "MAX_STREAMS_PER_TENANT", 2)
    lab.start()
    wire = lab.wire("ann")
    streams = [RawStream(wire) for _ in range(2)]
    assert wire.stream("ExecuteMany").outcome() == "RESOURCE_EXHAUSTED"
    assert outcome(wire.future("Execute", grow(2))) == "OK"
    assert RawStream(lab.wire("bob")).call(grow(2)) == "OK"
    streams[0].rpc.call.cancel()
    wait_until(lambda: wire.stream("ExecuteMany").finish().outcome() == "OK")

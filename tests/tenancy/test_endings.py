"""However a call ends, the ledger returns to zero, and real memory follows it."""

import tracemalloc

import numpy as np
import pytest

import opwire
from opwire._wire import framing
from tests.support.servers import wait_until
from tests.tenancy.wire import MIB, chunk, echo, grow, header, outcome

CHUNK = chunk(bytes(2 * MIB))
MISTAKES = {
    "too little": [CHUNK],
    "too much": [CHUNK, CHUNK, CHUNK],
    "overlong chunk": [CHUNK, chunk(bytes(3 * MIB))],
    "empty chunk": [CHUNK, chunk(b"")],
    "second header": [CHUNK, header(echo(1))],
    "no message": [CHUNK, b"\xff"],
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_malformed_upload(lab, mistake):
    lab.start()
    stream = lab.wire("ann").start(echo(4 * MIB)).go_ahead().send(*MISTAKES[mistake])
    assert stream.finish().outcome() == "MALFORMED_REQUEST"
    lab.assert_nothing_held()


def test_a_chunk_before_the_go_ahead(lab):
    lab.start(memory_limit="4MiB")
    holder = lab.wire("bob").start(echo(4 * MIB)).go_ahead()
    assert lab.wire("ann").start(echo(4 * MIB)).send(CHUNK).outcome() == "MALFORMED_REQUEST"
    holder.call.cancel()
    lab.assert_nothing_held()


@pytest.mark.parametrize("leave", ["cancel", "disconnect"])
@pytest.mark.parametrize("stage", ["waiting", "uploading", "running", "downloading"])
def test_a_client_that_leaves(lab, stage, leave):
    lab.start(memory_limit="40MiB")
    ann, turnstile = lab.wire("ann"), lab.turnstile()
    if stage == "waiting":
        holder = lab.wire("bob").start(echo(40 * MIB)).go_ahead()
        stream = ann.start(echo(MIB))
        lab.wait_for("ann", waiting=1)
    elif stage == "uploading":
        stream = ann.start(echo(4 * MIB)).go_ahead().send(CHUNK)
        wait_until(lambda: lab.device.live_tensors)
    else:
        stream = ann.start(grow(32 * MIB)).finish().go_ahead()
        wait_until(lambda: turnstile.lengths)
    if stage == "downloading":
        turnstile.open.set()
        next(stream.call), next(stream.call)
    stream.call.cancel() if leave == "cancel" else ann.close()
    if stage == "waiting":
        lab.wait_for("ann", waiting=0)
        holder.call.cancel()
    turnstile.open.set()
    lab.assert_nothing_held()


@pytest.mark.parametrize(
    "sent", [[], [header(echo(4 * MIB))], [header(echo(4 * MIB)), CHUNK]], ids=len
)
def test_a_sender_that_stalls(lab, sent):
    lab.start(stall_limit=0.2)
    assert lab.wire("ann").stream().send(*sent).outcome() == "STALLED"
    lab.assert_nothing_held()


def test_a_sender_that_trickles(lab):
    lab.start(stall_limit=0.3)
    stream = lab.wire("ann").start(echo(4 * MIB))
    ending = lab.pool.submit(stream.outcome)
    wait_until(lambda: stream.send(chunk(b"1")) and ending.done())
    assert ending.result() == "STALLED"
    lab.assert_nothing_held()


@pytest.mark.parametrize("method", ["Execute", "GetInfo", "/grpc.health.v1.Health/Check"])
def test_a_unary_request_that_never_comes(lab, method):
    lab.start(stall_limit=0.2)
    ann = lab.wire("ann")
    assert ann.stream(method).outcome() == "STALLED"
    assert ann.stream(method).finish().outcome() in ("MALFORMED_REQUEST", "STALLED")


def test_a_reader_that_stalls_keeps_only_the_chunk_that_grpc_holds(lab):
    lab.start(stall_limit=1)
    stream = lab.wire("ann").start(grow(32 * MIB)).finish().go_ahead()
    lab.wait_for("ann", used=0, buffered=len(chunk(bytes(framing.CHUNK_BYTES))))
    wait_until(lambda: not lab.device.live_tensors)
    assert stream.outcome() == "STALLED"
    lab.assert_nothing_held()


@pytest.mark.parametrize("rows", [10, MIB], ids=["unary", "streamed"])
def test_a_graph_that_fails_midway_keeps_nothing(lab, rows):
    lab.start()
    graph = lab.client("ann").graph()
    padded = graph.pad(np.zeros((rows, 2), np.uint8), [(0, 0), (0, 1)])
    picked = graph.indexing_one_hot(padded, np.full(rows, 3, np.int32), axis=1)
    with pytest.raises(opwire.InvalidArgument, match="is 3"):
        graph.run([opwire.keep(padded), picked])
    lab.assert_nothing_held()


def test_a_bug_in_the_server_fails_one_call_and_tells_it_nothing(lab, caplog):
    lab.start()
    ann, engine = lab.client("ann"), lab.server.pipeline.engine
    engine.queue = lambda plan, inputs, *rest: {}["private detail"]
    with pytest.raises(opwire.Internal) as caught:
        ann.pad([1], [(1, 0)])
    assert "private detail" not in str(caught.value)
    assert caught.value.call_id in caplog.text
    assert "private detail" in caplog.text
    lab.assert_nothing_held()
    del engine.queue
    assert ann.pad([1], [(1, 0)]).tolist() == [0, 1]


def test_a_refused_request_does_not_wait_for_the_garbage_collector(lab):
    lab.start()
    ann, request = lab.wire("ann"), echo(1)
    request.data.append(bytes(3 * MIB))
    tracemalloc.start()
    try:
        for _ in range(10):
            assert outcome(ann.future("Execute", request)) == "MALFORMED_REQUEST"
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < 7 * MIB)
    finally:
        tracemalloc.stop()

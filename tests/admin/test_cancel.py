"""A call can be found and ended on every front end and at every stage, and is not tried again."""

import asyncio
import re
import sys

import numpy as np
import pytest

import opwire
from opwire._errors import from_grpc
from opwire_server._frontend import rpc
from opwire_server._frontend.relay.context import RelayedContext
from tests.inference.raw_client import RawClient, request_for, serialize
from tests.plugins import acme
from tests.support.servers import wait_until
from tests.support.sockets import socket_path
from tests.tenancy.team import digest, replace_file, tenants_file, token
from tests.tenancy.wire import MIB, chunk, echo, grow, header, outcome


def pad(client, size):
    return client.pad(np.ones(1, np.uint8), [(0, size - 1)])


def raise_as_client(call):
    raise from_grpc(call.exception(), "")


def unary(lab, size):
    raise_as_client(lab.wire("ann").future("Execute", grow(size)))


def with_client(lab, size):
    pad(lab.client("ann"), size)


def with_asyncio(lab, size):
    async def call():
        async with opwire.AsyncClient(lab.server.address, token("ann")) as client:
            await pad(client, size)

    asyncio.run(call())


def on_the_socket(lab, size):
    with opwire.Client(f"unix:{lab.server.pipeline.settings.local_socket}", token("ann")) as client:
        pad(client, size)


def inference_request(size):
    fields = request_for("pad", x=np.ones(1, np.uint8), pad_width=[[0, size - 1]])
    return serialize("ModelInfer", fields)


def open_inference(lab, size):
    with RawClient(lab.server, token("ann")) as client:
        raise_as_client(client.start("ModelInfer", inference_request(size)))


# (how to call, the result's size, the method that must carry it)
FRONT_ENDS = {
    "unary": (unary, 1000, "Execute"),
    "streamed": (with_client, 4 * MIB, "ExecuteStream"),
    "held stream": (with_client, 1000, "ExecuteMany"),
    "asyncio": (with_asyncio, 1000, "ExecuteMany"),
    "shared memory": (on_the_socket, 4 * MIB, "ExecuteMany"),
    "Open Inference": (open_inference, 1000, "ModelInfer"),
}


@pytest.fixture
def start_every_port(start):
    with socket_path() as path:
        yield lambda **more: start(local_socket=path, inference_listen="127.0.0.1:0", **more)


@pytest.mark.parametrize("state", ["waiting", "running"])
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_call_is_listed_and_cancelled(lab, shell, start_every_port, front_end, state):
    make_call, size, method = FRONT_ENDS[front_end]
    if make_call is on_the_socket and sys.platform != "linux":
        pytest.skip("memory is shared only on Linux")
    start_every_port(memory_limit="8MiB")
    turnstile = lab.turnstile()
    holder = lab.wire("cat").start(echo(8 * MIB)).go_ahead() if state == "waiting" else None
    caller = lab.pool.submit(make_call, lab, size)
    wait_until(lambda: holder or turnstile.lengths)

    call = shell.find_call("bob", tenant="ann", state=state)
    expected = {"method": method, "operator": "pad", "token": digest(token("ann"))[:8]}
    assert expected.items() <= call.items()
    assert size < call["memory"] < size + 100
    assert re.fullmatch("unix" if make_call is on_the_socket else r"127\.0\.0\.1:\d+", call["peer"])

    cancelled = shell.json("bob", "cancel", call["call_id"])
    if not holder:  # The turnstile keeps it from its next checkpoint.
        assert not cancelled["ended"]
        shell.find_call("bob", call_id=call["call_id"], state="cancelling")
        assert "yet to reach a place" in shell.text("bob", "cancel", call["call_id"])
        turnstile.open.set()
    with pytest.raises(opwire.Cancelled, match="an administrator cancelled") as caught:
        caller.result(30)
    assert (caught.value.reason, caught.value.call_id) == ("CANCELLED", call["call_id"])
    assert shell.tenants("bob")["ann"]["finished_calls"] == 1
    if holder:
        holder.call.cancel()
    lab.assert_nothing_held()


def test_an_upload_is_cancelled(lab, shell, start):
    start()
    stream = lab.wire("ann").start(echo(4 * MIB)).go_ahead().send(chunk(bytes(2 * MIB)))
    shell.text("bob", "cancel", shell.find_call("bob", state="receiving")["call_id"])
    assert stream.outcome() == "CANCELLED"
    assert stream.call.code().name == "ABORTED"
    lab.assert_nothing_held()


def test_a_download_that_nobody_reads_gives_up_its_memory(lab, shell, start):
    start()
    stream = lab.wire("ann").start(grow(32 * MIB)).finish().go_ahead()
    next(stream.call), next(stream.call)
    shell.text("bob", "cancel", shell.find_call("bob", state="sending")["call_id"])
    lab.wait_for("ann", used=0)
    assert stream.outcome() == "CANCELLED"
    assert stream.call.code().name == "ABORTED"
    lab.assert_nothing_held()


def test_a_stream_with_no_header_yet_is_cancelled(lab, shell, start):
    start()
    stream = lab.wire("ann").stream()
    shell.text("bob", "cancel", shell.find_call("bob", state="starting", memory=0)["call_id"])
    assert stream.outcome() == "CANCELLED"


def test_a_caller_is_told_although_the_headers_were_just_leaving(lab, start, monkeypatch):
    def cancel_meanwhile(write):
        cancel_soon(lab.server.pipeline)
        return rpc.write_first(write)

    monkeypatch.setattr("opwire_server._frontend.stream.write_first", cancel_meanwhile)
    start()
    stream = lab.wire("ann").stream(timeout=20).send(header(echo(MIB)))
    assert (stream.outcome(), stream.call.code().name) == ("CANCELLED", "ABORTED")


def test_a_caller_is_told_although_its_reply_was_half_relayed(lab, start_every_port, monkeypatch):
    def cancel_meanwhile(*arguments):
        cancel_soon(lab.server.pipeline)
        return reply(*arguments)

    reply = RelayedContext.reply
    monkeypatch.setattr(RelayedContext, "reply", cancel_meanwhile)
    start_every_port()
    with RawClient(lab.server, token("ann")) as client:
        call = client.start("ModelInfer", inference_request(8 * MIB))
        assert (outcome(call), call.code().name) == ("CANCELLED", "ABORTED")


def cancel_soon(pipeline):
    asyncio.get_running_loop().call_soon(pipeline.cancel, next(iter(pipeline.calls)), "stop")


def test_the_other_calls_on_a_held_stream_go_on(lab, shell, start):
    start(memory_limit="1MiB")
    holder, ann = lab.wire("cat").start(echo(MIB)).go_ahead(), lab.client("ann")
    callers = {size: lab.pool.submit(pad, ann, size) for size in (1000, 2000, 3000)}
    lab.wait_for("ann", waiting=3)
    (chosen,) = (call for call in shell.json("ann", "calls") if call["memory"] // 1000 == 2)
    shell.text("ann", "cancel", f" {chosen['call_id'].upper()}\n")
    with pytest.raises(opwire.Cancelled, match="its own tenant cancelled"):
        callers.pop(2000).result(30)
    holder.call.cancel()
    assert [caller.result(30).size for caller in callers.values()] == [1000, 3000]


def test_a_plug_in_is_stopped_and_keeps_nothing(lab, shell, start):
    acme.started.clear()
    acme.let_go.clear()
    start(plugins=acme.__name__)
    graph = lab.client("ann").graph()
    caller = lab.pool.submit(graph.run, opwire.keep(graph.call("acme.slow", np.ones(3))))
    try:
        assert acme.started.wait(30)
        call_id = shell.find_call("bob", operator="acme.slow")["call_id"]
        assert shell.text("bob", "cancel", call_id).startswith(f"cancelled call {call_id} of ann")
        assert isinstance(caller.exception(30), opwire.Cancelled)
    finally:
        acme.let_go.set()
    assert shell.tenants("bob")["ann"]["stored_tensors"] == 0
    assert "no call with the id" in shell.error("bob", "cancel", call_id)


def test_a_removed_tenants_calls_end_when_its_tensors_go(lab, shell, start):
    start(lease=1.5)
    kept = lab.client("ann").put(np.zeros(100, np.uint8))
    streams = {name: lab.wire(name).start(echo(MIB)).go_ahead() for name in ("ann", "bob", "cat")}
    replace_file(lab.file, tenants_file(bob="admin = true"))
    assert streams["ann"].outcome() == "CANCELLED"
    assert lab.ledger.remote_bytes == 0, kept
    assert streams["cat"].outcome() == "CANCELLED"  # It had no tensors, and no lease.
    assert "its tenant was removed" in streams["cat"].call.details()
    assert streams["bob"].send(chunk(bytes(MIB))).finish().outcome() == "OK"
    wait_until(lambda: list(shell.tenants("bob")) == ["bob"])


@pytest.mark.slow
def test_a_tenant_that_is_back_within_a_lease_loses_nothing(lab, shell, start):
    start(lease=3)
    whole = lab.file.read_text()
    stream = lab.wire("ann").start(echo(MIB)).go_ahead()
    witness = lab.wire("cat").start(echo(MIB)).go_ahead()
    replace_file(lab.file, tenants_file(bob="admin = true"))
    wait_until(lambda: not shell.tenants("bob")["ann"]["tokens"])
    replace_file(lab.file, whole[: whole.index("[tenants.cat]")])
    assert witness.outcome() == "CANCELLED"
    assert stream.send(chunk(bytes(MIB))).finish().outcome() == "OK"

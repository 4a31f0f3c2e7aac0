"""The wire contract, as seen without opwire's client."""

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import opwire
from opwire._wire import messages
from opwire._wire.framing import SERVICE
from tests.support.servers import running, wait_until
from tests.support.wire import pad_request, raw_client, refused

Part = messages.ExecuteStreamRequest
X = np.array([[1, 2], [3, 4]], "<f4").tobytes()
PADDED = np.array([[0, 0], [1, 2], [3, 4]], "<f4").tobytes()
UNKNOWN_FIELD = b"\xf8\x3f\x01"  # Field 1023, with the value 1.


@pytest.fixture(autouse=True)
def _leaves_nothing_behind(raw):
    yield
    assert raw.call("Execute", pad_request(data=[X])).data == [PADDED]
    wait_until(lambda: raw.call("GetInfo").running_calls == 0)


def test_unary_call(raw):
    response = raw.call("Execute", pad_request(data=[X]))
    assert list(response.outputs[0].type.shape) == [3, 2]
    assert response.data == [PADDED]


@pytest.mark.parametrize("chunks", [[X], [X[:1], X[1:7], X[7:]]])
def test_streamed_call(raw, chunks):
    send, replies = raw.stream()
    send(Part(header=pad_request()))
    assert next(replies).go_ahead.result_bytes == len(PADDED)
    for chunk in chunks:
        send(Part(chunk=chunk))
    send(None)
    assert list(next(replies).header.outputs[0].type.shape) == [3, 2]
    assert b"".join(reply.chunk for reply in replies) == PADDED


def test_a_stream_may_carry_its_data_in_the_header(raw):
    send, replies = raw.stream()
    send(Part(header=pad_request(data=[X])))
    send(None)
    assert b"".join(reply.chunk for reply in replies) == PADDED


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ([Part(chunk=X[:15])], "pad: x came with 15 bytes; float32 of shape (2, 2) needs 16"),
        ([Part(chunk=X + b"!")], "pad: x came with 17 bytes"),
        ([Part(chunk=X), Part(chunk=b"!")], "more than the 16 bytes declared"),
        ([], "came with 0 bytes"),
        ([Part(chunk=b"")], "1 byte or more"),
        ([Part(header=pad_request())], "every message must be a chunk"),
        ([b"\xff\xff\xff"], "not a serialized opwire.v1.ExecuteStreamRequest"),
    ],
)
def test_chunks_are_counted(raw, parts, text):
    send, replies = raw.stream()
    send(Part(header=pad_request()))
    next(replies)
    for part in [*parts, None]:
        send(part)
    with refused("INVALID_ARGUMENT", "MALFORMED_REQUEST", text):
        list(replies)


@pytest.mark.parametrize("first", [Part(chunk=X), Part(), None])
def test_a_stream_starts_with_a_header(raw, first):
    send, replies = raw.stream()
    send(first)
    with refused("INVALID_ARGUMENT", "MALFORMED_REQUEST", "must be a header"):
        list(replies)


def test_a_chunk_before_the_go_ahead_ends_the_call():
    with running(memory_limit=60) as server, raw_client(server.address) as raw:
        hold, held = raw.stream()
        hold(Part(header=pad_request()))
        next(held)
        send, replies = raw.stream()
        send(Part(header=pad_request()))
        send(Part(chunk=X))
        with refused("INVALID_ARGUMENT", "MALFORMED_REQUEST", "before the go-ahead"):
            list(replies)
        held.cancel()


def test_an_upload_cancelled_halfway_gives_its_memory_back(raw):
    before = raw.call("GetInfo").memory_used
    send, replies = raw.stream()
    send(Part(header=pad_request(shape=(1024, 1024))))
    next(replies)
    send(Part(chunk=bytes(2 << 20)))
    assert raw.call("GetInfo").memory_used > before + (8 << 20)
    replies.cancel()
    wait_until(lambda: raw.call("GetInfo").memory_used <= before)


def changed(change):
    request = pad_request(data=[X])
    change(request, request.program, request.program.nodes[0])
    return request


@pytest.mark.parametrize(
    ("request_", "text"),
    [
        (b"GET / HTTP/1.1\r\n", "not a serialized opwire.v1.ExecuteRequest"),
        (b"\x12\x7f\x00", "not a serialized"),
        (b"", "no results"),
        (pad_request(data=[X[:15]]), "pad: x came with 15 bytes; float32 of shape (2, 2) needs 16"),
        (pad_request(), "data has 0 entries; it must have 1"),
        (pad_request(data=[X] * 100), "data has 100 entries"),
        (pad_request(data=[b""] * 5000), "not a serialized"),
        (pad_request(shape=(-1, 4), data=[X]), "pad: x has shape (-1, 4)"),
        (pad_request(shape=(1,) * 99, data=[X]), "at most 32 lengths"),
        (pad_request(dtype=0, data=[X]), "pad: x has no dtype"),
        (pad_request(data=[X], keep=True), "lease is empty"),
        (pad_request(data=[X], handles={"z": "1"}), "handle for 'z', which is no input"),
        (changed(lambda r, p, node: node.ClearField("pad")), "node 0 has no operator"),
        (changed(lambda r, p, node: node.inputs.update(x="y")), "not defined before it"),
        (changed(lambda r, p, node: node.inputs.update(z="x")), "'z' is no input; they are x"),
        (changed(lambda r, p, node: node.outputs.append("z")), "outputs has 2 names"),
        (changed(lambda r, program, n: program.inputs.add(name="y")), "a name of its own"),
        (changed(lambda r, program, n: program.results.add(name="a\nb")), r"result 'a\nb'"),
    ],
)
def test_malformed_requests_are_explained(raw, request_, text):
    with refused("INVALID_ARGUMENT", "MALFORMED_REQUEST", text):
        raw.call("Execute", request_)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda r, p, node: node.inputs.clear(), "pad: x is missing"),
        (lambda r, p, node: node.pad.Clear(), "pad: pad_width is missing"),
        (lambda r, p, node: node.resize.SetInParent(), "resize: size is missing"),
        (lambda r, p, node: node.cast.SetInParent(), "cast: dtype is missing"),
        (lambda r, p, node: setattr(node.pad.value, "long_integer", "1e9"), "digits"),
        (lambda r, p, node: setattr(node.options, "workspace_limit", -1), "0 or more"),
        (lambda r, p, node: setattr(node.options, "algorithm", "é" * 9999), "algorithm is"),
    ],
)
def test_missing_and_bad_parameters(raw, change, text):
    with refused("INVALID_ARGUMENT", "BAD_ARGUMENT", text):
        raw.call("Execute", changed(change))


@pytest.mark.parametrize(
    "change",
    [
        lambda request, p, n: request.MergeFromString(UNKNOWN_FIELD),
        lambda r, p, node: node.MergeFromString(UNKNOWN_FIELD),
        lambda r, p, node: node.options.MergeFromString(UNKNOWN_FIELD),
        lambda r, p, node: node.pad.pad_width[0].MergeFromString(UNKNOWN_FIELD),
        lambda r, p, node: setattr(node.pad, "mode", 99),
        lambda r, program, n: setattr(program.inputs[0].type, "dtype", 99),
    ],
)
def test_what_a_newer_client_sends_is_never_dropped(raw, change):
    with refused("UNIMPLEMENTED", "UNKNOWN_FEATURE", f"opwire {opwire.__version__}"):
        raw.call("Execute", changed(change))


def test_a_unary_result_that_cannot_fit_asks_for_the_stream(raw):
    request = changed(lambda r, p, node: setattr(node.pad.pad_width[0], "back", 1 << 20))
    with refused("RESOURCE_EXHAUSTED", "RESULT_NEEDS_STREAM", "ExecuteStream"):
        raw.call("Execute", request)


def test_a_node_that_no_result_needs_is_checked_but_not_run(raw):
    request = pad_request(data=[X])
    unused = request.program.nodes.add(inputs={"x": "x"}, outputs=["z"])
    unused.pad.pad_width.add(back=1 << 40)
    with refused("INVALID_ARGUMENT", "BAD_ARGUMENT", "node 1 (pad)"):
        raw.call("Execute", request)
    unused.pad.pad_width.add()
    assert raw.call("Execute", request).data == [PADDED]


def test_a_retry_with_the_same_request_id_stores_nothing_twice():
    with running() as server, raw_client(server.address) as raw:
        lease = raw.call("AcquireLease").lease

        def keep(request_id):
            request = pad_request(data=[X], keep=True, lease=lease, request_id=request_id)
            return raw.call("Execute", request).outputs[0].handle

        assert keep("first") == keep("first") != keep("second")
        assert raw.call("GetInfo").memory_used == 2 * len(PADDED)

        abandon = messages.RenewLeaseRequest(lease=lease, abandoned_request_ids=["first", "late"])
        raw.call("RenewLease", abandon)
        with refused("DEADLINE_EXCEEDED", "EXPIRED"):
            keep("late")
        assert raw.call("GetInfo").memory_used == len(PADDED)

        with refused("INVALID_ARGUMENT", "BAD_ARGUMENT", "its handle holds float32 (3, 2)"):
            raw.call("Execute", pad_request(handles={"x": keep("second")}))


def test_standard_health(raw):
    health = health_pb2_grpc.HealthStub(raw.channel)
    for service in ("", SERVICE, "liveness"):
        request = health_pb2.HealthCheckRequest(service=service)
        assert health.Check(request).status == health_pb2.HealthCheckResponse.SERVING
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        health.Check(health_pb2.HealthCheckRequest(service="other"))


def test_reflection_describes_every_service(raw):
    database = ProtoReflectionDescriptorDatabase(raw.channel)
    services = database.get_services()
    assert {SERVICE, "opwire.v1.AdminService", "grpc.health.v1.Health"} < set(services)
    for symbol in [*services, "opwire.v1.Resize", "google.rpc.ErrorInfo"]:
        assert symbol.startswith(database.FindFileContainingSymbol(symbol).package)

"""A client that follows no rules: it sends what it is told to, when it is told to, and once."""

import queue

import grpc

from opwire._wire import framing, messages
from opwire._wire.status import read_trailer
from tests.tenancy.team import token

MIB = 1 << 20


def echo(size, *, keep=False, lease=""):
    """A request that uploads `size` bytes, and returns or keeps them."""
    request = messages.ExecuteRequest(lease=lease)
    declared = request.program.inputs.add(name="x").type
    declared.dtype = messages.DataType.Value("DATA_TYPE_UINT8")
    declared.shape.append(size)
    request.program.results.add(name="x", keep=keep)
    return request


def grow(size):
    """A request that brings one byte, and has it padded to `size`."""
    request = echo(1)
    request.data.append(b"\1")
    node = request.program.nodes.add(inputs={"x": "x"}, outputs=["y"])
    node.pad.pad_width.add(back=size - 1)
    request.program.results[0].name = "y"
    return request


def header(request):
    return messages.ExecuteStreamRequest(header=request).SerializeToString()


def chunk(data):
    return framing.pack(None, [memoryview(data)])


def outcome(call):
    """Waits for a call. Gives the server's reason, or else the status code's name."""
    return read_trailer(call.trailing_metadata())[1].reason or call.code().name


def path(method):
    return method if method.startswith("/") else f"/{framing.SERVICE}/{method}"


class Stream:
    """Any method as a stream, which stays open until `finish`."""

    def __init__(self, method, metadata, timeout):
        self._outbox = queue.SimpleQueue()
        self.call = method(iter(self._outbox.get, None), metadata=metadata, timeout=timeout)
        self.call.add_callback(self.finish)  # It also keeps gRPC from cancelling a dropped call.

    def send(self, *serialized):
        for message in serialized:
            self._outbox.put(message)
        return self

    def finish(self):
        self._outbox.put(None)
        return self

    def go_ahead(self):
        assert messages.ExecuteStreamResponse.FromString(next(self.call)).HasField("go_ahead")
        return self

    def outcome(self):
        """Reads to the end, into `replies`."""
        self.replies = []
        try:
            self.replies.extend(self.call)
        except grpc.RpcError as failure:
            return outcome(failure)
        return "OK"


class Wire:
    def __init__(self, server, tenant=None):
        self.metadata = [("authorization", f"Bearer {token(tenant)}")] if tenant else []
        options = {
            "grpc.enable_http_proxy": 0,
            "grpc.use_local_subchannel_pool": 1,
            "grpc.http2.bdp_probe": 0,  # So that a reply that is not read soon blocks the server.
        }
        self.channel = grpc.insecure_channel(server.address, list(options.items()))

    def stream(self, method="ExecuteStream", timeout=None):
        return Stream(self.channel.stream_stream(path(method)), self.metadata, timeout)

    def start(self, request):
        """Sends a stream's header."""
        return self.stream().send(header(request))

    def future(self, method, request, timeout=None):
        serialized = request if isinstance(request, bytes) else request.SerializeToString()
        unary = self.channel.unary_unary(path(method))
        return unary.future(serialized, metadata=self.metadata, timeout=timeout)

    def lease(self):
        reply = self.future("AcquireLease", b"").result()
        return messages.AcquireLeaseResponse.FromString(reply).lease

    def close(self):
        self.channel.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

"""Speaks the protocol with plain gRPC and protobuf, as a client in another language would."""

import contextlib
import queue

import grpc
import pytest

from opwire._wire import messages
from opwire._wire.framing import SERVICE
from opwire._wire.status import read_trailer

FLOAT32 = messages.DataType.DATA_TYPE_FLOAT32


def pad_request(shape=(2, 2), dtype=FLOAT32, keep=False, **fields):
    """Pads `x` by one element at the front of its first axis."""
    widths = [messages.PadWidth(front=int(axis == 0)) for axis in range(len(shape))]
    program = messages.Program(
        inputs=[messages.Input(name="x", type=messages.TensorType(dtype=dtype, shape=shape))],
        nodes=[messages.Node(inputs={"x": "x"}, outputs=["y"], pad=messages.Pad(pad_width=widths))],
        results=[messages.Result(name="y", keep=keep)],
    )
    return messages.ExecuteRequest(program=program, **fields)


def _serialize(message):
    return message if isinstance(message, bytes) else message.SerializeToString()


class RawClient:
    def __init__(self, channel):
        self.channel = channel

    def call(self, method, request=b""):
        reply = getattr(messages, f"{method}Response")
        return self.channel.unary_unary(f"/{SERVICE}/{method}", _serialize, reply.FromString)(
            request, timeout=60
        )

    def stream(self):
        """Returns (send, replies). `send(None)` closes the client's side."""
        outbox = queue.SimpleQueue()
        method = self.channel.stream_stream(
            f"/{SERVICE}/ExecuteStream", _serialize, messages.ExecuteStreamResponse.FromString
        )
        replies = method(iter(outbox.get, None), timeout=60)
        replies.add_done_callback(lambda _: outbox.put(None))
        return outbox.put, replies


@contextlib.contextmanager
def raw_client(address):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield RawClient(channel)


@contextlib.contextmanager
def refused(code, reason, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    error = caught.value
    assert (error.code().name, read_trailer(error.trailing_metadata())[1].reason) == (code, reason)
    assert text in error.details()

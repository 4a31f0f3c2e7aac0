import dataclasses

import grpc
import pytest

from opwire._wire import framing, messages


@dataclasses.dataclass
class Call:
    """What one program took across the wire."""

    operators: list[str]
    results: int
    uploaded: int
    downloaded: int


class Wiretap(grpc.UnaryUnaryClientInterceptor):
    def __init__(self):
        self.calls = []

    def intercept_unary_unary(self, proceed, details, message):
        reply = proceed(details, message)
        if details.method.endswith("/Execute") and reply.exception() is None:
            request, sent = framing.unpack(messages.ExecuteRequest, message)
            _, received = framing.unpack(messages.ExecuteResponse, reply.result())
            operators = [node.WhichOneof("operator") for node in request.program.nodes]
            sizes = sum(map(len, sent)), sum(map(len, received))
            self.calls.append(Call(operators, len(request.program.results), *sizes))
        return reply


@pytest.fixture
def calls(monkeypatch):
    """The small programs that clients have run, in order."""
    wiretap, connect = Wiretap(), grpc.insecure_channel
    monkeypatch.setattr(
        grpc,
        "insecure_channel",
        lambda *arguments: grpc.intercept_channel(connect(*arguments), wiretap),
    )
    return wiretap.calls


@pytest.fixture
def stored(calls, client):
    """A function that gives the bytes which `client` keeps on the server."""
    before = client.info().memory_used
    return lambda: client.info().memory_used - before


@pytest.fixture(autouse=True)
def seeded():
    pytest.importorskip("torch").manual_seed(0)

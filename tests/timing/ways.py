"""One job with a slow node, and each way in which a call can travel."""

import contextlib
from typing import NamedTuple

import numpy as np

import opwire
from tests.plugins import acme
from tests.support.servers import running
from tests.support.sockets import socket_path

SLOW_SECONDS = 0.1


class Way(NamedTuple):
    method: str  # As the log names it.
    length: int  # Of an input that makes the client choose this way.
    local: bool = False

    def address(self, server):
        return server.local_address if self.local else server.address

    @property
    def x(self):
        return np.ones(self.length, np.float32)


WAYS = {
    "held stream": Way("ExecuteMany", 100),
    "unary": Way("Execute", 100),
    "streamed": Way("ExecuteStream", 1 << 20),
    "shared memory": Way("ExecuteMany", 1 << 20, local=True),
}


@contextlib.contextmanager
def serving_every_way(**settings):
    ports = {"inference_listen": "127.0.0.1:0", "plugins": acme.__name__}
    with socket_path() as path, running(local_socket=path, **ports, **settings) as server:
        server.local_address = f"unix:{path}"
        yield server


def three_nodes(client, x, *, fails=False):
    """The second is slow. With `fails`, the third raises, and a fourth never begins."""
    graph = client.graph()
    value = graph.call("acme.slow", graph.flip(x), seconds=SLOW_SECONDS)
    if fails:
        value = graph.call("acme.faulty", value, how="raise")
    return graph.run(graph.concat([value, value]))


def learn_result_sizes(server, x):
    """A process streams a plug-in's first call, whatever its size, and remembers what came back."""
    acme.let_go.set()
    with opwire.Client(server.address) as client:
        three_nodes(client, x)
        with contextlib.suppress(opwire.Internal):
            three_nodes(client, x, fails=True)
    acme.let_go.clear()
    acme.started.clear()

import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import opwire
from tests.client.scripts import run_script
from tests.support.servers import running


def works(client, number=1):
    return client.pad([number], [(1, 0)]).tolist() == [0, number]


def test_the_address_comes_from_the_environment(cpu_server, monkeypatch):
    monkeypatch.setenv("OPWIRE_ADDRESS", cpu_server.address)
    assert works(opwire.Client())


def test_a_proxy_is_not_used_for_loopback(cpu_server, monkeypatch):
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{dead_proxy.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "example.test")
        assert works(opwire.Client(cpu_server.address))


def test_a_client_finds_a_restarted_server_at_once():
    with running() as server:
        gpu = opwire.Client(server.address)
        stale = gpu.put([1])
    with pytest.raises(opwire.Unavailable, match=f"{server.address}.*opwire-server") as caught:
        works(gpu)
    assert isinstance(caught.value.__cause__, grpc.RpcError)
    with running(listen=server.address), gpu:
        assert works(gpu)
        with pytest.raises(opwire.NotFound, match="may have restarted"):
            stale.numpy()
        assert gpu.put([2]).numpy().tolist() == [2]


def test_a_timeout_bounds_a_server_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        gpu = opwire.Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.2)
        with pytest.raises(opwire.DeadlineExceeded, match="timeout"):
            works(gpu)


def test_another_kind_of_grpc_server_is_recognised():
    other = grpc.server(ThreadPoolExecutor(1))
    port = other.add_insecure_port("127.0.0.1:0")
    other.start()
    with pytest.raises(opwire.Unimplemented, match="not an opwire server"):
        opwire.Client(f"127.0.0.1:{port}").info()
    other.stop(None)


def test_threads_share_a_client(client):
    def work(number):
        x = np.full(1 << (20 if number % 8 == 0 else 4), number, np.float32)
        with client.put(x) as stored:
            return works(client, number) and np.array_equal(client.pad(stored, [(0, 0)]), x)

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(100)))


def test_with_options_leaves_the_original_alone(client):
    pinned = client.with_options(algorithm={"pad": "absent"})
    assert works(client)
    with pytest.raises(opwire.InvalidArgument):
        works(pinned.with_options(timeout=5))
    assert works(pinned.with_options(algorithm=None))


def test_a_closed_client_says_so(client):
    client.close()
    client.close()
    with pytest.raises(opwire.Error, match="closed"):
        works(client)


def test_errors_survive_pickling(client):
    with pytest.raises(opwire.InvalidArgument) as caught:
        client.pad([1], [(-1, 0)])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.reason, str(copy)) == ("BAD_ARGUMENT", str(caught.value))
    assert copy.call_id in str(copy)


FORKING = """
import os, sys, opwire
gpu = opwire.Client(timeout=60)
stored = gpu.put([1, 2])
for _ in range(5):
    children = []
    for number in range(2):
        if not (child := os.fork()):
            assert gpu.pad(stored, [(1, 0)], value=number).tolist() == [number, 1, 2]
            own = gpu.put([3])
            if number:
                stored.free()
                gpu.close()
            sys.exit(0)
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]
    assert stored.numpy().tolist() == [1, 2]
    assert gpu.info().stored_tensors == 1
"""


def test_forked_children_call_and_leave_the_parents_tensors_alone():
    with running() as server:
        run_script(FORKING, OPWIRE_ADDRESS=server.address)


FORKING_BESIDE_A_CALL = """
import os, threading, numpy as np, opwire
gpu, x = opwire.Client(timeout=60), np.arange(1 << 21)
started, done = threading.Event(), []
watched = gpu.with_options(progress=lambda *counts: (done.append(counts), started.set()))
thread = threading.Thread(target=watched.pad, args=(x, [(0, 0)]))
thread.start()
started.wait()
if not (child := os.fork()):
    os._exit(done[-1][0] != 2 * x.nbytes or not np.array_equal(gpu.pad(x, [(0, 0)]), x))
assert os.waitpid(child, 0)[1] == 0
"""

CLOSING_LATE = """
import opwire
class Model:
    def __init__(self):
        self.gpu = opwire.Client()
        self.weight = self.gpu.put([1])
    def __del__(self):
        self.weight.free()
        self.gpu.close()
model = Model()
"""


@pytest.mark.parametrize("script", [FORKING_BESIDE_A_CALL, CLOSING_LATE], ids=["fork", "exit"])
def test_forks_wait_for_calls_and_exits_do_not_hang(script):
    with running() as server:
        run_script(script, OPWIRE_ADDRESS=server.address)
        assert server.pipeline.ledger.remote_bytes == 0


def test_the_client_imports_nothing_heavy_and_registers_nothing():
    run_script("""
import sys, opwire
from google.protobuf import descriptor_pool
assert not {"ml_dtypes", "numba", "torch", "opwire_server", "opwire_kernels"} & set(sys.modules)
for name in ("google.rpc.Status", "grpc.health.v1.HealthCheckRequest", "opwire.v1.Program"):
    try:
        descriptor_pool.Default().FindMessageTypeByName(name)
    except KeyError:
        continue
    sys.exit(name)
""")

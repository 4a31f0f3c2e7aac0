"""Proxies, replicas without --advertise, and addresses that cannot work."""

import gc
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from opwire_server._config.settings import read_settings
from tests.cluster.fleet import X, new_host, pad
from tests.cluster.network import Proxy
from tests.support.servers import running, wait_until

LARGE = np.arange(2 << 20, dtype=np.float32)


@pytest.fixture(scope="module")
def hidden_server():
    """Like a pod behind a port forward, it advertises an address that leads nowhere from here."""
    with running(advertise=f"{new_host()}:50051") as server:
        yield server


@pytest.fixture
def proxy(hidden_server):
    with Proxy(hidden_server.address) as started:
        yield started


def test_a_plain_address_is_used_as_given(connect, proxy):
    client = connect(proxy.address)
    pad(client, client.put(X))
    np.testing.assert_array_equal(client.pad(client.put(LARGE), [(0, 0)]), LARGE)


def test_a_put_whose_connection_is_cut_stores_one_tensor(connect, proxy):
    client = connect(proxy.address)
    earlier = client.put(X)
    proxy.cut_after = LARGE.nbytes // 2
    tensor = client.put(LARGE)
    assert proxy.cut_after is None
    wait_until(lambda: client.info().memory_used == earlier.nbytes + tensor.nbytes)
    pad(client, earlier)


def test_a_replaced_channel_is_closed(connect, proxy):
    client = connect(f"ipv4:{proxy.address}")
    for _ in range(3):
        proxy.cut_after = LARGE.nbytes // 2
        np.testing.assert_array_equal(client.pad(LARGE, [(0, 0)]), LARGE)
    wait_until(lambda: gc.collect() >= 0 and len(proxy.connections) == 1)


def test_one_replica_needs_no_advertised_address(connect, cpu_server):
    client = connect(f"dns:///{cpu_server.address}")
    pad(client, client.put(X))


def test_several_replicas_without_one_name_the_flag(connect, cpu_server):
    def use_a_tensor():
        tensor = client.put(X)
        for _ in range(1000):
            pad(client, tensor)

    with running() as second:
        client = connect(f"ipv4:{cpu_server.address},{second.address}")
        pad(client)
        with pytest.raises(opwire.NotFound, match="needs --advertise on each"):
            use_a_tensor()


def test_a_timeout_holds_while_another_call_waits_for_a_lease():
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as thread:
        client = opwire.Client(f"127.0.0.1:{silent.getsockname()[1]}")
        with client:
            patient = thread.submit(client.put, X)
            with silent.accept()[0], pytest.raises(opwire.DeadlineExceeded, match="a lease"):
                client.with_options(timeout=0.01).put(X)
        assert isinstance(patient.exception(), opwire.Error)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("ipv4:localhost:50051", "ipv4: takes IPv4 addresses"),
        ("ipv4:127.0.0.1:1,[::1]:1", "ipv4: takes IPv4 addresses"),
        ("ipv6:127.0.0.1:1", "ipv6: takes IPv6 addresses"),
        ("dns:///a.test:1,b.test:1", "dns: takes one name"),
        ("127.0.0.1:1,127.0.0.1:2", "ipv4:ip:port,ip:port"),
        ("dns://opwire.test:50051", "dns:///name:port"),
    ],
)
def test_a_target_that_cannot_work_is_refused(address, words):
    with pytest.raises(opwire.InvalidArgument, match=words):
        opwire.Client(address)


@pytest.mark.parametrize("address", [":50051", "0.0.0.0:50051", "[::]:50051", "127.0.0.1:0"])
def test_an_address_that_nobody_can_reach_is_not_advertised(address):
    with pytest.raises(ValueError, match="the host and port at which clients reach"):
        read_settings(advertise=address)

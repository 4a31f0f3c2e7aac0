"""Clients that fork, die, and come and go, against a server in a process of its own."""

import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import opwire
from tests.client.scripts import run_script
from tests.local.regions import echo_through, mapped_regions, noise
from tests.support.servers import ServerProcess, child_environment, wait_until
from tests.support.sockets import socket_path
from tests.tenancy.scraping import Scrape

_FORKING = """
import multiprocessing, os, sys, numpy as np, opwire
gpu = opwire.Client(sys.argv[1], timeout=60)

def echo(value):
    return gpu.pad(np.full(1 << 20, value, np.uint8), [(0, 0)])

def mapped():
    return open("/proc/self/maps").read().count("memfd:opwire-region")

def work(value):
    assert mapped() == 0
    held[:] = value
    assert all((echo(value) == value).all() for _ in range(20))
    assert mapped() == 1 and (held == value).all()
    gpu.close()

held = echo(1)
workers = [multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in (2, 3)]
for worker in workers:
    worker.start()
while any(worker.is_alive() for worker in workers):
    assert (echo(9) == 9).all()
assert [worker.exitcode for worker in workers] == [0, 0]
assert mapped() == 1 and (held == 1).all() and (echo(4) == 4).all()
"""
_CALLING_UNTIL_KILLED = """
import os, sys, numpy as np, opwire
gpu, x = opwire.Client(sys.argv[1]), np.ones(8 << 20, np.uint8)
gpu.pad(x, [(0, 0)])
if os.fork() == 0:  # A worker that outlives its parent.
    sys.stdin.read()
    os._exit(0)
print(flush=True)
while True:
    gpu.pad(x, [(0, 0)])
"""


@pytest.fixture(scope="module")
def server():
    with (
        socket_path() as path,
        ServerProcess("--local-socket", path, "--metrics-listen=0", quick=True) as started,
    ):
        started.address = f"unix:{started.ready['local_socket']}"
        yield started


def wait_until_no_region_is_left(server):
    wait_until(lambda: not mapped_regions(server.process.pid))
    wait_until(lambda: not Scrape(server.ready["metrics_listen"]).total("opwire_shared_bytes"))


def test_forked_workers_share_neither_regions_nor_results(server):
    run_script(_FORKING, server.address)
    wait_until_no_region_is_left(server)


def test_a_killed_client_leaves_nothing_though_its_child_lives(server):
    command = [sys.executable, "-c", _CALLING_UNTIL_KILLED, server.address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=child_environment(), **pipes) as client:
        try:
            client.stdout.readline()
            assert mapped_regions(server.process.pid) == 1
        finally:
            client.send_signal(signal.SIGKILL)
        wait_until_no_region_is_left(server)
    with opwire.Client(server.address) as other:
        np.testing.assert_array_equal(echo_through(other, noise(1 << 20)), noise(1 << 20))


@pytest.mark.parametrize("clients", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_clients_that_come_and_go_leave_no_region_or_descriptor(server, clients):
    array = noise(128 << 10)
    processes = psutil.Process(), psutil.Process(server.process.pid)

    def visit(*, closes):
        client = opwire.Client(server.address)
        np.testing.assert_array_equal(echo_through(client, array), array)
        assert mapped_regions(server.process.pid)
        if closes:
            client.close()

    visit(closes=True)
    wait_until_no_region_is_left(server)
    before, mapped = [process.num_fds() for process in processes], mapped_regions()
    for number in range(clients):
        visit(closes=number % 2)
    wait_until_no_region_is_left(server)
    assert mapped_regions() <= mapped
    wait_until(lambda: all(p.num_fds() <= n for p, n in zip(processes, before, strict=True)))

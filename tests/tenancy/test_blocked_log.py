"""A server whose standard error nobody reads."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import types

import pytest

from tests.support.servers import child_environment, wait_until
from tests.tenancy.scraping import Scrape
from tests.tenancy.wire import Wire, outcome

DROPPED = "opwire_dropped_log_lines_total"
# Its backlog is small, and each AcquireLease writes past `logging`, as gRPC's core does.
SERVER = """
import contextlib, os, runpy
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._telemetry import stderr

def write_directly(pipeline):
    with contextlib.suppress(OSError):
        os.write(2, b"from a library\\n")

stderr._BACKLOG_BYTES = 10_000
Pipeline.check_open = write_directly
runpy.run_module("tests.support.quick_server")
"""


def socket_pair():
    """What systemd gives a service."""
    return [end.detach() for end in socket.socketpair()]


@contextlib.contextmanager
def launched(stderr, *flags):
    command = [sys.executable, "-c", SERVER, "--device=cpu", *flags]
    with subprocess.Popen(command, env=child_environment(), stderr=stderr) as process:
        os.close(stderr)
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def unread_server(make_ends):
    reading, writing = make_ends()
    flags = "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"
    with launched(writing, *flags) as process, os.fdopen(reading) as log:
        ready = next(line for line in map(json.loads, log) if line["message"] == "ready")
        server = types.SimpleNamespace(process=process, log=log, address=ready["listen"], calls=0)
        server.dropped = lambda: Scrape(ready["metrics_listen"]).total(DROPPED)
        with Wire(server) as server.wire:
            yield server


def call_until_lines_are_dropped(server):
    while not server.dropped():
        assert server.calls < 20_000
        for _ in range(100):
            assert outcome(server.wire.future("GetInfo", b"", timeout=30)) == "OK"
        server.calls += 100


@pytest.mark.slow
@pytest.mark.parametrize("make_ends", [os.pipe, socket_pair])
def test_calls_go_on_and_sigterm_works(make_ends):
    with unread_server(make_ends) as server:
        call_until_lines_are_dropped(server)
        for _ in range(300):  # More than the room that whole lines have left in the pipe.
            assert outcome(server.wire.future("AcquireLease", b"", timeout=30)) == "OK"
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_every_line_is_written_whole_or_counted():
    with unread_server(os.pipe) as server:
        call_until_lines_are_dropped(server)
        written = reported = 0
        while written + reported < server.calls:
            line = json.loads(server.log.readline())
            written += line["message"] == "call"
            reported += line.get("dropped_lines", 0)
        assert (written + reported, reported) == (server.calls, server.dropped())


def test_lines_for_a_reader_that_has_gone_are_counted():
    with unread_server(os.pipe) as server:
        server.log.close()
        assert outcome(server.wire.future("GetInfo", b"", timeout=30)) == "OK"
        wait_until(lambda: server.dropped() == 1)


@pytest.mark.slow
def test_a_failed_start_exits_though_the_pipe_is_full():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, bytes(4096))
    os.set_blocking(writing, True)
    with (
        os.fdopen(reading),
        socket.create_server(("127.0.0.1", 0)) as taken,
        launched(writing, f"--listen={taken.getsockname()[1]}") as process,
    ):
        assert process.wait(90) == 1

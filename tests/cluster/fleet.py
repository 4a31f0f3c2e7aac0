"""Replicas as a cluster has them: a process each, with an address of its own and the same port."""

import asyncio
import contextlib
import inspect
import itertools
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import opwire
from tests.support.servers import ServerProcess, wait_until

X = np.arange(6, dtype=np.float32).reshape(2, 3)
PAD_WIDTH = [(0, 0), (1, 0)]
PADDED = np.pad(X, PAD_WIDTH)

_numbers = itertools.count(2)
_widths = itertools.count(2)


def new_host():
    """A loopback address that no other test uses, in this process or another."""
    return f"127.{1 + (os.getpid() >> 8) % 254}.{os.getpid() % 256}.{next(_numbers)}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def pad(client, x=X):
    np.testing.assert_array_equal(client.pad(x, PAD_WIDTH), PADDED)


class Awaited:
    """An AsyncClient that runs each call to its end, so that one test serves both clients."""

    def __init__(self, *arguments, **options):
        self._client = opwire.AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return asyncio.run(result) if inspect.iscoroutine(result) else result

        return call


class Replica:
    def __init__(self, port, flags, command):
        self.host = new_host()
        self.address = f"{self.host}:{port}"
        self._flags = ["--listen", self.address, "--advertise", self.address, *flags]
        self._command = command
        self.launch()

    def launch(self):
        self.server = ServerProcess(*self._flags, quick=True, command=self._command)

    def kill(self):
        self.server.process.kill()
        self.server.process.wait()

    def restart(self):
        """As a rolling update does it, unless it is dead already."""
        self.server.process.terminate()
        self.server.process.wait()
        self.server.close()
        self.launch()
        self.server.wait_until_ready()

    @property
    def calls(self):
        """How many times this process has padded."""
        return self.server.log.count('"operator": "pad", "code": "OK"')


class Fleet(contextlib.AbstractContextManager):
    def __init__(self, size, *flags, command=None):
        self.port = free_port()
        self.replicas = [Replica(self.port, flags, command) for _ in range(size)]
        self.target = "ipv4:" + ",".join(replica.address for replica in self.replicas)

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            for replica in self.replicas:
                replica.server.wait_until_ready()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        for replica in self.replicas:
            replica.server.close()

    def revive(self):
        for replica in self.replicas:
            if replica.server.process.poll() is not None:
                replica.restart()

    def holder(self, tensor):
        return next(each for each in self.replicas if each.address == tensor._lease.replica)

    def spread(self, client, times, x=X):
        """How many of that many calls each replica got.

        Their result has a size of its own, since an earlier call's line may not be written yet.
        """
        pad_width = [(0, 0), (0, next(_widths))]
        expected = np.pad(X, pad_width)
        for _ in range(times):
            np.testing.assert_array_equal(client.pad(x, pad_width), expected)

        def counts():
            logs = (replica.server.records for replica in self.replicas)
            return [sum(line.get("sent_bytes") == expected.nbytes for line in log) for log in logs]

        wait_until(lambda: sum(counts()) == times)
        return counts()


def wait_for_calls(replicas, call=lambda: None):
    """Repeats `call` until each of the replicas has padded once more."""
    before = {replica: replica.calls for replica in replicas}
    wait_until(lambda: call() or all(each.calls > before[each] for each in replicas), seconds=120)


@contextlib.contextmanager
def load(calls, pause=0.02):
    """Repeats each call on a thread of its own. Leaving raises the first failure."""
    stop = threading.Event()

    def repeat(call):
        while not stop.wait(pause):
            call()

    with ThreadPoolExecutor(len(calls)) as threads:
        workers = [threads.submit(repeat, call) for call in calls]
        try:
            yield
        finally:
            stop.set()
            for worker in workers:
                worker.result()

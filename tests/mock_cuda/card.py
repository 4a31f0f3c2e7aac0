"""The state behind the mock's entry points, and what a test can set and see of it."""

import collections
import contextlib
import itertools
import math
import threading

from tests.mock_cuda.entry_points import StatusError
from tests.mock_cuda.memory import Memory
from tests.mock_cuda.streams import Streams
from tests.sass import SassError

GPU = 1  # Not the device that a new thread starts on.
ILLEGAL_ADDRESS = 700
_SECONDS_OF_A_COPY = 1e-6


class Card:
    def __init__(self, memory=80 << 30):
        self.memory = Memory(memory)
        self.streams = Streams()
        self.capability = (9, 0)
        self.computes = True  # Without it only copies to and from the host are done.
        self.kernel_seconds = lambda symbol, blocks: 1e-5  # By the device's own clock.
        self.bytes_per_second = math.inf  # Read and written, by fills and copies on the device.
        self.allows_pageable = False  # Copies with memory that is not pinned, as in `array.get()`.
        self.refusals = {}  # The name of an entry point -> the status that it returns instead.
        self.running = threading.Event()  # Cleared, the device stands still, and waits block.
        self.running.set()

        self.counts = collections.Counter()  # Of waits, launches, allocations and so on.
        self.launches = []  # (symbol, blocks), in the order of queueing.
        self.handles = {}  # Whatever must be released by hand -> what it stands for.
        self.fault = None  # What broke the context.
        self.mistakes = []  # Calls that the real libraries might get wrong without a word.

        self.thread = threading.local()
        self._lock = threading.RLock()
        self._numbers = itertools.count(0x1000, 16)

    @contextlib.contextmanager
    def call(self, name, broken=ILLEGAL_ADDRESS):
        """Brackets an entry point that needs the context."""
        assert getattr(self.thread, "device", 0) == GPU, f"{name} on a thread of another device"
        with self._lock:
            if self.fault or name in self.refusals:
                raise StatusError(broken if self.fault else self.refusals[name])
            self.counts[name] += 1
            yield

    def new_handle(self, meaning):
        handle = next(self._numbers)
        self.handles[handle] = meaning
        return handle

    def enqueue(self, stream, work, seconds=_SECONDS_OF_A_COPY, *, moved=0, is_computation=True):
        def run():
            try:
                if not self.fault and (self.computes or not is_computation):
                    work()
            except SassError as error:
                self.fault = str(error)
            return seconds + moved / self.bytes_per_second

        self.streams.enqueue(stream, run)

    def wait(self, recordings):
        """Blocks the host. Call it outside `call`, so that other threads can go on queueing."""
        with self._lock:
            self.counts["waits"] += 1
        if any(recording.time is None for recording in recordings):
            self.running.wait()
        with self._lock:
            for recording in recordings:
                self.streams.run_until(recording)
        if self.fault:
            raise StatusError(ILLEGAL_ADDRESS)

"""Held streams by hand, as docs/protocol.md describes them, and ways to watch a server's."""

import itertools
import threading
import time

import grpc

from opwire._wire import messages
from tests.tenancy.wire import outcome

SLOW = 777  # The length of a result that `SlowCalls` holds back.


class RawStream:
    """Raises grpc.RpcError if the server does not welcome it."""

    def __init__(self, wire, timeout=60):
        self.rpc = wire.stream("ExecuteMany", timeout)
        self.closing = False
        self.replies = {}  # Those that were read and not yet asked for, by number.
        self._numbers = itertools.count(1)
        self.welcome = self.read().welcome

    def send(self, *requests, **fields):
        """Sends them in one message, and returns their numbers. A request may be any bytes."""
        numbers = [next(self._numbers) for _ in requests]
        self.rpc.send(b"".join(map(batch_of_one, numbers, requests, itertools.repeat(fields))))
        return numbers

    def cancel(self, number):
        self.rpc.send(batch_of_one(number, None, {"cancel": True}))

    def read(self):
        message = messages.ExecuteManyResponse.FromString(next(self.rpc.call))
        self.closing |= message.closing
        for reply in message.replies:
            assert reply.number not in self.replies, "a call got two replies"
            self.replies[reply.number] = reply
        return message

    def reply(self, number):
        while number not in self.replies:
            self.read()
        return self.replies.pop(number)

    def outcome(self, number):
        """The call's reason or OK. If the stream ends first, how that ended."""
        try:
            return self.reply(number).failure.reason or "OK"
        except grpc.RpcError as failure:
            return outcome(failure)
        except StopIteration:
            return "no reply"

    def call(self, request, **fields):
        return self.outcome(*self.send(request, **fields))


def batch_of_one(number, request, fields):
    """Serialized batches that are joined read as one."""
    entry = messages.NumberedRequest(number=number, **fields).SerializeToString()
    if request is not None:
        entry += _field(2, request if isinstance(request, bytes) else request.SerializeToString())
    return _field(1, entry)


def _field(number, content):
    length, digits = len(content), bytearray()
    while length > 127:
        digits.append(length & 127 | 128)
        length >>= 7
    return bytes([number << 3 | 2, *digits, length]) + content


class SlowCalls:
    """Operators whose result has the length SLOW run until `finish` is set, in slices."""

    def __init__(self, server):
        self.finish = threading.Event()
        self.running = 0
        self._queue = server.pipeline.engine.queue
        server.pipeline.engine.queue = self._run

    def _run(self, plan, inputs, checkpoint, *others):
        if plan.problem.outputs[0].size == SLOW:
            self.running += 1
            try:
                while not self.finish.is_set():
                    time.sleep(0.001)
                    checkpoint()
            finally:
                self.running -= 1
        return self._queue(plan, inputs, checkpoint, *others)

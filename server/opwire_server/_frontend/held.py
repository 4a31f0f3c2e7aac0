"""ExecuteMany, the held stream: one RPC that carries many calls, each served as Execute would."""

import asyncio
import collections
import secrets
import time
from collections.abc import Awaitable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from opwire._wire import batches, messages
from opwire._wire.framing import MAX_MESSAGE_BYTES, MAX_TRACE_HEADER_LENGTH, Parts
from opwire._wire.status import Reason
from opwire_server._auth.access import Access, Caller
from opwire_server._errors import CallError, malformed
from opwire_server._frontend.gate import when_rpc_ends
from opwire_server._frontend.rpc import Body, Rpcs, describe_failure
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._planning.requests import unknown_feature
from opwire_server._telemetry.reports import report_of

METHOD = "ExecuteMany"
# A stream is closed at this age, busy or idle. Its client then finds new replicas and shows its
# certificate again, and no proxy's limit on idle time is reached.
AGE_SECONDS = 10.0
# A quarter of the RPCs that the gate and the port allow, so that other methods always find room.
MAX_STREAMS_PER_TENANT, MAX_STREAMS = 128, 1024

_ENTRIES_IN_A_ROW = 32  # After this many entries from one tenant, the event loop serves the others.
# With this many, the server stops reading a stream until its client reads.
_MAX_UNSENT_REPLIES = 256
_TICK_SECONDS = 0.5
_LONGEST_TIMEOUT_SECONDS = 1e8
_KNOWN_TAGS = {batches.NUMBER, batches.BODY, batches.TIMEOUT, batches.CANCEL}
_KNOWN_TAGS |= {batches.REPORT, batches.TRACEPARENT, batches.TRACESTATE}


class HeldStreams:
    """All the held streams of one server. `execute` is the body of Execute."""

    def __init__(self, pipeline: Pipeline, access: Access, rpcs: Rpcs, execute: Body) -> None:
        self.pipeline = pipeline
        self.rpcs = rpcs
        self.execute = execute
        self._access = access
        self._streams: set[_Stream] = set()
        self._counts: collections.Counter[str] = collections.Counter()  # Streams, by tenant.
        # For each tenant, the entries read since its streams last yielded to the event loop.
        self._entries: dict[str, int] = {}
        # An eighth of the tenant's calls is left for its large ones and its other clients.
        calls = pipeline.limits.calls_per_tenant
        welcome = messages.Welcome(replica=secrets.token_hex(8), max_calls=calls - calls // 8)
        self.welcome = messages.ExecuteManyResponse(welcome=welcome).SerializeToString()

    async def serve(self, unused_iterator: Any, context: Any) -> None:
        caller = Caller(self._access, context)
        try:
            tenant = caller.identify().name
            if self._counts[tenant] >= MAX_STREAMS_PER_TENANT or len(self._streams) >= MAX_STREAMS:
                # Not logged as an error, since the client loses nothing: it uses Execute.
                await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many held streams")
            if self.pipeline.refusing:
                await context.abort(grpc.StatusCode.UNAVAILABLE, "the server is stopping")
            stream = _Stream(self, context, tenant, caller)
            self._streams.add(stream)
            self._counts[tenant] += 1
            when_rpc_ends(lambda: self._forget(stream))
            await stream.run()
        except CallError as refusal:
            await self.rpcs.refuse(refusal, context)

    def close_all(self) -> None:
        """Asks the clients to send no more calls on the streams that are open now."""
        for stream in self._streams:
            stream.close(patience=_TICK_SECONDS)

    def may_read_entry(self, tenant: str) -> bool:
        """Counts an entry. False means that the tenant's streams must first yield to the loop."""
        count = self._entries[tenant] = self._entries.get(tenant, 0) + 1
        if count == _ENTRIES_IN_A_ROW + 1:
            asyncio.get_running_loop().call_soon(self._entries.pop, tenant, None)
        return count <= _ENTRIES_IN_A_ROW

    def _forget(self, stream: "_Stream") -> None:
        stream.release_replies()
        self._streams.remove(stream)
        self._counts[stream.tenant] -= 1
        if not self._counts[stream.tenant]:
            del self._counts[stream.tenant]
            self._entries.pop(stream.tenant, None)


class _Stream:
    """One stream. It has a task that reads, and a task for each call.

    A call's task writes the replies that are ready, unless another task is writing already.
    """

    def __init__(self, streams: HeldStreams, context: Any, tenant: str, caller: Caller) -> None:
        self.tenant = tenant
        self._streams = streams
        self._context = context
        self._caller = caller
        self._loop = asyncio.get_running_loop()
        self._stall_limit = streams.pipeline.settings.stall_limit
        self._calls: dict[int, asyncio.Task[None]] = {}  # Those with no reply yet, by number.
        # (call, size, parts) for each reply.
        self._unsent: collections.deque[tuple[Call, int, Parts]] = collections.deque()
        self._being_sent: list[Call] = []
        self._notice = b""  # Goes out ahead of the next replies.
        self._writer: asyncio.Task[None] | None = None
        self._writing_since: float | None = None
        self._room = asyncio.Event()  # Set when `_unsent` has room again.
        self._opened = self._loop.time()
        # No call is served after this time. It is set when the client is asked to leave.
        self._last_call_time: float | None = None
        self._reading = True
        self._ended: asyncio.Future[Exception | None] = self._loop.create_future()

    async def run(self) -> None:
        """Returns once no more calls can come, and every call has its reply."""
        self._announce(self._streams.welcome)
        reader = self._loop.create_task(self._read())
        try:
            tick = min(_TICK_SECONDS, self._stall_limit / 2)
            while not (await asyncio.wait([self._ended], timeout=tick))[0]:
                self._check_clock()
            if (failure := self._ended.result()) is not None:
                raise failure
        except (grpc.aio.InternalError, asyncio.InvalidStateError) as error:
            raise asyncio.CancelledError from error  # The client has gone.
        finally:
            self._end(None)
            for task in filter(None, (reader, self._writer)):
                self._loop.call_soon(task.cancel)
            for number in self._calls:
                self._cancel(number)
            while self._unsent:
                self._unsent.pop()[0].release_messages()

    def close(self, patience: float) -> None:
        """Asks the client to leave. Calls that arrive within `patience` seconds are served."""
        last_call_time = self._loop.time() + patience
        if self._last_call_time is None:
            self._announce(batches.CLOSING_MESSAGE)
        self._last_call_time = min(last_call_time, self._last_call_time or last_call_time)

    def release_replies(self) -> None:
        for call in self._being_sent:
            call.release_messages()
        self._being_sent.clear()

    @property
    def _overdue(self) -> bool:
        return self._last_call_time is not None and self._loop.time() > self._last_call_time

    def _check_clock(self) -> None:
        now = self._loop.time()
        if self._writing_since is not None and now - self._writing_since > self._stall_limit:
            raise CallError(
                Reason.STALLED,
                f"the client read no replies in {self._stall_limit:g} s (--stall-limit)",
            )
        if now - self._opened > AGE_SECONDS:
            self.close(patience=self._stall_limit)
        self._end_if_over()

    def _end_if_over(self) -> None:
        if not (self._calls or self._writer) and (not self._reading or self._overdue):
            self._end(None)

    def _end(self, failure: Exception | None) -> None:
        if failure is not None:
            failure.__traceback__ = failure.__context__ = None  # Their frames hold a message.
        if not self._ended.done():
            self._ended.set_result(failure)

    async def _read(self) -> None:
        try:
            while (message := await self._context.read()) is not grpc.aio.EOF:
                await self._read_batch(message)
                del message  # Free it now, since the next one may be long in coming.
        except DecodeError:
            self._end(malformed("a message is not a serialized ExecuteManyRequest"))
        except (CallError, grpc.aio.BaseError, asyncio.InvalidStateError) as failure:
            self._end(failure)
        finally:
            self._reading = False
            self._end_if_over()

    async def _read_batch(self, message: bytes) -> None:
        for tag, value in batches.fields(memoryview(message)):
            if tag != batches.ENTRY:
                raise unknown_feature("a field of this ExecuteManyRequest")
            while not self._streams.may_read_entry(self.tenant):
                await asyncio.sleep(0)
            while len(self._unsent) >= _MAX_UNSENT_REPLIES:
                self._room.clear()
                await self._room.wait()
            # A view would let a small call that waits keep the whole message in memory.
            own = value if 2 * len(value) > len(message) else memoryview(bytes(value))
            self._read_entry(batches.read_entry(own))

    def _read_entry(self, entry: dict[int, Any]) -> None:
        number = entry.get(batches.NUMBER, 0)
        if entry.get(batches.CANCEL):
            self._cancel(number)
        elif number in self._calls:
            raise malformed(f"two calls in flight have the number {number}")
        else:
            self._calls[number] = self._loop.create_task(self._serve(number, entry))

    def _cancel(self, number: int) -> None:
        """Cancels on the loop's next pass: a task cancelled before it starts would not reply."""
        if task := self._calls.get(number):
            self._loop.call_soon(self._cancel_if_running, number, task)

    def _cancel_if_running(self, number: int, task: asyncio.Task[None]) -> None:
        # Once its call has ended, the task may be writing everyone's replies.
        if self._calls.get(number) is task:
            task.cancel()

    async def _serve(self, number: int, entry: dict[int, Any]) -> None:
        call, timer = Call(METHOD), None
        if batches.REPORT in entry:
            call.wants_report = bool(entry[batches.REPORT])
        if batches.TRACEPARENT in entry:
            call.traceparent = _header(entry[batches.TRACEPARENT])
            call.tracestate = _header(entry.get(batches.TRACESTATE, b""))
        if batches.TIMEOUT in entry and (timeout := batches.read_timeout(entry)):
            # NaN also becomes 0.
            timeout = min(timeout, _LONGEST_TIMEOUT_SECONDS) if timeout > 0 else 0.0
            call.deadline = call.start + timeout
            timer = self._loop.call_later(timeout, self._expire, number, call)
        try:
            rpcs = self._streams.rpcs
            reply = await rpcs.serve(call, self._caller, self._execute, entry, self._context)
        except asyncio.CancelledError:
            why = "was cancelled" if call.code == "CANCELLED" else "ran past its deadline"
            call.reason, call.error, reply = Reason.EXPIRED.name, f"the call {why}", None
        finally:
            task = self._calls.pop(number)
            entry.clear()
            if timer is not None:
                timer.cancel()
        self._queue_reply(number, call, reply)
        del reply
        if self._writer is None and self._unsent:
            self._writer = task
            await self._write()

    def _expire(self, number: int, call: Call) -> None:
        call.deadline = min(call.deadline or 0.0, time.monotonic())  # A timer may be a bit early.
        self._cancel(number)

    def _execute(self, call: Call, entry: dict[int, Any], context: Any) -> Awaitable[Parts]:
        if not entry.keys() <= _KNOWN_TAGS:
            raise unknown_feature("a field of this NumberedRequest")
        if self._last_call_time is not None and self._overdue:
            self._streams.pipeline.check_open()
            raise CallError(Reason.OVERLOADED, "the stream is closing; send the call on another")
        return self._streams.execute(call, entry.get(batches.BODY, b""), context)

    def _queue_reply(self, number: int, call: Call, reply: Parts | None) -> None:
        if self._ended.done():
            call.release_messages()
            return
        tag = batches.BODY
        if reply is None:
            failure = describe_failure(call)
            if call.wants_report:
                failure.report.CopyFrom(report_of(call))
            tag, reply = batches.FAILURE, [failure.SerializeToString()]
            if call.reason == Reason.BAD_CREDENTIALS.name:
                self.close(patience=_TICK_SECONDS)
        elif self._writer is not None:
            # The reply may wait long, so copy it out of the device's buffers.
            reply = [b"".join(reply)]
        size = sum(map(len, reply))
        if call.account is not None:
            call.host.hold(size)
        self._unsent.append((call, size, [batches.start_entry(number, tag, size), *reply]))

    def _announce(self, notice: bytes) -> None:
        self._notice += notice
        if self._writer is None and not self._ended.done():
            self._writer = self._loop.create_task(self._write())

    async def _write(self) -> None:
        try:
            if self._calls:
                await asyncio.sleep(0)  # Let calls that ended with this one add their replies.
            while (self._notice or self._unsent) and not self._ended.done():
                self._writing_since = self._loop.time()
                await self._context.write(self._next_batch())
                self._writing_since = None
                self.release_replies()
        except Exception as failure:
            self._end(failure)
        finally:
            self._writer = None
        if self._last_call_time is not None or not self._reading:
            self._end_if_over()

    def _next_batch(self) -> bytes:
        parts: Parts = [self._notice]
        self._notice, total = b"", len(self._notice)
        if len(self._unsent) >= _MAX_UNSENT_REPLIES:
            self._room.set()
        while self._unsent:
            call, size, entry = self._unsent[0]
            total += size + batches.MAX_ENTRY_OVERHEAD
            if total > MAX_MESSAGE_BYTES and self._being_sent:
                break
            self._unsent.popleft()
            self._being_sent.append(call)
            parts += entry
        return b"".join(parts)


def _header(value: bytes | memoryview) -> str:
    return str(value, "ascii", "replace") if len(value) <= MAX_TRACE_HEADER_LENGTH else ""

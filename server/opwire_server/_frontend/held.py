"""ExecuteMany: one stream that carries many calls, each of which is served as Execute serves it."""

import asyncio
import collections
import secrets
import time
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from opwire._wire import batches, messages
from opwire._wire.framing import MAX_MESSAGE_BYTES
from opwire._wire.status import Reason
from opwire_server._auth.access import Access
from opwire_server._errors import CallError, malformed
from opwire_server._frontend.gate import when_rpc_ends
from opwire_server._frontend.rpc import Body, Rpcs, describe_failure
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._planning.requests import unknown_feature

METHOD = "ExecuteMany"
# A stream is closed at this age, busy or idle. Its client then finds new replicas and shows its
# certificate again, and no proxy's limit on idle time is reached.
AGE_SECONDS = 10.0
# A quarter of the RPCs that the gate and the port allow, so that other methods always find room.
MAX_STREAMS_PER_TENANT, MAX_STREAMS = 128, 1024

_ENTRIES_PER_PASS = 32  # Of one tenant, in one pass of the event loop. Then others have a turn.
_MAX_UNSENT_REPLIES = 256  # With so many, a stream is not read until its client reads.
_TICK_SECONDS = 0.5
_LONGEST_TIMEOUT_SECONDS = 1e8
_KNOWN_TAGS = {batches.NUMBER, batches.BODY, batches.TIMEOUT, batches.CANCEL}


class HeldStreams:
    """All the streams of one server. `execute` is the body of Execute."""

    def __init__(self, pipeline: Pipeline, access: Access, rpcs: Rpcs, execute: Body) -> None:
        self.pipeline = pipeline
        self.rpcs = rpcs
        self.execute = execute
        self._access = access
        self._streams: set[_Stream] = set()
        self._counts: collections.Counter[str] = collections.Counter()  # Streams, by tenant.
        self._entries: dict[str, int] = {}  # Read in this pass of the event loop, by tenant.
        # An eighth of the tenant's calls is left for its large ones and its other clients.
        calls = pipeline.limits.calls_per_tenant
        welcome = messages.Welcome(replica=secrets.token_hex(8), max_calls=calls - calls // 8)
        self.welcome = messages.ExecuteManyResponse(welcome=welcome).SerializeToString()

    async def serve(self, unused_iterator: Any, context: Any) -> None:
        identify = self._access.follow(context)
        try:
            tenant = identify().name
            if self._counts[tenant] >= MAX_STREAMS_PER_TENANT or len(self._streams) >= MAX_STREAMS:
                # Not logged as an error, since the client loses nothing: it uses Execute.
                await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many held streams")
            if self.pipeline.refusing:
                await context.abort(grpc.StatusCode.UNAVAILABLE, "the server is stopping")
            stream = _Stream(self, context, tenant, identify)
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
        """Counts one, unless the tenant has had its part of this pass of the event loop."""
        if not self._entries:
            asyncio.get_running_loop().call_soon(self._entries.clear)
        count = self._entries[tenant] = self._entries.get(tenant, 0) + 1
        return count <= _ENTRIES_PER_PASS

    def _forget(self, stream: "_Stream") -> None:
        stream.release_replies()
        self._streams.remove(stream)
        self._counts -= collections.Counter([stream.tenant])


class _Stream:
    """Has a task that reads, one that writes, and one for each call."""

    def __init__(self, streams: HeldStreams, context: Any, tenant: str, identify: Any) -> None:
        self.tenant = tenant
        self._streams = streams
        self._context = context
        self._identify = identify
        self._loop = asyncio.get_running_loop()
        self._stall_limit = streams.pipeline.settings.stall_limit
        self._calls: dict[int, asyncio.Task[None]] = {}  # Those with no reply yet, by number.
        self._unsent: collections.deque[tuple[Call, bytes, bytes]] = collections.deque()
        self._being_sent: list[Call] = []
        self._notice = streams.welcome  # Goes out ahead of the next replies.
        self._something_to_write, self._room = asyncio.Event(), asyncio.Event()
        self._opened = self._loop.time()
        self._writing_since: float | None = None
        self._last_call_time: float | None = None  # Set once the client has been asked to leave.
        self._reading = True
        self._ended = False

    async def run(self) -> None:
        writer = self._loop.create_task(self._write())
        reader = self._loop.create_task(self._read())
        running = {reader, writer}
        try:
            while writer in running:
                tick = min(_TICK_SECONDS, self._stall_limit / 2)
                done, running = await asyncio.wait(
                    running, timeout=tick, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    task.result()
                self._check_clock()
        except (grpc.aio.InternalError, asyncio.InvalidStateError) as error:
            raise asyncio.CancelledError from error  # The client has gone.
        finally:
            self._ended = True
            for task in (reader, writer):
                task.cancel()
                # Or asyncio would log a failure that nobody awaits.
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
            for number in self._calls:
                self._cancel(number)
            while self._unsent:
                self._unsent.pop()[0].release_messages()

    def close(self, patience: float) -> None:
        """Calls that are on their way are still served, if they come within `patience` seconds."""
        last_call_time = self._loop.time() + patience
        if self._last_call_time is None:
            self._notice += batches.CLOSING_MESSAGE
            self._something_to_write.set()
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
        self._something_to_write.set()  # The writer looks whether the stream is over.

    async def _read(self) -> None:
        while (message := await self._context.read()) is not grpc.aio.EOF:
            try:
                await self._read_batch(message)
            except DecodeError:
                raise malformed("a message is not a serialized ExecuteManyRequest") from None
            del message  # The next one may be long in coming.
        self._reading = False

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
        """A task that is cancelled before its first step never runs, and would give no reply."""
        if task := self._calls.get(number):
            self._loop.call_soon(task.cancel)

    async def _serve(self, number: int, entry: dict[int, Any]) -> None:
        call, timer = Call(METHOD), None
        if (timeout := batches.read_timeout(entry)) is not None:
            timeout = min(timeout, _LONGEST_TIMEOUT_SECONDS) if timeout > 0 else 0.0  # Also NaN.
            call.deadline = call.start + timeout
            timer = self._loop.call_later(timeout, self._expire, number, call)
        try:
            rpcs = self._streams.rpcs
            response = await rpcs.serve(call, self._identify, self._execute, entry, self._context)
        except asyncio.CancelledError:
            why = "was cancelled" if call.code == "CANCELLED" else "ran past its deadline"
            call.reason, call.error = Reason.EXPIRED.name, f"the call {why}"
        finally:
            del self._calls[number]
            if timer is not None:
                timer.cancel()
        if not call.reason:
            self._queue_reply(call, *batches.response(number, response))
            return
        self._queue_reply(call, *batches.failure(number, describe_failure(call)))
        if call.reason == Reason.BAD_CREDENTIALS.name:
            self.close(patience=_TICK_SECONDS)

    def _expire(self, number: int, call: Call) -> None:
        call.deadline = min(call.deadline or 0.0, time.monotonic())  # A timer may be a bit early.
        self._cancel(number)

    async def _execute(self, call: Call, entry: dict[int, Any], context: Any) -> Any:
        if not entry.keys() <= _KNOWN_TAGS:
            raise unknown_feature("a field of this NumberedRequest")
        if self._overdue:
            self._streams.pipeline.check_open()
            raise CallError(Reason.OVERLOADED, "the stream is closing; send the call on another")
        return await self._streams.execute(call, entry.get(batches.BODY, b""), context)

    def _queue_reply(self, call: Call, head: bytes, body: bytes) -> None:
        if self._ended:
            call.release_messages()
            return
        if call.account is not None:
            call.host.hold(len(body))
        self._unsent.append((call, head, body))
        self._something_to_write.set()

    async def _write(self) -> None:
        """Returns when every call has its reply, and no more calls are due."""
        while True:
            while self._notice or self._unsent:
                self._writing_since = self._loop.time()
                await self._context.write(self._next_batch())
                self._writing_since = None
                self.release_replies()
            if not self._calls and (not self._reading or self._overdue):
                return
            self._something_to_write.clear()
            await self._something_to_write.wait()

    def _next_batch(self) -> bytes:
        parts, self._notice = [self._notice], b""
        size = len(parts[0])
        while self._unsent:
            call, head, body = self._unsent[0]
            size += len(head) + len(body)
            if size > MAX_MESSAGE_BYTES and self._being_sent:
                break
            self._unsent.popleft()
            self._being_sent.append(call)
            parts += head, body
        self._room.set()
        return b"".join(parts)

"""The exchange of ExecuteStream: header, go-ahead, chunks in, header, chunks out."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

import grpc

from opwire._wire import framing, messages
from opwire._wire.status import Reason
from opwire_server._errors import CallError, malformed
from opwire_server._frontend.rpc import write_first
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.carriers import Carrier
from opwire_server._pipeline.execution import Execution
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._planning import requests
from opwire_server._telemetry.reports import report_of

_Result = TypeVar("_Result")

_Response = messages.ExecuteStreamResponse
_BUFFERED_BYTES = 2 * framing.CHUNK_BYTES  # One chunk in our code, and one in gRPC's buffer.


async def execute_stream(pipeline: Pipeline, call: Call, context: Any) -> None:
    pipeline.check_load(call)
    stream = _Stream(context, call, pipeline.settings.stall_limit)
    await pipeline.execute(call, await stream.read_header(), stream)


class _Stream(Carrier):
    """Carries tensors in chunks. The client has `stall_limit` seconds to move each 2 MiB."""

    def __init__(self, context: Any, call: Call, stall_limit: float) -> None:
        self._context = context
        self._call = call
        self._stall_limit = stall_limit
        self._seconds_left = stall_limit
        self._moved = 0
        self._early_read: asyncio.Task[Any] | None = None

    async def read_header(self) -> messages.ExecuteRequest:
        part, chunks = await self._read() or (messages.ExecuteStreamRequest(), [])
        if chunks or not part.HasField("header"):
            raise malformed("the stream's first message must be a header")
        if part.header.HasField("placement"):
            raise malformed("a stream carries its tensors itself; send a placement to Execute")
        self.data = [memoryview(payload) for payload in part.header.data]
        return part.header

    def accept(self, execution: Execution) -> int:
        plan = execution.plan
        if self.data:
            execution.check_data(self.data)
        in_header = 2 * sum(map(len, self.data))  # Once in the message, and once as our copy.
        return in_header + min(_BUFFERED_BYTES, plan.upload_bytes + plan.download_bytes)

    async def wait_for_admission(self, execution: Execution) -> None:
        """Anything that the client sends meanwhile ends the call."""
        expects_chunks = not self.data and execution.plan.upload_bytes > 0
        self._early_read = read = asyncio.ensure_future(self._context.read())
        admitted = asyncio.ensure_future(execution.wait_for_admission())
        for task in (read, admitted):  # Mark failures as seen, or asyncio would log them.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait([read, admitted], return_when=asyncio.FIRST_COMPLETED)
            if read.done() and (expects_chunks or read.result() is not grpc.aio.EOF):
                raise malformed("the stream went on before the go-ahead; a client must wait for it")
            await admitted
        except BaseException:
            read.cancel()
            admitted.cancel()
            raise

    async def receive(self, execution: Execution) -> None:
        plan = execution.plan
        go_ahead = messages.GoAhead(result_bytes=plan.download_bytes)
        await self._write(_Response(go_ahead=go_ahead).SerializeToString(), first=True)
        if not self.data:
            await execution.receive(self._read_chunk)
        if await self._read_chunk() is not None:
            raise malformed(f"{plan.subject} got more than the {plan.upload_bytes} bytes declared")

    async def send(self, execution: Execution, results: list[memoryview]) -> None:
        await self._write(_Response(header=execution.describe_results()).SerializeToString())
        async for chunk in execution.result_chunks():
            await self._write(framing.pack(None, [chunk]))
        if self._call.wants_report:
            await self._write(_Response(report=report_of(self._call)).SerializeToString())

    async def _read_chunk(self) -> memoryview | None:
        """Returns None at the end of the stream, which is also what a killed client looks like."""
        received = await self._read()
        if received is None:
            return None
        part, chunks = received
        if part.HasField("header") or len(chunks) != 1 or not chunks[0]:
            raise malformed("after the header, every message must be a chunk of 1 byte or more")
        return chunks[0]

    async def _write(self, message: bytes, *, first: bool = False) -> None:
        try:
            write = self._context.write(message)
            await self._paced(write_first(write) if first else write)
        except (CallError, asyncio.CancelledError):
            # gRPC cannot take a write back: the RPC lasts until its client reads or leaves.
            self._call.host.hold(len(message))
            raise
        self._count(len(message))

    async def _read(self) -> tuple[messages.ExecuteStreamRequest, list[memoryview]] | None:
        pending, self._early_read = self._early_read, None
        message = await self._paced(pending or self._context.read())
        if message is grpc.aio.EOF:
            return None
        self._count(len(message))
        return requests.parse_with_data(messages.ExecuteStreamRequest, message)

    async def _paced(self, transfer: Awaitable[_Result]) -> _Result:
        clock = asyncio.get_running_loop().time
        start = clock()
        try:
            async with asyncio.timeout(self._seconds_left):
                return await transfer
        except TimeoutError:
            raise CallError(
                Reason.STALLED,
                f"the client moved less than {framing.CHUNK_BYTES >> 20} MiB in "
                f"{self._stall_limit:g} s (--stall-limit), and has lost its reservation",
            ) from None
        except (grpc.aio.InternalError, asyncio.InvalidStateError) as error:
            raise asyncio.CancelledError from error  # The client has gone.
        finally:
            elapsed = clock() - start
            self._seconds_left -= elapsed
            self._call.transfer_seconds += elapsed

    def _count(self, size: int) -> None:
        self._moved += size
        if self._moved >= framing.CHUNK_BYTES:
            self._moved = 0
            self._seconds_left = self._stall_limit

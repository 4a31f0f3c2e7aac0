"""One attempt to run a program: a single message each way, or a stream of chunks."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opwire._errors import Error, Internal
from opwire._transport.attempts import Attempts
from opwire._transport.channels import Stub
from opwire._transport.request import Progress, Request
from opwire._wire import framing, messages, tensors
from opwire._wire.status import Reason
from opwire._wire.tensors import Array, DType

_SMALL_REPLY_BYTES = 64 << 10  # Up to here, protobuf's copies cost less than avoiding them.
_MISMATCH = "the server's data does not match the shapes that it declared"

Outcome = tuple[messages.ExecuteResponse, list[Array]]


class CallbackError(Exception):
    """Wraps what `progress` raised, so that the retry code does not take it for its own error."""

    def __init__(self, raised: BaseException) -> None:
        self.raised = [raised]  # The receiver takes it out, which leaves no cycle.


def run(attempts: Attempts, stub: Stub, request: Request, progress: Progress | None) -> Outcome:
    returned = request.result_size.nbytes
    if returned is not None and max(request.input_bytes, returned) <= framing.MAX_INLINE_BYTES:
        try:
            return unary(attempts, stub, request, progress)
        except Error as error:
            if error.reason != Reason.RESULT_NEEDS_STREAM.name:
                raise
    return streamed(attempts, stub, request, progress)


def unary(attempts: Attempts, stub: Stub, request: Request, progress: Progress | None) -> Outcome:
    reply = attempts.execute(stub, pack(request), request.result_size.nbytes or 0)
    response, arrays = read_reply(reply)
    if progress is not None:
        meter = Meter(progress, request.input_bytes + sum(array.nbytes for array in arrays))
        meter.add(meter.total)
    return response, arrays


def pack(request: Request) -> framing.Parts:
    return framing.parts(request.serialized, map(tensors.wire_bytes, request.arrays))


def read_reply(reply: bytes | memoryview) -> Outcome:
    payloads: Any  # A list of bytes or of memoryviews.
    if len(reply) > _SMALL_REPLY_BYTES:
        response, payloads = framing.unpack(messages.ExecuteResponse, reply)
    else:
        response = messages.ExecuteResponse.FromString(bytes(reply))
        payloads = response.data[:]
    outputs, arrays = response.outputs[:], []
    try:
        for (shape, dtype), payload in zip(_types(outputs), payloads, strict=True):
            arrays.append(np.frombuffer(payload, dtype).reshape(shape).copy())
    except ValueError as error:
        raise Internal(_MISMATCH) from error
    return response, arrays


def streamed(
    attempts: Attempts, stub: Stub, request: Request, progress: Progress | None
) -> Outcome:
    upload = _Upload(request)
    try:
        with attempts.stream(stub, upload.messages()) as replies:
            go_ahead = _next_part(replies, "go_ahead").go_ahead
            request.result_size.nbytes = go_ahead.result_bytes
            total = request.input_bytes + go_ahead.result_bytes
            upload.start(Meter(progress, total), replies.cancel)
            response = _next_part(replies, "header").header
            arrays = [np.empty(shape, dtype) for shape, dtype in returned_types(response)]
            upload.meter.correct_total(request.input_bytes + sum(each.nbytes for each in arrays))
            _fill(arrays, _chunks(replies, response.report), upload.meter)
            return response, arrays
    except Exception:
        if upload.failures:
            raise upload.failures.pop() from None
        raise
    finally:
        upload.stop()


class Meter:
    def __init__(self, progress: Progress | None, total: int) -> None:
        self.total = total
        self._progress = progress
        self._done = 0
        self._lock = threading.Lock()  # gRPC uploads from a thread of its own.

    def correct_total(self, total: int) -> None:
        """A plug-in's results may be shorter than the server planned."""
        if total != self.total:
            self.total = total
            self.add(0)

    def add(self, count: int) -> None:
        if self._progress is not None:
            with self._lock:
                self._done += count
                try:
                    self._progress(self._done, self.total)
                except BaseException as raised:
                    raise CallbackError(raised) from None


class _Upload:
    """The request stream. It holds back its chunks until the server's go-ahead."""

    def __init__(self, request: Request) -> None:
        self.meter = Meter(None, 0)
        # Errors are kept here, since gRPC would log them and report only "unknown".
        self.failures: list[Exception] = []
        self._cancel: Callable[[], object] = lambda: None
        self._request = request
        self._decided = threading.Event()
        self._stopped = False

    def start(self, meter: Meter, cancel: Callable[[], object]) -> None:
        self.meter = meter
        self._cancel = cancel
        self._decided.set()

    def stop(self) -> None:
        self._stopped = True
        self._decided.set()

    def messages(self) -> Iterator[bytes]:
        yield messages.ExecuteStreamRequest(header=self._request.message).SerializeToString()
        if self._request.input_bytes:
            self._decided.wait()
        try:
            for array in self._request.arrays:
                for chunk in tensors.chunks(array):
                    if self._stopped:
                        return
                    self.meter.add(len(chunk))
                    yield framing.pack(None, [chunk])
        except Exception as error:
            self.failures.append(error)
            self._cancel()


def _next_part(replies: Iterator[bytes], part: str) -> messages.ExecuteStreamResponse:
    message = messages.ExecuteStreamResponse.FromString(next(replies, b""))
    if message.WhichOneof("part") != part:
        raise Internal(f"the server sent {message.WhichOneof('part')} where {part} was due")
    return message


def _chunks(replies: Iterator[bytes], report: messages.CallReport) -> Iterator[memoryview]:
    """Yields the chunks of the results, and fills in `report` if one follows them."""
    for reply in replies:
        message, chunks = framing.unpack(messages.ExecuteStreamResponse, reply)
        if message.HasField("report"):
            report.CopyFrom(message.report)
        yield from chunks


def returned_types(response: messages.ExecuteResponse) -> list[tuple[tuple[int, ...], DType]]:
    """The shape and dtype of each output that was not kept."""
    return _types(response.outputs)


def _types(outputs: Sequence[messages.Output]) -> list[tuple[tuple[int, ...], DType]]:
    types = []
    for output in outputs:
        if not output.handle:
            kind = output.type
            types.append((tuple(kind.shape[:]), tensors.dtype_from_code(kind.dtype)))
    return types


def _fill(arrays: list[Array], chunks: Iterator[memoryview], meter: Meter) -> None:
    for array in arrays:
        unfilled = np.asarray(tensors.bytes_of(array))
        while unfilled.size:
            chunk = next(chunks, None)
            if chunk is None or len(chunk) > unfilled.size:
                raise Internal(_MISMATCH)
            unfilled[: len(chunk)] = chunk  # NumPy, unlike a memoryview, releases the GIL.
            unfilled = unfilled[len(chunk) :]
            meter.add(len(chunk))
    # Reading to the end also raises if the call failed after its last chunk.
    if next(chunks, None) is not None:
        raise Internal("the server sent more data than it declared")

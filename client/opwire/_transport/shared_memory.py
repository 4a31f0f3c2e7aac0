"""Calls whose tensors go through a region.

Results are copied out of the region. So they are ordinary arrays, which no later call, forked child
or server can change.
"""

import numpy as np

from opwire._errors import Error, Internal, InvalidArgument, ResourceExhausted, Unavailable
from opwire._transport import exchange
from opwire._transport.attempts import Attempts
from opwire._transport.channels import Stub
from opwire._transport.regions import Region, Regions
from opwire._transport.request import Progress, Request
from opwire._wire import messages, tensors
from opwire._wire.framing import CHUNK_BYTES, REGION_ALIGNMENT, Parts
from opwire._wire.status import Reason
from opwire._wire.tensors import Array

# A call with fewer bytes of inputs and results is as quick without a region.
_LEAST_BYTES = 128 << 10
_MOST_BYTES = 1 << 50  # A larger call is a mistake, which the server will explain.


def room_for(request: Request) -> int:
    """The size of region that a call needs, or 0 if it should have none."""
    returned = request.result_size.nbytes
    if returned is None or not _LEAST_BYTES <= request.input_bytes + returned <= _MOST_BYTES:
        return 0
    gaps = REGION_ALIGNMENT * (len(request.message.program.results) - 1)
    return sum(_aligned(array.nbytes) for array in request.arrays) + returned + gaps


def run(
    regions: Regions, attempts: Attempts, stub: Stub, request: Request, progress: Progress | None
) -> exchange.Outcome | None:
    """One attempt. None if nothing has run, and the tensors should go through the socket."""
    call, request.begun = request.begun, None
    if not isinstance(call, SharedCall):
        if request.result_size.nbytes is None and regions.are_offered:
            request.result_size.nbytes = _ask_for_result_bytes(attempts, stub, request)
        needed = room_for(request)
        region = needed and (regions.take_idle(needed) or regions.open(attempts, stub, needed))
        if not region:
            return None
        call = SharedCall(regions, region, attempts, progress)
    try:
        return call.read_reply(attempts.execute(stub, call.pack(request), reply_bytes=0))
    except BaseException as failure:
        call.fail(failure)
        reason = failure.reason if isinstance(failure, Error) else ""
        if reason == Reason.RESULT_NEEDS_STREAM.name:
            # Our prediction was wrong. The stream will give the size.
            request.result_size.nbytes = None
        elif reason != Reason.UNKNOWN_REGION.name:
            raise
    return None


class SharedCall:
    """One call through a region, which it owns until `read_reply` succeeds or `fail` is called."""

    def __init__(
        self, regions: Regions, region: Region, attempts: Attempts, progress: Progress | None
    ) -> None:
        self._regions = regions
        self._region = region
        self._has_region = True
        self._attempts = attempts
        self._meter = exchange.Meter(progress, 0)
        self._input_bytes = 0
        self._placement = b""  # Serialized, once the inputs are in the region.

    def pack(self, request: Request) -> Parts:
        """Writes the inputs once, and returns two serialized messages, which are read as one."""
        self._placement = self._placement or self._write_inputs(request)
        return [request.serialized, self._placement]

    def read_reply(self, reply: bytes | memoryview) -> exchange.Outcome:
        response = messages.ExecuteResponse.FromString(bytes(reply))
        places = zip(response.result_offsets, exchange.returned_types(response), strict=True)
        memory = self._region.memory
        try:
            views = [np.ndarray(shape, dtype, memory, offset) for offset, (shape, dtype) in places]
        except (TypeError, ValueError) as error:
            raise Internal("the server's offsets do not match the shapes that it gave") from error
        self._meter.correct_total(self._input_bytes + sum(view.nbytes for view in views))
        arrays = [self._copy(view, np.empty(view.shape, view.dtype)) for view in views]
        if self._region.was_erased:
            raise Unavailable(
                "this process stood still for longer than the server's --lease, and lost results"
            )
        self._has_region = False
        self._regions.put_back(self._region)
        return response, arrays

    def fail(self, failure: BaseException) -> None:
        if not self._has_region:
            return
        self._has_region = False
        if isinstance(failure, InvalidArgument | ResourceExhausted) and failure.reason:
            self._regions.put_back(self._region)
        else:  # The server may not have stopped writing to it.
            self._region.close()

    def _write_inputs(self, request: Request) -> bytes:
        self._input_bytes = request.input_bytes
        self._meter.total = request.input_bytes + (request.result_size.nbytes or 0)
        message, offset = messages.ExecuteRequest(), 0
        placement = message.placement
        for array in request.arrays:
            little_endian = tensors.dtype_from_code(tensors.dtype_code(array.dtype))
            self._copy(array, np.ndarray(array.shape, little_endian, self._region.memory, offset))
            placement.input_offsets.append(offset)
            offset += _aligned(array.nbytes)
        placement.region, placement.result_offset = self._region.name, offset
        return bytes(message.SerializeToString())

    def _copy(self, source: Array, target: Array) -> Array:
        """A large array goes in pieces, to report progress and to stop early. `target` is dense."""
        if source.nbytes <= CHUNK_BYTES:
            target[...] = source
            self._meter.add(source.nbytes)
            return target
        unfilled = target.reshape(-1).view(np.uint8)
        for chunk in tensors.chunks(source):
            self._attempts.check_cancelled()
            unfilled[: len(chunk)] = chunk  # NumPy, unlike a memoryview, releases the GIL.
            unfilled = unfilled[len(chunk) :]
            self._meter.add(len(chunk))
        return target


def _aligned(nbytes: int) -> int:
    return -(-nbytes // REGION_ALIGNMENT) * REGION_ALIGNMENT


def _ask_for_result_bytes(attempts: Attempts, stub: Stub, request: Request) -> int | None:
    call = request.message
    question = messages.PlanRequest(program=call.program, stored_inputs=list(call.handles))
    plan = attempts.ask(stub, "Plan", question, messages.PlanResponse)
    return plan.result_bytes if plan.HasField("result_bytes") else None

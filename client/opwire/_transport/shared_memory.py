"""One attempt to run a program whose tensors go through a region.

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
from opwire._wire.framing import REGION_ALIGNMENT
from opwire._wire.status import Reason
from opwire._wire.tensors import Array

LEAST_BYTES = 128 << 10  # Of inputs and results together. Fewer are quicker inside the messages.
_MOST_BYTES = 1 << 50  # More is a mistake, which the server will name.
_REGION_WILL_NOT_DO = (Reason.UNKNOWN_REGION.name, Reason.RESULT_NEEDS_STREAM.name)


def run(
    regions: Regions, attempts: Attempts, stub: Stub, request: Request, progress: Progress | None
) -> exchange.Outcome | None:
    """None if nothing has run, and the tensors should travel through the socket instead."""
    if request.result_size.nbytes is None and regions.are_offered:
        request.result_size.nbytes = _ask_for_result_bytes(attempts, stub, request)
    returned = request.result_size.nbytes
    if returned is None or not LEAST_BYTES <= request.input_bytes + returned <= _MOST_BYTES:
        return None
    offsets = [0]  # Of each input, and then of the results.
    for array in request.arrays:
        offsets.append(offsets[-1] + -(-array.nbytes // REGION_ALIGNMENT) * REGION_ALIGNMENT)
    gaps = REGION_ALIGNMENT * (len(request.message.program.results) - 1)
    region = regions.take(attempts, stub, offsets[-1] + returned + gaps)
    if region is None:
        return None
    meter = exchange.Meter(progress, request.input_bytes + returned)
    try:
        for array, offset in zip(request.arrays, offsets, strict=False):
            _copy(array, _view(region, offset, array.shape, array.dtype), attempts, meter)
        response = _execute(attempts, stub, request, region, offsets)
        arrays = _copy_results(response, region, request, attempts, meter)
    except BaseException as failure:
        reason = failure.reason if isinstance(failure, Error) else ""
        if reason and isinstance(failure, InvalidArgument | ResourceExhausted):
            regions.put_back(region)
        else:  # The server may not have stopped writing to it.
            region.close()
        if reason in _REGION_WILL_NOT_DO:
            return None
        raise
    regions.put_back(region)
    return response.outputs, arrays


def _ask_for_result_bytes(attempts: Attempts, stub: Stub, request: Request) -> int | None:
    call = request.message
    question = messages.PlanRequest(program=call.program, stored_inputs=list(call.handles))
    plan = attempts.ask(stub, "Plan", question, messages.PlanResponse)
    return plan.result_bytes if plan.HasField("result_bytes") else None


def _execute(
    attempts: Attempts, stub: Stub, request: Request, region: Region, offsets: list[int]
) -> messages.ExecuteResponse:
    placement = messages.Placement(
        region=region.name, input_offsets=offsets[:-1], result_offset=offsets[-1]
    )
    message = messages.ExecuteRequest(placement=placement)
    message.MergeFrom(request.message)
    reply = attempts.execute(stub, message.SerializeToString(), reply_bytes=0)
    return messages.ExecuteResponse.FromString(bytes(reply))


def _copy_results(
    response: messages.ExecuteResponse,
    region: Region,
    request: Request,
    attempts: Attempts,
    meter: exchange.Meter,
) -> list[Array]:
    places = zip(response.result_offsets, exchange.returned_types(response), strict=True)
    try:
        views = [_view(region, offset, shape, dtype) for offset, (shape, dtype) in places]
    except (TypeError, ValueError) as error:
        raise Internal("the server's offsets do not match the shapes that it declared") from error
    meter.correct_total(request.input_bytes + sum(view.nbytes for view in views))
    arrays = [np.empty_like(view) for view in views]
    for view, array in zip(views, arrays, strict=True):
        _copy(view, array, attempts, meter)
    if region.was_erased:
        raise Unavailable(
            "this process stood still for longer than the server's --lease, and lost the results"
        )
    return arrays


def _view(region: Region, offset: int, shape: tuple[int, ...], dtype: tensors.DType) -> Array:
    little_endian = tensors.dtype_from_code(tensors.dtype_code(dtype))
    return np.ndarray(shape, little_endian, region.memory, offset)


def _copy(source: Array, target: Array, attempts: Attempts, meter: exchange.Meter) -> None:
    """In pieces, to report progress and to stop early. `target` is dense."""
    unfilled = target.reshape(-1).view(np.uint8)
    for chunk in tensors.chunks(source):
        attempts.check_cancelled()
        unfilled[: len(chunk)] = chunk  # NumPy, unlike a memoryview, releases the GIL.
        unfilled = unfilled[len(chunk) :]
        meter.add(len(chunk))

"""How much of a call the GPU takes at once, and the workspace that this needs."""

import enum
import functools
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from opwire_kernels.algorithms import Target
from opwire_kernels.devices.cuda.gpu import GpuRun
from opwire_kernels.devices.cuda.products import cublas_takes
from opwire_kernels.ops.deform_conv import columns
from opwire_kernels.ops.deform_conv.cuda.taps import carried_floats
from opwire_kernels.ops.deform_conv.spec import DeformConv, wants_tap_grads, wants_x_grad
from opwire_kernels.tensors import FLOAT32, DType, TensorSpec, round_up, spec

_ROW_MULTIPLE = 8  # Tensor cores want 16-bit rows that start at multiples of 16 bytes.
_MIN_PADDED_ROW = 64
MAX_LENGTH = 1 << 24  # Far below the 32 bits of cuBLAS.

_Tensor = TypeVar("_Tensor", bound=TensorSpec)


class Pass(enum.Enum):
    FORWARD = enum.auto()
    DATA = enum.auto()
    EXACT_DATA = enum.auto()
    FILTER = enum.auto()


class Workspace(NamedTuple, Generic[_Tensor]):
    weights: _Tensor  # Or their gradient. Reordered to suit the columns.
    images: _Tensor
    sums: _Tensor  # Of x_grad, laid out like `images`.
    peaks: _Tensor  # The largest term of each sum.
    columns: _Tensor  # Or their gradient, and then the `carried_floats`.
    grouped: _Tensor  # The columns, transposed.
    outputs: _Tensor  # A part of the result or of grad, as [OC, position].


@dataclass(frozen=True)
class Chunking:
    samples: int  # Whose images are loaded at once.
    length: int  # Of a chunk.
    workspace: Workspace[TensorSpec]


def pitch_of(length: int) -> int:
    return length if length < _MIN_PADDED_ROW else round_up(length, _ROW_MULTIPLE)


@functools.lru_cache(maxsize=256)
def plan_chunks(kind: Pass, problem: DeformConv, target: Target) -> Chunking:
    """Takes whole samples if the budget allows, and else a part of one."""

    def size(samples: int, pitch: int) -> int:
        return sum(part.nbytes for part in _workspace(kind, problem, target, samples, pitch))

    needed = size(1, 0)
    image_bytes, position_bytes = size(2, 0) - needed, size(1, 1) - needed
    room = columns.spare_bytes(target.workspace_budget, needed)
    pixels = problem.window.output_pixels
    longest = min(GpuRun.SLICE_WORK // problem.position_work, MAX_LENGTH)

    padding_bytes = (_ROW_MULTIPLE - 1) * position_bytes
    fitting = (room + image_bytes - padding_bytes) // (image_bytes + pixels * position_bytes)
    samples = columns.even_step(problem.batch, min(fitting, longest // pixels))
    length = samples * pixels
    longest = min(longest, max(room // position_bytes, columns.shortest_chunk(problem)))
    if pitch_of(length) > longest:
        whole_rows = longest if longest < _MIN_PADDED_ROW else longest - longest % _ROW_MULTIPLE
        length = columns.even_step(length, whole_rows)
    return Chunking(samples, length, _workspace(kind, problem, target, samples, pitch_of(length)))


def operand_dtype(problem: DeformConv, target: Target) -> DType:
    """16-bit values stay so only where tensor cores can multiply them."""
    served = cublas_takes(problem.dtype, target)
    return problem.dtype if served and problem.group_channels % _ROW_MULTIPLE == 0 else FLOAT32


def _workspace(
    kind: Pass, problem: DeformConv, target: Target, samples: int, pitch: int
) -> Workspace[TensorSpec]:
    """A tensor that goes unused has a single element."""
    operand = operand_dtype(problem, target)
    data, exact = kind in (Pass.DATA, Pass.EXACT_DATA), kind is Pass.EXACT_DATA
    scatters = data and wants_x_grad(target)
    images, sampled = samples * problem.image_size, pitch * problem.column_size
    column = FLOAT32 if data else operand
    return Workspace(
        weights=spec(problem.weight_size, FLOAT32 if kind is Pass.FILTER else operand),
        images=spec(images if not data or wants_tap_grads(target) else 1, problem.dtype),
        sums=spec(images if scatters else 1, "float64" if exact else FLOAT32),
        peaks=spec(images if scatters and exact else 1, "uint32"),
        columns=spec(sampled + (carried_floats(problem, pitch) if data else 0), column),
        grouped=spec(sampled if problem.groups > 1 else 1, column),
        outputs=spec(pitch * problem.out_channels, FLOAT32 if kind is Pass.FORWARD else operand),
    )

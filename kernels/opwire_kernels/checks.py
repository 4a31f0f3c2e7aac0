"""Argument checks that the operators share. Each message says what came and what is needed."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from opwire_kernels.errors import RejectedError
from opwire_kernels.tensors import FLOAT32, FLOAT64, DType, Shape, TensorSpec

Pair: TypeAlias = tuple[int, int]
PairLike: TypeAlias = int | Sequence[int]


def either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def require_dtype(name: str, tensor: TensorSpec, allowed: Sequence[DType]) -> None:
    if tensor.dtype in allowed:
        return
    message = f"{name} has dtype {tensor.dtype}; it must be {either(allowed)}"
    if tensor.dtype == FLOAT64 and FLOAT32 in allowed:
        message += f". Nothing is converted silently: pass {name}.astype('float32')"
    raise RejectedError(message)


def require_same_dtype(name: str, tensor: TensorSpec, model_name: str, model: TensorSpec) -> None:
    if tensor.dtype != model.dtype:
        raise RejectedError(
            f"{name} has dtype {tensor.dtype}; it must be {model.dtype}, as {model_name} is. "
            f"Nothing is converted silently: pass {name}.astype('{model.dtype}')"
        )


def require_rank_between(name: str, tensor: TensorSpec, lowest: int, highest: int) -> None:
    if not lowest <= tensor.rank <= highest:
        raise RejectedError(
            f"{name} has shape {tensor.shape}, of rank {tensor.rank}; "
            f"its rank must be {lowest} to {highest}"
        )


def require_axes(name: str, tensor: TensorSpec, axes: Sequence[str]) -> None:
    """Checks the rank against named axes, such as ("N", "C", "H", "W")."""
    if tensor.rank == len(axes):
        return
    message = f"{name} has shape {tensor.shape}; it must have {len(axes)} axes, [{', '.join(axes)}]"
    if axes[0] == "N" and tensor.rank == len(axes) - 1:
        message += f". For one sample, add the batch axis: {name}[None]"
    raise RejectedError(message)


def require_shape(name: str, tensor: TensorSpec, shape: Shape, meaning: str) -> None:
    if tensor.shape != shape:
        raise RejectedError(f"{name} has shape {tensor.shape}; it must be {shape}, {meaning}")


def require_filled(name: str, shape: Shape, *, empty_batch: bool = True) -> None:
    """Refuses an axis of length 0, except the first where an empty batch is legal."""
    for axis, length in enumerate(shape):
        if length < 1 and not (empty_batch and axis == 0 and length == 0):
            raise RejectedError(f"{name} has shape {shape}; axis {axis} must have length 1 or more")


def require_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise RejectedError(f"{name} is {value!r}; it must be {either(map(repr, choices))}")


def pair(name: str, value: PairLike, *, minimum: int) -> Pair:
    height, width = (value, value) if isinstance(value, int) else value
    if min(height, width) < minimum:
        raise RejectedError(f"{name} is {(height, width)}; both values must be {minimum} or more")
    return height, width

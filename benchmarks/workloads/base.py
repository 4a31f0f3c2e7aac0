"""A piece of work as opwire and its peers do it, and the check that they agree."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from benchmarks.report import DisagreementError
from benchmarks.timing import Step
from opwire_kernels.tensors import FLOAT16, FLOAT32, Array, DType, Shape


@dataclass(frozen=True)
class Call:
    operator: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Way:
    """How a peer does the work. A peer may have several ways; its fastest counts."""

    peer: str
    steps: Sequence[Step]
    # Brings each result into opwire's layout and units. It is not timed.
    convert: Callable[[torch.Tensor], torch.Tensor] = lambda result: result

    def results(self) -> list[torch.Tensor]:
        results = flatten(step() for step in self.steps)
        return [self.convert(torch.as_tensor(result)) for result in results]


@dataclass(frozen=True)
class Workload:
    calls: Sequence[Call]
    ways: Sequence[Way]
    # For floats the relative L2 error, for integers the largest difference.
    tolerance: float = 0

    def check(self, ours: Sequence[Array], theirs: Sequence[torch.Tensor], who: str) -> None:
        for number, (our, their) in enumerate(zip(ours, theirs, strict=True)):
            error = _error(torch.from_numpy(our).to(their.device), their)
            if not error <= self.tolerance:  # NaN never passes.
                raise DisagreementError(
                    f"{who} differ by {error:.3g} in result {number}; {self.tolerance} is allowed"
                )


# Long sums in another order pass; TF32 would not. Peers keep some float16 sums in float16.
SUM_TOLERANCE = {FLOAT32: 1e-4, FLOAT16: 1e-2}


def flatten(results: Iterable[Any]) -> list[Any]:
    """Steps give one result, or a tuple of them."""
    return [each for some in results for each in (some if isinstance(some, tuple) else [some])]


def noise(shape: Shape, dtype: DType, seed: int = 0) -> Array:
    """Even over -1 to 1, which is much quicker to draw than a normal distribution."""
    values = np.random.default_rng([seed, *shape]).random(shape, np.float32)
    values *= 2
    values -= 1
    return values.astype(dtype, copy=False)


def resident(array: Array, device: str) -> torch.Tensor:
    return torch.from_numpy(array).to(device)


def channels_last(planes: torch.Tensor) -> torch.Tensor:
    return planes.permute(0, 2, 3, 1)


def channels_first(frames: torch.Tensor) -> torch.Tensor:
    """A view: torch keeps the memory channels-last, where its uint8 kernels are fastest."""
    return frames.permute(0, 3, 1, 2)


def _error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return math.inf
    if torch.equal(ours, theirs):
        return 0
    difference = ours.float() - theirs.float()
    if not ours.is_floating_point():
        return float(difference.abs().max())
    return float(difference.norm() / theirs.float().norm())

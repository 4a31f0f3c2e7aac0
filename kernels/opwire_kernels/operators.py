"""What an operator is, apart from how it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_kernels.errors import RejectedError
from opwire_kernels.tensors import BOOL, FLOATS, Array, DType, Shape, TensorSpec
from opwire_kernels.tolerance import Tolerance


class Problem(ABC):
    """A call that has passed its checks: shapes, dtypes and parameters, but no data.

    Subclasses are frozen dataclasses.
    """

    @property
    @abstractmethod
    def outputs(self) -> tuple[TensorSpec, ...]: ...

    @property
    @abstractmethod
    def work(self) -> int:
        """Multiply-adds, plus elements moved."""

    @property
    @abstractmethod
    def tolerance(self) -> Tolerance: ...

    @property
    def bounded_outputs(self) -> frozenset[int]:
        """Positions of the results whose first axis may turn out shorter than planned."""
        return frozenset()

    @property
    def reference_extra_bytes(self) -> int:
        """Memory that the reference needs beyond a few wide copies of its inputs and results."""
        return 0


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: tuple[str, ...]
    # (a TensorSpec or None per input, in order, **parameters) -> Problem
    check: Callable[..., Problem]
    # (problem, an array or None per input) -> an array, or a tuple of them
    reference: Callable[..., Array | tuple[Array, ...]]
    # Keyword arguments of small calls that together use every kernel. They run at start-up.
    probes: Callable[[], Iterable[Mapping[str, Any]]]
    optional_inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ("y",)

    def problem(
        self, inputs: Iterable[TensorSpec | None], parameters: Mapping[str, Any]
    ) -> Problem:
        inputs = tuple(inputs)
        for name, tensor in zip(self.inputs, inputs, strict=True):
            if tensor is None and name not in self.optional_inputs:
                raise RejectedError(f"{name} is missing; it must be a tensor")
        return self.check(*inputs, **parameters)

    def expected(self, problem: Problem, inputs: Iterable[Array | None]) -> tuple[Array, ...]:
        """The reference's results."""
        with np.errstate(all="ignore"):  # Overflow and NaN are legal data.
            results = self.reference(problem, *inputs)
        return results if isinstance(results, tuple) else (results,)

    def split(self, arguments: Mapping[str, Any]) -> tuple[list[Array | None], dict[str, Any]]:
        """Splits keyword arguments into input arrays and parameters."""
        parameters = {name: value for name, value in arguments.items() if name not in self.inputs}
        return [arguments.get(name) for name in self.inputs], parameters


def sample(shape: Shape, dtype: DType, seed: int = 0) -> Array:
    """Repeatable data for probes: normal floats, or integers over the dtype's whole range."""
    generator = np.random.default_rng([seed, *shape])
    if dtype in FLOATS:
        return generator.standard_normal(shape).astype(dtype)
    if dtype == BOOL:
        return generator.random(shape) < 0.5
    limits = np.iinfo(dtype)
    return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)

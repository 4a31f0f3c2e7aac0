"""The `operator` decorator, and the planning of calls to what it defines."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.errors import PluginError
from opwire_kernels.operators import Operator, Problem
from opwire_kernels.plugins.failures import contained
from opwire_kernels.plugins.signature import Signature
from opwire_kernels.tensors import ALL_DTYPES, TensorSpec, UpTo
from opwire_kernels.tolerance import EXACT, FLOAT_SUM, Tolerance

Shapes: TypeAlias = TensorSpec | UpTo | Sequence[TensorSpec | UpTo]

_NAME = re.compile(r"[A-Za-z_][\w-]*(\.[\w-]+)+", re.ASCII)
_MAX_NAME_LENGTH = 128
_DEFAULT_WORK_PER_ELEMENT = 8
# The default workspace holds this many copies of every input and result, in float32 or wider.
_DEFAULT_COPIES = 4

# Every plug-in that this process has defined. The loader picks those of the named modules.
defined: list[Plugin] = []


def operator(
    name: str,
    *,
    shapes: Callable[..., Shapes],
    work: Callable[..., float] | None = None,
    workspace: Callable[..., float] | None = None,
    deterministic: bool = False,
) -> Callable[[Callable[..., Any]], Plugin]:
    """Makes a function of arrays an operator, which `opwire-server --plugins` can serve.

    The function takes the array module (NumPy or CuPy), then tensors by position, then annotated
    parameters by keyword. It returns an array, or a tuple of them. It can still be called directly.

    Args:
        name: What clients pass to `call`. It has a dot, as in "acme.shrink".
        shapes: Takes a `TensorSpec` for each tensor, and the parameters. Returns a `TensorSpec`
            or an `UpTo` for each result, or raises `RejectedError`.
        work: Takes the same, and returns the multiply-adds of the call, for `--work-limit`.
            The default is 8 for each element of the inputs and results.
        workspace: Takes the same, and returns the most bytes that temporaries hold at once. The
            default is room for four copies of the inputs and results, in float32 or wider.
        deterministic: Whether the same call always gives the same bits. Clients with
            `deterministic=True` are refused otherwise.
    """

    def define(function: Callable[..., Any]) -> Plugin:
        try:
            plugin = Plugin(name, function, shapes, work, workspace, deterministic=deterministic)
        except (TypeError, ValueError) as error:
            raise type(error)(f"operator {name!r}: {error}") from None
        defined.append(plugin)
        return plugin

    return define


class Plugin(Operator):
    def __init__(
        self,
        name: str,
        body: Callable[..., Any],
        shapes: Callable[..., Any],
        work: Callable[..., Any] | None,
        workspace: Callable[..., Any] | None,
        *,
        deterministic: bool,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name) or len(name) > _MAX_NAME_LENGTH:
            raise ValueError(
                "a name is words joined by dots, such as 'acme.shrink', "
                f"of at most {_MAX_NAME_LENGTH} characters"
            )
        functools.update_wrapper(self, body, updated=())
        self.body, self.deterministic = body, deterministic
        self.signature = signature = Signature(body)
        code = getattr(inspect.unwrap(body), "__code__", None)
        self.source: str = code.co_filename if code else "<unknown>"
        self.line: int = code.co_firstlineno if code else 0
        self._shapes = signature.adapt("shapes", shapes)
        self._work = None if work is None else signature.adapt("work", work)
        self._workspace = None if workspace is None else signature.adapt("workspace", workspace)
        super().__init__(
            name,
            inputs=tuple(signature.tensors),
            check=self._check,
            reference=lambda problem, *arrays: body(np, *arrays, **problem.parameters),
            probes=tuple,
            optional_inputs=tuple(signature.optional_tensors),
            outputs=(),  # `shapes` decides how many there are.
        )

    def __call__(self, /, *arguments: Any, **parameters: Any) -> Any:
        return self.body(*arguments, **parameters)

    def __repr__(self) -> str:
        return f"<opwire operator {self.name!r}>"

    def _check(self, /, *inputs: TensorSpec | None, **parameters: Any) -> PluginProblem:
        values = self.signature.complete(parameters)

        def ask(role: str, function: Callable[..., Any]) -> Any:
            with contained(role, self.source):
                return function(*inputs, **values)

        results = _checked_shapes(ask("shapes", self._shapes))
        outputs = tuple(each.spec if isinstance(each, UpTo) else each for each in results)
        tensors = [tensor for tensor in (*inputs, *outputs) if tensor is not None]
        work = _DEFAULT_WORK_PER_ELEMENT * sum(tensor.size for tensor in tensors)
        workspace = _DEFAULT_COPIES * sum(max(each.nbytes, 4 * each.size) for each in tensors)
        if self._work is not None:
            work = _checked_amount("work", ask("work", self._work))
        if self._workspace is not None:
            workspace = _checked_amount("workspace", ask("workspace", self._workspace))
        bounded = frozenset(n for n, result in enumerate(results) if isinstance(result, UpTo))
        input_bytes = sum(tensor.nbytes for tensor in inputs if tensor is not None)
        return PluginProblem(self, values, outputs, bounded, work, workspace, input_bytes)


@dataclass(frozen=True, eq=False)
class PluginProblem(Problem):
    plugin: Plugin
    parameters: Mapping[str, Any]
    results: tuple[TensorSpec, ...]
    up_to: frozenset[int]
    multiply_adds: int
    temporary_bytes: int
    input_bytes: int

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.results

    @property
    def bounded_outputs(self) -> frozenset[int]:
        return self.up_to

    @property
    def work(self) -> int:
        return self.multiply_adds

    @property
    def tolerance(self) -> Tolerance:
        """The least precise result sets the tolerance, since others may be computed from it."""
        tolerances = [FLOAT_SUM.get(result.dtype, EXACT) for result in self.results]
        return max(tolerances, key=lambda tolerance: tolerance.relative)

    @property
    def output_bytes(self) -> int:
        return sum(result.nbytes for result in self.results)


def _checked_shapes(returned: Any) -> list[TensorSpec | UpTo]:
    results = list(returned) if isinstance(returned, tuple | list) and returned else [returned]
    return [
        UpTo(_checked_spec(each.spec, least_rank=1))
        if isinstance(each, UpTo)
        else _checked_spec(each, least_rank=0)
        for each in results
    ]


def _checked_spec(spec: Any, least_rank: int) -> TensorSpec:
    if not isinstance(spec, TensorSpec):
        raise PluginError(
            f"shapes returned {reprlib.repr(spec)}; it must return a TensorSpec or an UpTo, "
            "or a tuple of them"
        )
    if not all(isinstance(length, numbers.Integral) and length >= 0 for length in spec.shape):
        raise PluginError(
            f"shapes returned the shape {reprlib.repr(spec.shape)}; "
            "lengths must be integers, 0 or more"
        )
    if spec.dtype not in ALL_DTYPES:
        raise PluginError(
            f"shapes returned the dtype {spec.dtype}; opwire carries "
            f"{', '.join(dtype.name for dtype in ALL_DTYPES)}"
        )
    if spec.rank < least_rank:
        raise PluginError("shapes returned an UpTo with no axis that could be shorter")
    return TensorSpec(tuple(map(int, spec.shape)), spec.dtype)


def _checked_amount(role: str, amount: Any) -> int:
    if not isinstance(amount, numbers.Real) or not 0 <= float(amount) < math.inf:
        raise PluginError(f"{role} returned {reprlib.repr(amount)}; it must be a number, 0 or more")
    return math.ceil(float(amount))

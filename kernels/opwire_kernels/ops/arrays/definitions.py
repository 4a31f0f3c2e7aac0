"""Ties each array operator's check, reference and probes together."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from opwire_kernels import checks
from opwire_kernels.errors import RejectedError
from opwire_kernels.operators import Operator, Problem
from opwire_kernels.ops.arrays import (
    elementwise,
    moving,
    picking,
    probes,
    reductions,
    reference,
    top_k,
)
from opwire_kernels.tensors import MAX_RANK, Array, TensorSpec

_MAX_LIST_LENGTH = 1024


class ArrayOperator(Operator):
    def problem(
        self, inputs: Iterable[TensorSpec | None], parameters: Mapping[str, Any]
    ) -> Problem:
        inputs = tuple(inputs)
        for name, tensor in zip(self.inputs, inputs, strict=True):
            if tensor is not None:
                checks.require_rank_between(name, tensor, 0, MAX_RANK)
        problem = super().problem(inputs, parameters)
        checks.require_rank_between("the result", problem.outputs[0], 0, MAX_RANK)
        return problem


class ListOperator(ArrayOperator):
    """Takes any number of tensors, which a node calls "arrays[0]", "arrays[1]" and so on."""

    def of_length(self, length: int) -> Self:
        return dataclasses.replace(self, inputs=tuple(f"arrays[{n}]" for n in range(length)))

    def problem(
        self, inputs: Iterable[TensorSpec | None], parameters: Mapping[str, Any]
    ) -> Problem:
        inputs = tuple(inputs)
        if not 1 <= len(inputs) <= _MAX_LIST_LENGTH:
            raise RejectedError(
                f"arrays has {len(inputs)} entries; it must have 1 to {_MAX_LIST_LENGTH}"
            )
        return ArrayOperator.problem(self.of_length(len(inputs)), inputs, parameters)

    def split(self, arguments: Mapping[str, Any]) -> tuple[list[Array | None], dict[str, Any]]:
        parameters = dict(arguments)
        return list(parameters.pop("arrays")), parameters


def _define(
    name: str,
    inputs: tuple[str, ...],
    check: Callable[..., Problem],
    *,
    optional: tuple[str, ...] = (),
    outputs: tuple[str, ...] = ("y",),
) -> Operator:
    kind = ListOperator if inputs == ("arrays",) else ArrayOperator
    plain = functools.partial(reference.compute, name)
    examples = functools.partial(probes.of, name, inputs)
    return kind(name, inputs, check, plain, examples, optional, outputs)


def _define_each(
    names: Iterable[str], inputs: tuple[str, ...], check: Callable[..., Problem], **more: Any
) -> list[Operator]:
    """Defines operators that share one check, which takes the operator's name first."""
    return [_define(name, inputs, functools.partial(check, name), **more) for name in names]


_X, _PAIR = ("x",), ("x1", "x2")

OPERATORS = (
    _define("reshape", _X, moving.check_reshape),
    _define("broadcast_to", _X, moving.check_broadcast_to),
    _define("permute_dims", _X, moving.check_permute_dims),
    _define("flip", _X, moving.check_flip),
    _define("getitem", _X, moving.check_getitem),
    _define("concat", ("arrays",), moving.check_concat),
    _define("stack", ("arrays",), moving.check_stack),
    _define("take", ("x", "indices"), picking.check_take),
    _define("take_along_axis", ("x", "indices"), picking.check_take_along_axis),
    _define("one_hot", ("index",), picking.check_one_hot),
    _define("top_k", _X, top_k.check, outputs=("values", "indices")),
    _define("where", ("condition", *_PAIR), elementwise.check_where, optional=_PAIR),
    _define("clip", ("x", "min", "max"), elementwise.check_clip, optional=("min", "max")),
    *_define_each(elementwise.BINARY, _PAIR, elementwise.check_binary, optional=_PAIR),
    *_define_each(elementwise.UNARY, _X, elementwise.check_unary),
    *_define_each(("sum", "mean", "max", "min"), _X, reductions.check_reduction),
    *_define_each(("argmax", "argmin"), _X, reductions.check_search),
    *_define_each(("softmax", "log_softmax"), _X, reductions.check_softmax),
)

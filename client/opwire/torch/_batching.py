"""Ways to run an operator under `vmap`. A *stack* is a tensor with the samples along axis 0."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from opwire.torch._library import Operator, Result, Tensors

_MAX_RANK = 7


def one_by_one(call: Operator, count: int, stacks: Tensors) -> Result:
    """A call for each sample."""
    results = [call(**{name: x[sample] for name, x in stacks.items()}) for sample in range(count)]
    if isinstance(results[0], Tensor):
        return torch.stack(results)
    return tuple(map(torch.stack, zip(*results, strict=True)))


def as_one_batch(call: Operator, count: int, stacks: Tensors, batches: Collection[str]) -> Result:
    """One call, with the samples merged into the first axis of the tensors in `batches`."""
    if not set(stacks) <= set(batches):
        return one_by_one(call, count, stacks)
    full = {name: x for name, x in _filled(call, count, stacks).items() if name in batches}
    result = call(**{name: x.flatten(0, 1) for name, x in full.items()})
    batch = next(iter(full.values())).shape[1]

    def split(y: Tensor) -> Tensor:
        unasked = y.dim() == 1  # An empty tensor stands for a gradient that was not asked for.
        return y.reshape(count, 0 if unasked else batch, *y.shape[1:])

    return split(result) if isinstance(result, Tensor) else tuple(map(split, result))


def with_another_axis(call: Operator, count: int, stacks: Tensors, **changes: Any) -> Result:
    """One call on the stacks as they are. `changes` adapt the parameters to the new axis."""
    full = _filled(call, count, stacks)
    if any(x.dim() > _MAX_RANK for x in full.values()):
        return one_by_one(call, count, stacks)
    return call(**full, **changes)


def _filled(call: Operator, count: int, stacks: Tensors) -> Tensors:
    """A stack for every tensor. One that the samples share is repeated."""
    return {
        name: stacks[name] if name in stacks else x.expand(count, *x.shape)
        for name, x in call.tensors.items()
    }

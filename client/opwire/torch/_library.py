"""Registers operators with PyTorch's dispatcher, as `torch.ops.opwire.NAME`."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, dataclass_transform

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function

from opwire._client import Client
from opwire.torch import _saved as saved
from opwire.torch._clients import client_named
from opwire.torch._compiler import not_compiled

Result: TypeAlias = Any  # A tensor, or a tuple of them.
Tensors: TypeAlias = Mapping[str, Tensor]
Shapes: TypeAlias = Mapping[str, torch.Size]

_library: Any = torch.library.Library("opwire", "FRAGMENT")  # type: ignore[no-untyped-call]
_SCHEMA_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    int: "SymInt",
    Sequence[int]: "SymInt[]",
    float: "Scalar",
    bool: "bool",
    Sequence[bool]: "bool[]",
    str: "str",
}


class Operator(ABC):
    """One call of an operator. The fields of a subclass are its arguments, in order."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    overload: ClassVar[Any]
    client: str  # The client's name, from `dispatch`.

    @abstractmethod
    def compute(self, client: Client) -> Result:
        """The result, from the server."""

    @abstractmethod
    def fake(self) -> Result:
        """A result with the right shape and strides, and no values.

        It checks only what the shape depends on. Modes and dtypes are for the server to judge.
        """

    @abstractmethod
    def vmap(self, count: int, stacks: Tensors) -> Result:
        """The results for `count` samples. The samples are along axis 0, here and in `stacks`."""

    def read_by_backward(self) -> Collection[str]:
        """The tensors to save. In `backward`, the fields of the others are None."""
        return ()

    @abstractmethod
    def backward(self, grad: Tensor, shapes: Shapes, wanted: Collection[str]) -> Tensors:
        """The gradients of the `wanted` tensors."""

    @abstractmethod
    def jvp(self, tangents: Tensors) -> Tensor:
        """The result's tangent, for forward-mode differentiation."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def changed(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def __call__(self, **changes: Any) -> Result:
        """Makes the call through the dispatcher, so that autograd and tracers see it."""
        return self.overload(*(vars(self) | changes).values())


_Operator = TypeVar("_Operator", bound=type[Operator])


@dataclass_transform()
def registered(name: str, returns: str = "Tensor") -> Callable[[_Operator], _Operator]:
    """Makes an `Operator` a dataclass, and defines it in `torch.ops.opwire`."""

    def register(kind: Any) -> Any:
        fields = dataclasses.fields(dataclasses.dataclass(eq=False)(kind))
        arguments = ", ".join(f"{_SCHEMA_TYPES[field.type]} {field.name}" for field in fields)
        _library.define(f"{name}({arguments}) -> {returns}", tags=[torch.Tag.pt2_compliant_tag])
        kind.overload = overload = getattr(torch.ops.opwire, name).default

        def compute(*arguments: Any) -> Result:
            call = kind(*arguments)
            return call.compute(client_named(call.client))

        def vmap(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Result, int]:
            stacks = {
                field.name: argument.movedim(axis, 0)
                for field, argument, axis in zip(fields, arguments, axes, strict=True)
                if isinstance(axis, int)
            }
            return kind(*arguments).vmap(info.batch_size, stacks), 0

        _library.impl(name, not_compiled(compute), "CPU")
        _library.impl(name, not_compiled(_autograd_kernel(kind)), "Autograd", with_keyset=True)
        torch.library.register_fake(overload, lambda *given: kind(*given).fake(), lib=_library)
        if hasattr(torch.library, "register_vmap"):  # PyTorch 2.4 loops over the samples instead.
            torch.library.register_vmap(overload, vmap, lib=_library)
        return kind

    return register


def _autograd_kernel(kind: type[Operator]) -> Callable[..., Result]:
    """Does what the kernels of PyTorch's own operators do: computes, then records a node.

    `torch.library.register_autograd` would be shorter. But its kernel fails under
    `torch.func.grad`, and in forward mode it drops tangents without a word.
    """
    node: Any = type(f"Opwire{kind.__name__}", (_Node,), {})

    def kernel(keys: Any, *arguments: Any) -> Result:
        call = kind(*arguments)
        trains = torch.is_grad_enabled() and any(x.requires_grad for x in call.tensors.values())
        read = {name: call.tensors[name] for name in (call.read_by_backward() if trains else ())}
        with saved.keeping(read) as kept, torch._C._AutoDispatchBelowAutograd():
            result = kind.overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)
        with enable_single_level_autograd_function():
            return node.apply((call, result, read, kept), *call.tensors.values())

    return kernel


class _Node(torch.autograd.function._SingleLevelFunction):
    """Ties a result that is already computed to the tensors of its call.

    Each level of `torch.func` runs the kernel once. A plain `Function` would visit them all again.
    """

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @staticmethod
    def forward(ctx: Any, done: tuple[Any, ...], *tensors: Tensor) -> Result:
        call, result, read, kept = done
        ctx.shapes = {name: tensor.shape for name, tensor in call.tensors.items()}
        # Drop the call's tensors, or they would stay in memory for as long as the loss does.
        ctx.call = call.changed(**dict.fromkeys(call.tensors))
        ctx.client = client_named(call.client)  # Its name alone would not keep it alive.
        saved.save(ctx, read, kept)
        ctx.save_for_forward(*tensors)  # Only until `jvp` has run.
        return result

    @staticmethod
    @not_compiled
    def backward(ctx: Any, grad: Tensor, *others: Tensor) -> tuple[Tensor | None, ...]:
        edges = zip(ctx.shapes, ctx.next_functions, strict=True)
        wanted = [name for name, (node, _) in edges if _awaits_gradient(node)]
        with saved.restored(ctx) as tensors:
            gradients = ctx.call.changed(**tensors).backward(grad, ctx.shapes, wanted)
        return None, *map(gradients.get, ctx.shapes)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor) -> Result:
        call = ctx.call.changed(**dict(zip(ctx.shapes, ctx.saved_tensors, strict=True)))
        return call.jvp(dict(zip(ctx.shapes, tangents, strict=True)))


def _awaits_gradient(node: torch.autograd.graph.Node | None) -> bool:
    """Unlike `needs_input_grad`, this knows which inputs `torch.autograd.grad` was asked for."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except (RuntimeError, AttributeError):
        # PyTorch's function is private and may go, and it raises for a leaf that was asked for.
        return True

"""Turns the values that a caller wants into the program that computes them."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from opwire._errors import InvalidArgument, NotFound, ResourceExhausted
from opwire._graph import Keep, Step, Value
from opwire._remote import Remote
from opwire._wire import framing, messages, tensors
from opwire._wire.tensors import Array


class Program:
    """Has only the nodes that the wanted values need, and each input once.

    Its remote tensors stay on the server until its `with` block ends, even if they are freed.
    """

    def __init__(self, wanted: Sequence[Any]) -> None:
        self.request = messages.ExecuteRequest()
        self.arrays: list[Array] = []
        self.remotes: list[Remote] = []
        self._claims: list[object] = []
        self.keeps = any(isinstance(entry, Keep) for entry in wanted)
        self._input_names: dict[Hashable, str] = {}

        try:
            self._describe(wanted)
        except BaseException:
            self._claims.clear()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._claims.clear()  # An exception that the caller keeps would keep them too.

    def _describe(self, wanted: Sequence[Any]) -> None:
        values = [entry.value if isinstance(entry, Keep) else entry for entry in wanted]
        for step in _steps_behind(values):
            self._add_node(step)
        for entry, value in zip(wanted, values, strict=True):
            name = self._name(value, "the tensor")
            self.request.program.results.add(name=name, keep=isinstance(entry, Keep))
        if (size := self.request.ByteSize()) > framing.MAX_PROGRAM_BYTES:
            raise ResourceExhausted(
                f"a program of {len(self.request.program.nodes)} nodes takes "
                f"{size} bytes to describe; the limit is {framing.MAX_PROGRAM_BYTES}"
            )

    @property
    def input_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def _add_node(self, step: Step) -> None:
        node = self.request.program.nodes.add()
        node.CopyFrom(step.node)
        if step.graph is not None:
            node.name = str(step.number)
        for argument, value in step.inputs.items():
            node.inputs[argument] = self._name(value, f"{step}: {argument}")
        node.outputs.extend(f"{step.number}.{output}" for output in range(step.outputs))

    def _name(self, value: Any, role: str) -> str:
        if isinstance(value, Value):
            return f"{value._step.number}.{value._output}"
        if isinstance(value, Remote):
            return self._remote_name(value, role)
        if id(value) not in self._input_names:
            self._input_names[id(value)] = self._array_name(_as_array(value, role))
        return self._input_names[id(value)]

    def _remote_name(self, remote: Remote, role: str) -> str:
        self._claims.append(remote._claim)
        if remote._freed:
            raise NotFound(f"{role} is a remote tensor that was freed, or whose client was closed")
        if remote._handle not in self._input_names:
            name = self._add_input(remote._handle, remote._dtype_code, remote.shape)
            self.request.handles[name] = remote._handle
            self.remotes.append(remote)
        return self._input_names[remote._handle]

    def _array_name(self, array: Array) -> str:
        # Two views of the same elements, such as `x[0]` written twice, travel once.
        elements = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        if elements not in self._input_names:
            self._add_input(elements, tensors.dtype_code(array.dtype), array.shape)
            self.arrays.append(array)
        return self._input_names[elements]

    def _add_input(self, key: Hashable, dtype: Any, shape: Sequence[int]) -> str:
        inputs = self.request.program.inputs
        name = self._input_names[key] = f"input{len(inputs)}"
        declared = inputs.add(name=name).type
        declared.dtype = dtype
        declared.shape.extend(shape)
        return name


def _steps_behind(values: Sequence[Any]) -> list[Step]:
    steps: set[Step] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, Value) and value._step not in steps:
            steps.add(value._step)
            pending += value._step.inputs.values()
    return sorted(steps, key=lambda step: step.number)


def _as_array(value: Any, role: str) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(
            f"{role} is a {type(value).__name__} that numpy.asarray refuses: {error}"
        ) from error
    if tensors.dtype_code(array.dtype) is None:
        raise InvalidArgument(
            f"{role} has dtype {array.dtype}; opwire carries {', '.join(tensors.DTYPE_CODES)}"
        )
    return array

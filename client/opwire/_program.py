"""Turns the values that a caller wants into the program that computes them."""

import collections
import functools
from collections.abc import Hashable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from opwire._errors import InvalidArgument, NotFound, ResourceExhausted
from opwire._files import ENCODER, Files, FilesTensor, split
from opwire._graph import Keep, Step, Value
from opwire._remote import Remote
from opwire._result_sizes import result_bytes
from opwire._transport.request import Request, ResultSize
from opwire._wire import framing, messages, tensors
from opwire._wire.tensors import Array

_MAX_REMEMBERED_PROGRAMS = 1024
_MAX_REMEMBERED_PARTS = 32  # Inputs, nodes and results in one. Longer programs take much memory.
_MAX_QUICK_PARTS = 64  # The most nodes, or numbers in a list, that an event loop may encode.
_NUMBERS = (int, float, np.generic)
_NO_CONVERSION = (Value, Remote, *_NUMBERS)
_NESTING = (list, tuple, collections.deque)  # NumPy drops the masks of the arrays in these.

# The parts of a program as plain tuples, which are far quicker to make and compare than messages.
_Input: TypeAlias = tuple[str, Any, tuple[int, ...]]  # Name, dtype code, shape.
_Result: TypeAlias = tuple[str, bool]  # Name, and whether it is kept.
# (serialized parameters and options, the node's number, whether errors give that number, the
# value's name for each argument, the number of outputs)
_Node: TypeAlias = tuple[bytes, int, bool, tuple[tuple[str, str], ...], int]


class Program(Request):
    """A request with only the nodes that the wanted values need, and each input once.

    Its remote tensors stay on the server until its `with` block ends, even if they are freed.
    """

    def __init__(self, wanted: Sequence[Any]) -> None:
        super().__init__()
        self._handles: dict[str, str] = {}  # By the input's name.
        self._claims: list[object] = []
        self._inputs: list[_Input] = []
        self._input_names: dict[Hashable, str] = {}
        self._file_tensors: dict[Hashable, dict[str, Array]] = {}  # By `Files.key`.
        self._file_readers: dict[str, Files] = {}  # By the node's name in error messages.
        self._encoded: list[int] = []  # The positions of the wanted values that are lists of files.

        try:
            self._describe(wanted)
        except BaseException:
            self._claims.clear()
            raise

    @classmethod
    def again(
        cls, serialized: bytes, result_size: ResultSize, arrays: list[Array], remotes: list[Remote]
    ) -> Self | None:
        """Reuses a program that keeps no results, on new arrays. None if an input was freed."""
        program = cls.__new__(cls)
        Request.__init__(program)
        program.serialized, program.result_size, program.arrays = serialized, result_size, arrays
        program._claims, program._file_readers, program._encoded = [], {}, []
        for array in arrays:
            program.input_bytes += array.nbytes
        for remote in remotes:
            program._claims.append(remote._claim)
            program.leases.append(remote._lease)
            if remote._freed:
                return None
        return program

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Otherwise an exception that the caller keeps would keep the remote tensors alive.
        self._claims.clear()
        if isinstance(error, InvalidArgument) and (
            files := self._file_readers.get(str(error).partition(":")[0])
        ):
            error.args = (files.add_paths(str(error)),)

    def wanted_values(self, results: list[Any]) -> list[Any]:
        """Replaces each encoder's two results, data and lengths, with a list of files."""
        for place in self._encoded:
            results[place : place + 2] = [split(*results[place : place + 2])]
        return results

    def _describe(self, wanted: Sequence[Any]) -> None:
        values: list[Any] = [entry.value if isinstance(entry, Keep) else entry for entry in wanted]
        nodes = tuple(map(self._node, _steps_behind(values)))
        results = []
        for place, (entry, value) in enumerate(zip(wanted, values, strict=True)):
            if _is_encoded(entry):
                self._encoded.append(place)
                results += [(f"{value._step.number}.{output}", False) for output in (0, 1)]
                continue
            self.keeps |= entry is not value
            results.append((self._name(value, None, "the tensor"), entry is not value))
        short = len(self._inputs) + len(nodes) + len(results) <= _MAX_REMEMBERED_PARTS
        encode = _encode_remembered if short else _encode
        self.serialized, self.result_size = encode(tuple(self._inputs), nodes, tuple(results))
        if self._handles:  # Two serialized messages in a row are read as one.
            self.serialized += messages.ExecuteRequest(handles=self._handles).SerializeToString()
        if (size := len(self.serialized)) > framing.MAX_PROGRAM_BYTES:
            raise ResourceExhausted(
                f"a program of {len(nodes)} nodes takes "
                f"{size} bytes to describe; the limit is {framing.MAX_PROGRAM_BYTES}"
            )

    def _node(self, step: Step) -> _Node:
        inputs = [(name, self._name(value, step, name)) for name, value in step.inputs.items()]
        settings = step.node.SerializeToString()
        outputs = 2 if step.operator == ENCODER else step.outputs
        return settings, step.number, step.graph is not None, tuple(inputs), outputs

    def _name(self, value: Any, step: Step | None, argument: str) -> str:
        if isinstance(value, Value) and not _is_encoded(value):
            return f"{value._step.number}.{value._output}"
        role = f"{step}: {argument}" if step else argument
        if isinstance(value, Value):
            raise InvalidArgument(
                f"{role} is the files from {value._step}. run() can return them, but they cannot "
                "be kept, or feed another node"
            )
        if isinstance(value, FilesTensor):
            self._file_readers[str(step)] = value.files
            value = self._read(value.files)[value.name]
        if isinstance(value, Remote):
            return self._remote_name(value, role)
        if id(value) not in self._input_names:
            self._input_names[id(value)] = self._array_name(_as_array(value, role))
        return self._input_names[id(value)]

    def _read(self, files: Files) -> dict[str, Array]:
        if files.key not in self._file_tensors:
            self._file_tensors[files.key] = files.read()
        return self._file_tensors[files.key]

    def _remote_name(self, remote: Remote, role: str) -> str:
        self._claims.append(remote._claim)
        if remote._freed:
            raise NotFound(f"{role} is a remote tensor that was freed, or whose client was closed")
        if remote._handle not in self._input_names:
            self._add_input(remote._handle, remote._dtype_code, remote.shape)
            self._handles[self._input_names[remote._handle]] = remote._handle
            self.leases.append(remote._lease)
        return self._input_names[remote._handle]

    def _array_name(self, array: Array) -> str:
        # Two views of the same elements, such as `x[0]` written twice, travel once.
        elements = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        if elements not in self._input_names:
            self._add_input(elements, tensors.dtype_code(array.dtype), array.shape)
            self.arrays.append(array)
            self.input_bytes += array.nbytes
        return self._input_names[elements]

    def _add_input(self, key: Hashable, dtype: Any, shape: tuple[int, ...]) -> None:
        name = self._input_names[key] = f"input{len(self._inputs)}"
        self._inputs.append((name, dtype, shape))


def _encode(
    inputs: tuple[_Input, ...], nodes: tuple[_Node, ...], results: tuple[_Result, ...]
) -> tuple[bytes, ResultSize]:
    """Returns an ExecuteRequest with only the program, and the size of its results."""
    request = messages.ExecuteRequest()
    program = request.program
    for name, dtype, shape in inputs:
        declared = program.inputs.add(name=name).type
        declared.dtype = dtype
        declared.shape.extend(shape)
    for settings, number, named, arguments, outputs in nodes:
        node = program.nodes.add()
        node.MergeFromString(settings)
        if named:
            node.name = str(number)
        for argument, name in arguments:
            node.inputs[argument] = name
        node.outputs.extend([f"{number}.{output}" for output in range(outputs)])
    for name, keep in results:
        program.results.add(name=name, keep=keep)
    return request.SerializeToString(), ResultSize(result_bytes(program))


_encode_remembered = functools.lru_cache(_MAX_REMEMBERED_PROGRAMS)(_encode)


def is_quick_to_describe(wanted: Sequence[Any]) -> bool:
    """Whether an event loop may make this Program: it is short, and no input needs copying."""
    values = [entry.value if isinstance(entry, Keep) else entry for entry in wanted]
    steps = _steps_behind(values)
    for step in steps:
        values += step.inputs.values()
    return len(steps) <= _MAX_QUICK_PARTS and all(map(_is_quick_to_convert, values))


def _is_quick_to_convert(value: Any) -> bool:
    if type(value) is np.ndarray or isinstance(value, _NO_CONVERSION):
        return True
    short = type(value) in (list, tuple) and len(value) <= _MAX_QUICK_PARTS
    return short and all(isinstance(element, _NUMBERS) for element in value)


def _is_encoded(value: Any) -> bool:
    return isinstance(value, Value) and value._step.operator == ENCODER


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
        array: Array = np.asanyarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(
            f"{role} is a {type(value).__name__} that numpy.asarray refuses: {error}"
        ) from error
    if tensors.dtype_code(array.dtype) is None:
        raise InvalidArgument(
            f"{role} has dtype {array.dtype}; opwire carries {', '.join(tensors.DTYPE_CODES)}"
        )
    if type(value) is np.ndarray:
        return array
    if _hides_elements(value if isinstance(value, _NESTING) else array):
        raise InvalidArgument(
            f"{role} has masked elements, and an operator would use the values that the mask "
            "hides. Choose what stands in for them, as in x.filled(0) or x.filled(np.nan)"
        )
    return np.asarray(array)


def _hides_elements(value: Any) -> bool:
    """Whether it is a masked array with something masked, or a list that has one."""
    if isinstance(value, _NESTING):
        flat = all(issubclass(kind, int | float | np.generic) for kind in set(map(type, value)))
        return not flat and any(map(_hides_elements, value))
    mask = getattr(np.asanyarray(value), "mask", None)
    return isinstance(mask, np.ndarray | np.bool_) and mask.dtype == bool and bool(mask.any())

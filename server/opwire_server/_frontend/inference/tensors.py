"""The protocol's datatypes, and its two ways to carry a tensor's elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwire._wire import messages, tensors
from opwire._wire.parameters import brief
from opwire._wire.status import Reason
from opwire_server._errors import CallError, malformed

# datatype -> (dtype, its field in InferTensorContents)
_DATATYPES = {
    "FP16": ("float16", None),
    "BF16": ("bfloat16", None),
    "FP32": ("float32", "fp32_contents"),
    "FP64": ("float64", "fp64_contents"),
    "INT8": ("int8", "int_contents"),
    "INT16": ("int16", "int_contents"),
    "INT32": ("int32", "int_contents"),
    "INT64": ("int64", "int64_contents"),
    "UINT8": ("uint8", "uint_contents"),
    "UINT16": ("uint16", "uint_contents"),
    "BOOL": ("bool", "bool_contents"),
}
DATATYPE_OF_CODE = {tensors.DTYPE_CODES[dtype]: name for name, (dtype, _) in _DATATYPES.items()}


def read_type(model: str, tensor: Any) -> messages.TensorType:
    if tensor.datatype not in _DATATYPES:
        raise CallError(
            Reason.BAD_ARGUMENT,
            f"{model}: {brief(tensor.name)} has datatype {brief(tensor.datatype)}; "
            f"it must be one of {', '.join(_DATATYPES)}",
        )
    dtype, _ = _DATATYPES[tensor.datatype]
    return messages.TensorType(dtype=tensors.DTYPE_CODES[dtype], shape=tensor.shape)


def read_data(request: Any, raw_inputs: Sequence[memoryview]) -> Sequence[memoryview]:
    """The bytes of each input, whose types `read_type` has accepted."""
    model, inputs = request.model_name, request.inputs
    if not raw_inputs:
        return [_typed_contents(f"{model}: {brief(tensor.name)}", tensor) for tensor in inputs]
    if len(raw_inputs) != len(inputs) or any(tensor.contents.ListFields() for tensor in inputs):
        raise malformed(
            f"{model}: raw_input_contents has {len(raw_inputs)} entries for {len(inputs)} inputs; "
            "every input must come raw, or every one in its contents"
        )
    return raw_inputs


def _typed_contents(subject: str, tensor: Any) -> memoryview:
    dtype, field = _DATATYPES[tensor.datatype]
    for filled, _ in tensor.contents.ListFields():
        if filled.name != field:
            raise malformed(
                f"{subject} came in {filled.name}; "
                f"{tensor.datatype} must come in {field or 'raw_input_contents'}"
            )
    if field is None:
        return memoryview(b"")
    elements = getattr(tensor.contents, field)
    if np.dtype(dtype).kind == "f":
        return tensors.wire_bytes(np.array(elements, dtype))
    wide = np.array(elements, np.int64)
    narrow = wide.astype(dtype)
    if (changed := np.flatnonzero(narrow != wide)).size:  # The log must not get the value.
        raise malformed(f"{subject}: element {changed[0]} is beyond the range of {tensor.datatype}")
    return tensors.wire_bytes(narrow)

"""The Open Inference Protocol over plain gRPC, since tritonclient needs an older protobuf."""

import json

import grpc
import numpy as np

from opwire._wire.tensors import DTYPE_CODES, dtype_code, dtype_from_code, wire_bytes
from opwire_server._frontend.inference.messages import SERVICE, message_class
from opwire_server._frontend.inference.tensors import DATATYPE_OF_CODE

_DTYPES = {DATATYPE_OF_CODE[code]: dtype_from_code(code) for code in DTYPE_CODES.values()}
_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", float: "double_param"}


class RawClient:
    def __init__(self, server, token=None, credentials=None, server_name=None):
        """`server` is a running one, or an address."""
        address = server if isinstance(server, str) else str(server.addresses["inference_listen"])
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        if credentials:
            options.append(("grpc.default_authority", server_name))
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self._metadata = [("authorization", f"Bearer {token}")] if token else []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.channel.close()

    def start(self, method, serialized):
        reply = message_class(f"{method}Response").FromString
        call = self.channel.unary_unary(f"/{SERVICE}/{method}", response_deserializer=reply)
        return call.future(serialized, metadata=self._metadata, timeout=120)

    def start_with(self, method, requests):
        """A call whose request comes from an iterator, so that a test can hold it back."""
        call = self.channel.stream_unary(f"/{SERVICE}/{method}")
        return call.future(requests, metadata=self._metadata, timeout=120)

    def call(self, method, **fields):
        return self.start(method, serialize(method, fields)).result()

    def infer(self, model, **arguments):
        """Arrays are inputs, and the rest parameters. Returns the outputs by name."""
        return outputs_of(self.call("ModelInfer", **request_for(model, **arguments)))


def serialize(method, fields):
    return message_class(f"{method}Request")(**fields).SerializeToString()


def request_for(model, **arguments):
    arguments |= {f"arrays[{n}]": x for n, x in enumerate(arguments.pop("arrays", ()))}
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    return {
        "model_name": model,
        "inputs": [
            {"name": name, "datatype": DATATYPE_OF_CODE[dtype_code(x.dtype)], "shape": x.shape}
            for name, x in arrays.items()
        ],
        "raw_input_contents": [bytes(wire_bytes(x)) for x in arrays.values()],
        "parameters": {
            name: _parameter(value) for name, value in arguments.items() if name not in arrays
        },
    }


def outputs_of(response):
    return {
        output.name: np.frombuffer(data, _DTYPES[output.datatype]).reshape(output.shape)
        for output, data in zip(response.outputs, response.raw_output_contents, strict=True)
    }


def _parameter(value):
    if type(value) in _PARAMETER_FIELDS:
        return {_PARAMETER_FIELDS[type(value)]: value}
    return {"string_param": value if isinstance(value, str) else json.dumps(value)}

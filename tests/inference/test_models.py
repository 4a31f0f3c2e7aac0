"""Each operator as a model: results, parameters, metadata and refusals."""

import grpc
import ml_dtypes
import numpy as np
import pytest
from google.protobuf import descriptor_pool

import opwire
from opwire._wire import messages
from opwire_kernels.families import operators
from tests.inference.raw_client import outputs_of, request_for
from tests.support.images import method_arguments, operator_results

Code = grpc.StatusCode
ROW = np.array([1, 2], np.float32)
IMAGE = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
GRADIENT = {
    "x": IMAGE,
    "weight": np.ones((1, 1, 1, 1), np.float32),
    "offset": np.full((1, 2, 4, 4), 0.25, np.float32),
    "grad": IMAGE,
}


def refusal(raw, method="ModelInfer", **fields):
    with pytest.raises(grpc.RpcError) as caught:
        raw.call(method, **fields)
    return caught.value.code(), caught.value.details()


def typed(datatype, **contents):
    tensor = {"name": "x", "datatype": datatype, "shape": [2], "contents": contents}
    return {**request_for("pad", pad_width=[[1, 0]]), "inputs": [tensor]}


@pytest.mark.parametrize("name", operators())
def test_every_operator_gives_what_our_own_client_gets(raw, inference_server, name):
    arguments = {
        key: str(value) if isinstance(value, np.dtype) else value
        for key, value in next(iter(operators()[name].probes())).items()
    }
    with opwire.Client(inference_server.address) as client:
        expected = operator_results(getattr(client, name)(**method_arguments(arguments)))
    outputs = raw.infer(name, **arguments)
    several = isinstance(expected, tuple)
    assert list(outputs) == (list(operators()[name].outputs) if several else ["y"])
    for got, wanted in zip(outputs.values(), expected if several else [expected], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("name", operators())
def test_every_operator_is_described(raw, name):
    metadata = raw.call("ModelMetadata", name=name)
    inputs = ("arrays[0]", "arrays[1]") if name in ("concat", "stack") else operators()[name].inputs
    assert tuple(tensor.name for tensor in metadata.inputs) == inputs
    assert all(tensor.datatype and tensor.shape for tensor in [*metadata.inputs, *metadata.outputs])
    assert raw.call("ModelReady", name=name, version=metadata.versions[0]).ready
    assert raw.call("ModelConfig", name=name).config.name == name


def test_metadata_shows_a_typical_call(raw):
    resize = raw.call("ModelMetadata", name="resize")
    described = [(t.name, t.datatype, list(t.shape)) for t in [*resize.inputs, *resize.outputs]]
    assert described == [("x", "FP32", [-1] * 4), ("y", "FP32", [-1] * 4)]
    server = raw.call("ServerMetadata")
    assert (server.name, server.version) == ("opwire", opwire.__version__)


@pytest.mark.parametrize(("name", "version"), [("resnet", ""), ("resize", "2"), ("", "")])
def test_an_unknown_model_is_not_found(raw, name, version):
    assert not raw.call("ModelReady", name=name, version=version).ready
    for code, message in (
        refusal(raw, "ModelMetadata", name=name, version=version),
        refusal(raw, "ModelConfig", name=name, version=version),
        refusal(raw, model_name=name, model_version=version),
    ):
        assert code == Code.NOT_FOUND
        assert "resize_backward" in message


@pytest.mark.parametrize("size", [2, 2.0, "2", "[2, 2]", " [2,2] ", "(2, 2)"])
@pytest.mark.parametrize("flag", [True, 1, "true", "True"])
def test_parameters_may_be_strings(raw, size, flag):
    (y,) = raw.infer("resize", x=IMAGE, size=size, align_corners=flag, layout="NCHW").values()
    assert y.tolist() == [[[[0, 3], [12, 15]]]]


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (np.int64, 2**53 + 1, 2**53 + 1),
        (np.int64, str(-(2**53) - 9), -(2**53) - 9),
        (np.float32, "1.5", 1.5),
        (np.float32, "-inf", -np.inf),
        (np.float16, "NaN", np.nan),
        (ml_dtypes.bfloat16, 0.5, 0.5),
    ],
)
def test_a_number_keeps_its_value(raw, dtype, value, expected):
    y = raw.infer("pad", x=ROW.astype(dtype), pad_width=[[1, 0]], value=value)["y"]
    np.testing.assert_array_equal(y, np.array([expected, 1, 2], dtype), strict=True)


@pytest.mark.parametrize(
    ("datatype", "field", "elements"),
    [
        ("FP32", "fp32_contents", [0.5, -2]),
        ("FP64", "fp64_contents", [0.1, 1e300]),
        ("INT8", "int_contents", [-128, 127]),
        ("INT16", "int_contents", [-32768, 5]),
        ("INT32", "int_contents", [2**31 - 1, -1]),
        ("INT64", "int64_contents", [2**63 - 1, -(2**63)]),
        ("UINT8", "uint_contents", [0, 255]),
        ("UINT16", "uint_contents", [1, 65535]),
        ("BOOL", "bool_contents", [True, False]),
    ],
)
def test_typed_contents(raw, datatype, field, elements):
    response = raw.call("ModelInfer", **typed(datatype, **{field: elements}))
    assert response.outputs[0].datatype == datatype
    assert outputs_of(response)["y"].tolist() == [0, *elements]


def test_an_empty_batch(raw):
    assert raw.infer("resize", x=IMAGE[:0], size=2)["y"].shape == (0, 1, 2, 2)


def test_outputs_come_as_requested(raw):
    everything = raw.infer("deform_conv2d_backward_data", **GRADIENT)
    request = request_for("deform_conv2d_backward_data", **GRADIENT)
    wanted = [{"name": "mask_grad"}, {"name": "x_grad"}]
    response = raw.call("ModelInfer", **request, outputs=wanted, id="mine")
    assert response.id == "mine"
    assert list(outputs_of(response)) == ["mask_grad", "x_grad"]
    for name, array in outputs_of(response).items():
        np.testing.assert_array_equal(array, everything[name])


def test_hints_of_stock_clients_are_ignored(raw):
    hints = {"triton_enable_empty_final_response": True, "priority": 1, "timeout": 1000}
    assert raw.infer("pad", x=ROW, pad_width=[[0, 1]], **hints)["y"].tolist() == [1, 2, 0]


PAD = request_for("pad", x=ROW, pad_width=[[1, 0]])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (request_for("pad", x=ROW), "pad: pad_width is missing"),
        (request_for("pad", pad_width=[[1, 0]]), "pad: x is missing"),
        (request_for("pad", input=ROW, pad_width=[[1, 0]]), "'input' is no input; they are x"),
        (request_for("pad", x=ROW, widths=1), "'widths' is no parameter; they are pad_width"),
        (request_for("pad", x=ROW, pad_width="[[1, 0"), "pad_width is '[[1, 0'"),
        (request_for("pad", x=ROW, pad_width="[" * 1000), "pad_width is '[[["),
        (request_for("pad", x=ROW, pad_width=[[2, 0]], mode="reflect"), "reflect"),
        (request_for("pad", x=ROW, pad_width=[[1, 0]], mode=[1]), "mode is [1]; it must be one of"),
        (request_for("resize", x=IMAGE, size={"height": 1}), "size is {'height': 1}"),
        (request_for("cast", x=ROW, dtype="FP16"), "dtype is 'FP16'; it must be a NumPy dtype"),
        ({**PAD, "outputs": [{"name": "output"}]}, "'output' is no output; they are y"),
        ({**PAD, "raw_input_contents": [bytes(7)]}, "pad: x came with 7 bytes"),
        ({**PAD, "raw_input_contents": [bytes(8)] * 2}, "has 2 entries for 1 inputs"),
        ({**typed("FP32", fp32_contents=[1, 2]), "raw_input_contents": [bytes(8)]}, "every input"),
        (typed("BYTES"), "datatype 'BYTES'; it must be one of FP16"),
        (typed("FP32", fp32_contents=[1]), "pad: x came with 4 bytes"),
        (typed("FP32", fp64_contents=[1, 2]), "FP32 must come in fp32_contents"),
        (typed("FP16", fp32_contents=[1, 2]), "FP16 must come in raw_input_contents"),
        (typed("UINT8", uint_contents=[1, 300]), "element 1 is beyond the range of UINT8"),
    ],
)
def test_a_bad_request_names_its_fault(raw, fields, words):
    code, message = refusal(raw, **fields)
    assert code == Code.INVALID_ARGUMENT
    assert words in message


@pytest.mark.parametrize("serialized", [b"\x0a", b"\x0a\x05pad", b"\x08\x01", b"\x0a\x01\xff"])
def test_bytes_that_are_no_request(raw, serialized):
    assert raw.start("ModelInfer", serialized).code() == Code.INVALID_ARGUMENT


def test_an_extension_that_would_change_the_result_is_refused(raw):
    output = {"name": "y", "parameters": {"classification": {"int64_param": 3}}}
    code, message = refusal(raw, **PAD, outputs=[output])
    assert code == Code.UNIMPLEMENTED
    assert "'classification'" in message


@pytest.mark.parametrize("pool", [descriptor_pool.Default(), messages.POOL])
def test_the_messages_stay_in_their_own_pool(raw, pool):
    assert raw.call("ServerLive").live
    with pytest.raises(KeyError):
        pool.FindMessageTypeByName("inference.ModelInferRequest")

"""Loads that are hard to share a server with, for `holds.measure`."""

import functools
import io
import itertools

import numpy as np
from PIL import Image

import opwire
from opwire_kernels.tensors import FLOAT16, FLOAT32, INT8, spec
from opwire_server._config.limits import Limits
from opwire_server._frontend.inference.messages import MAX_DECODED_BYTES
from tests.inference.raw_client import RawClient, request_for, serialize
from tests.stress.odd_calls import OddCall
from tests.tenancy.team import connect, token
from tests.tenancy.wire import MIB


def single(odd, algorithm=None):
    """Its inputs and results stay on the server, so that the device is kept busy."""

    def load(client):
        stored = {name: x if x is None else client.put(x) for name, x in odd.arrays().items()}
        if "arrays" in odd.arguments:  # One list holds all of its inputs.
            stored = {"arrays": list(stored.values())}
        arguments = {**odd.arguments, **stored}
        options = {"algorithm": {odd.operator: algorithm}} if algorithm else {}

        def call(client):
            graph = client.with_options(**options).graph()
            values = getattr(graph, odd.operator)(**arguments)
            _run_and_free(graph, values if isinstance(values, tuple) else [values])

        return call

    return load


def _run_and_free(graph, values):
    for result in graph.run([opwire.keep(value) for value in values]):
        result.free()


def _floats(**shapes):
    return {name: spec(shape, FLOAT32) for name, shape in shapes.items()}


def _huge_filter(client):
    """Two bytes of input make a filter of 256 MiB."""

    def call(client):
        graph, side = client.graph(), 1 << 14
        weight = graph.pad(np.ones((1,) * 5, INT8), [(0, 0)] * 3 + [(0, side - 1)] * 2)
        window = {"stride": side, "padding": side // 2}
        scales = {"x_scale": 1, "weight_scale": 1, "out_scale": 1}
        graph.run(graph.batch_conv_bias(np.ones((1,) * 4, INT8), weight, **window, **scales))

    return call


def _longest_graph(client):
    """Each is a new program, so the server plans every node of it."""
    sides = itertools.count(8)

    def call(client):
        graph, x, first = client.graph(), np.ones((1, 1, 8, 8), FLOAT32), next(sides)
        for number in range(Limits.nodes):
            x = graph.resize(x, (first, 8 + number % 100), mode="cubic")
        graph.run(x)

    return call


def _longest_plan(client):
    """Only planned, and so again and again. Each node has a shape of its own."""
    widths = itertools.count(1)

    def call(client):
        graph, one = client.graph(), np.ones((1, 1, 1, 1), FLOAT32)
        x = graph.pad(one, [(0, 0)] * 3 + [(0, next(widths))])
        for _ in range(Limits.nodes // 3):
            x = graph.pad(x, [(0, 0)] * 3 + [(0, 7)])
            offset = graph.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)])
            x, _, _ = graph.deform_conv2d_backward_data(x, one, offset, None, x)
        graph.plan(x)

    return call


def _widest_graph(client):
    """Each is a new program, with the most inputs and results."""
    widths = itertools.count(1)

    def call(client):
        graph, width = client.graph(), [(0, next(widths))]
        graph.run([graph.pad(np.ones(1, INT8), width) for _ in range(Limits.inputs)])

    return call


def _tiny_files(client):
    """Decoding them is nearly all Python."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "jpeg")
    return lambda client: client.decode_images([file.getvalue()] * 1024, 4)


def _most_remote_tensors(server, client):
    """A client that has all that a tenant may keep leaves, and the server frees them."""
    leaving = connect(server, "ann")
    graph, x = leaving.graph(), np.ones(1, INT8)
    values = [opwire.keep(graph.pad(x, [(0, 1)])) for _ in range(Limits.results)]
    kept = [graph.run(values) for _ in range(Limits.stored_tensors_per_tenant // len(values))]

    def call(client):
        leaving.close()
        client.info()

    call.kept = kept  # Otherwise they would be freed at once.
    return call


def _open_inference(server, request, client):
    serialized = serialize("ModelInfer", request())

    def call(client):
        with RawClient(server.ready["inference_listen"], token("ann")) as stock:
            stock.start("ModelInfer", serialized).result()

    return call


def _largest_raw_request():
    return request_for("pad", x=np.ones(31 * MIB, INT8), pad_width=[[0, 1]])


def _largest_typed_request():
    x = np.ones(MAX_DECODED_BYTES - 1024, INT8)
    request = request_for("pad", x=x, pad_width=[[0, 1]]) | {"raw_input_contents": []}
    request["inputs"][0]["contents"] = {"int_contents": x.tolist()}
    return request


def loads(server, short):
    """By name."""
    layer = _floats(x=(2, 256, 64, 64), weight=(256, 256, 3, 3), offset=(2, 18, 64, 64))
    denormal = OddCall("deform_conv2d", {**layer, "padding": 1}, "denormal")
    few = {
        "a layer of denormal values": single(denormal),
        "a huge filter": _huge_filter,
        "the longest graph": _longest_graph,
    }
    if short:
        return few
    wide = _floats(x=(1, 1, 8, 8), weight=(1, 1, 1, 4096, 4096))
    taps = _floats(x=(1, 1, 1, 1), weight=(1, 1, 2048, 2048), offset=(1, 2 << 22, 1, 1))
    taps |= {**_floats(grad=(1, 1, 1, 1)), "stride": 2, "padding": 1024}
    empty = _floats(x=(0, 8192, 1, 1), offset=(0, 2, 1, 1), grad=(0, 16384, 1, 1))
    ranks = {**_floats(x=(8, 1, 1, 1, 1, 1, 1)), "pad_width": [(0, 0)] * 2 + [(10, 10)] * 5}
    calls = (
        OddCall("batch_conv_bias", {**wide, "stride": 4096, "padding": 6000}),
        OddCall("deform_conv2d_backward_data", taps),
        OddCall("deform_conv2d_backward_filter", {**empty, "weight_shape": (16384, 8192, 1, 1)}),
        OddCall("pad", {**ranks, "mode": "replicate"}),
    )
    reference = OddCall("resize", {**_floats(x=(1, 3, 512, 512)), "size": 1024, "mode": "cubic"})
    strip = {"x": spec((1, 1, 9, 2), FLOAT16), "weight": spec((1, 1, 2, 1), FLOAT16)}
    tiles = OddCall("conv2d", {**strip, "padding": (0, 3 << 20), "dilation": (2, 3)}, "denormal")
    labels = OddCall("one_hot", {"index": spec(5_000_000, INT8), "classes": 1})
    return {
        **few,
        **{str(call): single(call) for call in calls},
        "a reference": single(reference, "naive"),
        "a reference with many labels": single(labels, "naive"),
        "many tiny tiles": single(tiles, "gemm"),
        "the longest plan": _longest_plan,
        "the widest graph": _widest_graph,
        "tiny files": _tiny_files,
        "the most remote tensors": functools.partial(_most_remote_tensors, server),
        "raw Open Inference": functools.partial(_open_inference, server, _largest_raw_request),
        "typed Open Inference": functools.partial(_open_inference, server, _largest_typed_request),
    }

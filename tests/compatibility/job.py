"""Every kind of call that the release had, written against its public interface alone.

    python job.py ADDRESS FILE

pickles the outcomes of both clients. It runs under the released client too, so it imports nothing
else from this checkout. Operators are pinned to `naive`, which needs no compiling.
"""

import asyncio
import contextlib
import inspect
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import opwire

# What the job needs of a server. A tenant's token is "secret-of-NAME".
TENANTS = {"ann": "", "bob": 'memory = "1MiB"'}
WORK_LIMIT = 1e9

_random = np.random.default_rng(0)


def _floats(*shape):
    return _random.standard_normal(shape, np.float32)


def _integers(*shape, low=-9, high=9, dtype=np.int8):
    return _random.integers(low, high, shape, dtype)


X, INDEX = _floats(2, 4, 6, 5), _integers(2, 6, 5, low=0, high=4, dtype=np.int64)
LARGE = _floats(1, 5, 512, 512)  # Too large for one message, so a call that has it is streamed.
FRAMES = _integers(2, 36, 64, 3, low=0, high=256, dtype=np.uint8)
WIDTHS = [(0, 0), (0, 0), (1, 2), (2, 0)]
WEIGHT, GRAD = _floats(6, 2, 3, 2), _floats(2, 6, 3, 3)
OFFSET, MASK = _floats(2, 12, 3, 3), _floats(2, 6, 3, 3)
WINDOW = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2), "flip": True}
SCALES = {"x_scale": 0.5, "weight_scale": 0.25, "z_scale": 2.0, "out_scale": 1.5}
DTYPES = "float16", ml_dtypes.bfloat16, "float32", "int8", "uint8", "int32"
LAYOUTS = "NHWC", "NCHW4", "NCHW44", "NCHW88", "NHWCD4"
RESIZE_MODES = "nearest", "nearest-exact", "linear", "cubic", "lanczos4", "area"
_INT8_LAYER = [
    _integers(2, 1, 6, 5, 4),
    _integers(2, 4, 1, 3, 2, 4),
    _integers(1, 1, 1, 1, 4, dtype=np.int32),
    _integers(2, 1, 3, 3, 4),
]
# (operator, arguments, keywords). Between them they set every parameter, to each of its names.
CALLS = [
    ("pad", [X, WIDTHS], {"value": 1.5}),
    *[("pad", [X, WIDTHS], {"mode": mode}) for mode in ("replicate", "reflect")],
    ("pad_backward", [X, WIDTHS], {"mode": "reflect"}),
    ("indexing_one_hot", [X, INDEX, 1], {}),
    ("indexing_set_one_hot", [X, INDEX.astype(np.int32), _floats(2, 1, 6, 5), -3], {}),
    *[("resize", [X, (4, 3)], {"mode": mode}) for mode in RESIZE_MODES],
    ("resize", [X, 9], {"align_corners": True}),
    ("resize", [X, 2], {"layout": "NHWC", "antialias": True}),
    ("resize_backward", [X, (3, 4)], {"mode": "cubic", "align_corners": True}),
    ("resize_backward", [X, 9], {"layout": "NHWC", "antialias": True}),
    ("deform_conv2d", [X, WEIGHT, OFFSET, MASK, _floats(6)], WINDOW),
    ("deform_conv2d_backward_data", [X, WEIGHT, OFFSET, MASK, GRAD], WINDOW),
    ("deform_conv2d_backward_filter", [X, OFFSET, None, GRAD, WEIGHT.shape], WINDOW),
    *[
        ("batch_conv_bias", [X, _floats(2, 3, 4, 3, 2)], {**WINDOW, "activation": activation})
        for activation in ("identity", "relu", "h_swish", "sigmoid")
    ],
    ("batch_conv_bias", _INT8_LAYER, {**WINDOW, **SCALES, "layout": "NCHW4"}),
    *[("cast", [X, dtype], {"scale": 20, "shift": 3}) for dtype in DTYPES],
    *[("relayout", [_floats(2, 8, 3, 5), "NCHW", layout], {}) for layout in LAYOUTS],
]
NAIVE = {operator: "naive" for operator, _, _ in CALLS}


async def _done(result):
    """Lets one job serve both clients."""
    return await result if inspect.isawaitable(result) else result


async def _operators(client):
    client = client.with_options(algorithm=NAIVE)
    for number, (operator, arguments, keywords) in enumerate(CALLS):
        yield f"{operator} {number}", await _done(getattr(client, operator)(*arguments, **keywords))
    for operator, arguments, keywords in {call[0]: call for call in CALLS}.values():
        graph = client.graph()
        values = getattr(graph, operator)(*arguments, **keywords)
        values = values if isinstance(values, tuple) else (values,)
        *results, echo = await _done(graph.run([*values, LARGE]))
        yield f"{operator}, streamed", results, np.array_equal(echo, LARGE)


async def _graphs(client):
    reports = []
    client = client.with_options(algorithm=NAIVE, progress=lambda *report: reports.append(report))
    graph = client.graph()
    small = graph.resize(graph.cast(FRAMES, "float32"), 16, layout="NHWC", antialias=True)
    batch = graph.cast(graph.relayout(small, "NHWC", "NCHW"), "float32", scale=1 / 255)
    yield "three operators", await _done(graph.run([batch, small]))
    yield "large both ways", await _done(client.pad(LARGE, WIDTHS)), reports[-1]
    for turn in "first", "second":  # A client may remember that the result needs a stream.
        yield f"large result, {turn}", await _done(client.resize(X, 400, mode="nearest"))
    yield "empty", await _done(client.pad(X[:0], WIDTHS))


async def _plans(client):
    options = {"deterministic": True, "tf32": True, "workspace_limit": 1 << 28}
    for number, (operator, arguments, keywords) in enumerate(CALLS):
        graph = client.with_options(**options).graph()
        plan = await _done(graph.plan(getattr(graph, operator)(*arguments, **keywords)))
        (node,) = plan.nodes
        types = [(output.shape, output.dtype) for output in node.outputs]
        counted = plan.peak_memory > 0 and plan.work > 0
        yield f"{operator} {number}", node.operator, types, set(node.usable_algorithms), counted


async def _remote_tensors(client):
    client = client.with_options(algorithm=NAIVE)
    small, large = await _done(client.put(X)), await _done(client.put(LARGE))
    yield "as input", await _done(client.pad(small, WIDTHS))
    graph = client.graph()
    padded = graph.pad(large, WIDTHS)
    yield "in a plan", (await _done(graph.plan(padded))).nodes[0].outputs[0].shape
    kept = await _done(graph.run(opwire.keep(padded)))
    yield "kept", kept.shape, kept.dtype, await _done(kept.numpy())
    yield "stored", (await _done(client.info())).stored_tensors
    for tensor in small, large, kept:
        await _done(tensor.free())
    yield "freed", (await _done(client.info())).stored_tensors


async def _info(client):
    info = await _done(client.info())
    yield "server", info.device, info.tenant, set(info.limits)
    for operator in NAIVE:
        yield operator, set(info.operators[operator].algorithms)


async def _errors(client, connect):
    naive = client.with_options(algorithm=NAIVE)
    cramped = naive.with_options(workspace_limit=0)
    bob, stranger, nobody = connect("secret-of-bob"), connect("a-guess"), connect("")
    too_far = np.full((1, 512, 512), 5, np.int32)
    heavy = [np.zeros(shape, np.float32) for shape in [(1, 256, 64, 64), (256, 256, 3, 3)]]
    anns = await _done(client.put(X))
    calls = {
        "argument, unary": lambda: naive.pad(X, WIDTHS[1:]),
        "argument, streamed": lambda: naive.pad(LARGE, WIDTHS[1:]),
        "index, unary": lambda: naive.indexing_one_hot(X, INDEX + 4, 1),
        "index, streamed": lambda: naive.indexing_one_hot(LARGE, too_far, 1),
        "algorithm": lambda: cramped.pad(X, WIDTHS),
        "work": lambda: client.deform_conv2d(*heavy, np.zeros((1, 18, 62, 62), np.float32)),
        "quota": lambda: bob.put(LARGE),
        "another's tensor": lambda: bob.pad(anns, WIDTHS),
        "wrong token, unary": lambda: stranger.pad(X, WIDTHS),
        "wrong token, streamed": lambda: stranger.pad(LARGE, WIDTHS),
        "no token": nobody.info,
    }
    for name, call in calls.items():
        try:
            yield name, await _done(call())
        except opwire.Error as error:
            yield name, type(error).__name__, error.reason, f"(call {error.call_id})" in str(error)
    await _done(anns.free())


async def _run(kind, address, options):
    async with contextlib.AsyncExitStack() as clients:

        def connect(token):
            client = kind(address, token, timeout=300, **options)
            clients.push_async_callback(lambda: _done(client.close()))
            return client

        ann = connect("secret-of-ann")
        parts = {
            "operators": _operators(ann),
            "graphs": _graphs(ann),
            "plans": _plans(ann),
            "remote tensors": _remote_tensors(ann),
            "info": _info(ann),
            "errors": _errors(ann, connect),
        }
        return {
            f"{kind.__name__}: {part}: {name}": outcome
            for part, steps in parts.items()
            async for name, *outcome in steps
        }


def outcomes(address, **options):
    """What each call gave, by its name. A set holds names, to which a later version may add."""
    blocking = asyncio.run(_run(opwire.Client, address, options))
    return blocking | asyncio.run(_run(opwire.AsyncClient, address, options))


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(pickle.dumps((opwire.__file__, outcomes(sys.argv[1]))))

"""A large call pauses often, and its temporaries stay within what its plan reserves."""

import tracemalloc

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu import device as cpu_device
from opwire_kernels.engine import Engine
from opwire_kernels.ops.arrays import OPERATORS
from tests.kernels.arrays import oracle

SIZE = 1 << 20
SHAPES = {"long": (1, SIZE, 1), "wide": (1, 4, SIZE // 4), "tall": (SIZE // 4, 2, 2)}


def arguments_of(operator, shape, dtype):
    x = np.ones(shape, "int8" if operator.name.startswith("bitwise") else dtype)
    index = np.zeros(shape, np.int32)
    special = {
        "reshape": {"shape": -1},
        "broadcast_to": {"shape": (2, *shape)},
        "permute_dims": {"axes": (2, 1, 0)},
        "getitem": {"key": np.s_[:, ::-1]},
        "take": {"indices": index[0, :, 0].copy(), "axis": 1},
        "take_along_axis": {"indices": index, "axis": 1},
        "top_k": {"k": 2, "axis": 1},
    }
    if operator.name in ("concat", "stack"):
        return {"arrays": [x, index], "axis": 1}
    if operator.name == "one_hot":
        return {"index": index, "classes": 2}
    if operator.name in special:
        return {"x": x, **special[operator.name]}
    if len(operator.inputs) == 1 and operator.name not in oracle.UNARY.split():
        return {"x": x, "axis": 1}
    return dict.fromkeys(operator.inputs, x)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.name)
def test_the_cpu_pauses_and_needs_little_beside_its_workspace(monkeypatch, operator, shape):
    monkeypatch.setattr(cpu_device, "SLICE_SECONDS", -1)
    engine, pauses = Engine(cpu_device.CpuDevice(threads=1)), []
    # float16 is computed in float32, so it has the most temporaries.
    arguments = arguments_of(operator, SHAPES[shape], np.float16)
    options = Options(algorithm="stepwise", workspace_limit=1 << 20)
    plan = engine.plan_arrays(operator.name, arguments, options)
    inputs, _ = operator.split(arguments)
    tracemalloc.start()
    try:
        results = engine.run(plan, inputs, lambda: pauses.append(1))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(pauses) >= 3
    assert peak <= sum(result.nbytes for result in results) + plan.workspace + (256 << 10)


@pytest.mark.parametrize("ignore", [None, 1])
def test_the_reference_of_one_hot_compares_no_python_objects(ignore):
    """NumPy holds the GIL for those, and so a reference would stop every thread of a server."""

    class Watched(np.ndarray):
        def __eq__(self, other):
            compared.append(np.asarray(other).dtype)
            return np.asarray(self) == other

        __hash__ = None

    engine, compared = Engine(cpu_device.CpuDevice(threads=1)), []
    index = np.array([2, 0]).view(Watched)
    plan = engine.plan_arrays(
        "one_hot", {"index": index, "classes": 3, "ignore": ignore}, Options()
    )
    (hot,) = plan.operator.expected(plan.problem, [index])
    assert hot.tolist() == [[0, 0, 1], [1, 0, 0]]
    assert {dtype.kind for dtype in compared} == {"i"}

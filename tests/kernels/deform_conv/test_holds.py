"""A call can pause along whichever axis is long, and its results stay right when it does."""

import math

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu import device as cpu_device
from opwire_kernels.engine import Engine
from opwire_kernels.tensors import FLOAT16, FLOAT32, spec
from tests.kernels.deform_conv.calls import OPERATORS, call, layer
from tests.stress.hold_search import finds_on_gpu
from tests.stress.odd_calls import OddCall


def shapes(batch=1, channels=1, filters=1, size=1, groups=1, deformable_groups=1, side=1):
    """A layer whose taps all lie on an image of one pixel, or whose image is `side` pixels wide."""
    taps = deformable_groups * size * size
    tensors = {
        "x": (batch, channels, side, side),
        "weight": (filters, channels // groups, size, size),
        "offset": (batch, 2 * taps, 1, 1),
        "grad": (batch, filters, 1, 1),
    }
    specs = {name: spec(shape, FLOAT32) for name, shape in tensors.items()}
    return {**specs, "padding": size // 2, "stride": side + 1}


def one_long_axis(length):
    side = math.isqrt(length)
    return {
        "taps": shapes(size=side),
        "channels": shapes(channels=length),
        "filters": shapes(filters=length),
        "groups": shapes(channels=length, filters=length, groups=length),
        "deformable groups": shapes(channels=length, deformable_groups=length),
        "weights": shapes(channels=side, filters=side),
        "image": shapes(side=side),
        "batch": shapes(batch=length),
    }


def count_pauses(monkeypatch, operator, arguments):
    """With every chance to pause taken."""
    monkeypatch.setattr(cpu_device, "SLICE_SECONDS", -1)
    monkeypatch.setattr(cpu_device.CpuRun, "parallel", lambda _, task, n, *__, **___: task(0, 0, n))
    engine, pauses = Engine(cpu_device.CpuDevice(threads=1)), []
    plan = engine.plan_arrays(operator, arguments, Options())
    engine.run(plan, plan.operator.split(arguments)[0], lambda: pauses.append(None))
    return len(pauses)


@pytest.mark.slow
@pytest.mark.parametrize("axis", ["taps", "channels", "filters", "groups", "deformable groups"])
@pytest.mark.parametrize("operator", OPERATORS)
def test_one_position_is_cut_on_the_cpu(monkeypatch, operator, axis):
    def pauses(length):
        odd = OddCall(operator, call(operator, one_long_axis(length)[axis]))
        return count_pauses(monkeypatch, operator, {**odd.arguments, **odd.arrays()})

    assert pauses(1 << 21) >= pauses(4) + 4


@pytest.mark.parametrize(("x_scale", "other_scale"), [(1e-39, 1), (1e-20, 1e-20)])
@pytest.mark.parametrize("operator", OPERATORS)
def test_products_of_tiny_values_take_short_steps(monkeypatch, operator, x_scale, other_scale):
    tensors = layer((1, 64, 16, 16), 128)
    tensors["x"] = np.abs(tensors["x"])
    usual = count_pauses(monkeypatch, operator, call(operator, tensors))
    scales = {"x": x_scale, "weight": other_scale, "grad": other_scale}
    if operator.endswith("data"):
        scales["grad"] = x_scale
    tensors.update({name: tensors[name] * np.float32(scale) for name, scale in scales.items()})
    assert count_pauses(monkeypatch, operator, call(operator, tensors)) >= usual + 3


@pytest.mark.parametrize("axis", one_long_axis(1))
@pytest.mark.parametrize("operator", OPERATORS)
def test_no_launch_is_long(operator, axis):
    length = 1 << (34 if axis in ("image", "weights") else 30)
    finds = list(finds_on_gpu(OddCall(operator, call(operator, one_long_axis(length)[axis]))))
    assert finds
    assert [str(find) for find in finds if find.is_over] == []


@pytest.fixture
def tiny_steps(monkeypatch):
    """Cuts small calls as if they were huge."""
    for name, value in {
        "ops.deform_conv.cpu.sampling._PART_VECTORS": 16,
        "ops.deform_conv.cpu.copies.STEP_ELEMENTS": 16 * 256,
        "ops.deform_conv.cpu.STEP_ELEMENTS": 50,
        "devices.cpu.products._SMALL_BLOCK": 20_000,
        "devices.cpu.products._LARGE_BLOCK": 20_000,
        "devices.cuda.products._MOST_BLOCK_COST": 20_000,
        "ops.deform_conv.cuda.launches._MOST_TILES": 1,
    }.items():
        monkeypatch.setattr(f"opwire_kernels.{name}", value)
    monkeypatch.setattr(cpu_device, "SLICE_SECONDS", -1)
    monkeypatch.setattr("opwire_kernels.devices.cuda.gpu.GpuRun._launch_work", 1)


@pytest.mark.parametrize(
    "options",
    [{}, {"groups": 2, "deformable_groups": 2, "flip": True}, {"dtype": FLOAT16, "groups": 5}],
    ids=str,
)
@pytest.mark.parametrize("operator", OPERATORS)
def test_results_are_right_when_every_loop_is_cut(backend, tiny_steps, operator, options):
    backend.check(operator, **call(operator, layer((2, 40, 6, 7), 30, size=(2, 3), **options)))


@pytest.mark.parametrize("operator", OPERATORS)
def test_more_channels_than_one_launch_takes(backend, operator):
    tensors = layer((1, 2**16 + 40, 2, 2), 1, size=(1, 1), padding=0, stride=(1, 2))
    tensors["offset"] = np.abs(tensors["offset"]) % 1
    backend.check(operator, **call(operator, tensors))


def test_many_filters_are_packed_in_steps(cpu):
    tensors = layer((2, 1, 2, 2), 70_000, size=(1, 1), padding=0)
    for operator in OPERATORS:
        cpu.check(operator, **call(operator, tensors))

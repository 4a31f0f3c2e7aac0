"""The interpreter passes each kernel while it is right, and catches it once it is not."""

import functools
import re

import numpy as np
import pytest

from opwire_kernels import families
from opwire_kernels.devices.cuda.kernel import Kernel, Module
from opwire_kernels.errors import DeviceFaultError
from opwire_kernels.sources import SOURCE_ROOT
from tests.emulator.planted import BUGS
from tests.sass import SassError, device, machine
from tests.sass.decoding import decode
from tests.sass.small_kernels import HERE, functions, run

TILE = 64
RAMP = np.arange(TILE, dtype=np.float32)


def run_planted(name, *arguments, **sizes):
    data = RAMP.copy()
    function = (functions(BUGS.path) | functions(HERE / "planted_bugs.cu"))[name]
    run(function, data, *arguments, shared=RAMP.nbytes if "dynamic" in name else 0, **sizes)
    return data


@pytest.mark.parametrize(
    ("kernel", "threads", "right", "wrong", "report"),
    [
        ("write_at", 1, TILE - 1, TILE, "out of bounds: 4 bytes of global memory .*STG"),
        ("write_at", 1, 0, -1, "out of bounds: 4 bytes of global"),
        ("read_at", 1, TILE - 1, TILE, "out of bounds: 4 bytes of global memory .*LDG"),
        ("write_dynamic_shared_at", 1, TILE - 1, TILE, "shared memory at 256, of 256"),
        ("write_dynamic_shared_at", 1, 0, -1, "shared memory at -4, of 256"),
        ("load_vector_at", 1, 4, 2, "misaligned address: 16 bytes .*LDG"),
        ("store_vector_at", 1, 4, 2, "misaligned address: 16 bytes .*STG"),
        ("share_one_cell", TILE, 32, 33, "race in shared memory: another warp wrote"),
        ("load_matrix_in_first_lanes", TILE, 32, 16, "divergent warp"),
        ("count_in_twos", 1, 1000, 1001, "endless loop"),
        ("sleep_for", 1, 0, 100, "unknown instruction NANOSLEEP"),
        ("trap_if", 1, 0, 1, "the kernel trapped"),
    ],
)
def test_a_fault_is_reported(monkeypatch, kernel, threads, right, wrong, report):
    monkeypatch.setattr(machine, "MAX_STEPS", 10_000)
    run_planted(kernel, right, threads=threads)
    with pytest.raises(SassError, match=report):
        run_planted(kernel, wrong, threads=threads)


def test_one_thread_of_many_that_strays_is_found():
    run_planted("accumulate", threads=TILE)
    with pytest.raises(SassError, match="out of bounds"):
        run_planted("accumulate", threads=TILE + 1)


@pytest.mark.parametrize("distance", [1, 32, TILE - 1])
@pytest.mark.parametrize(
    ("barriers", "earlier"), [((False, True), "wrote"), ((True, False), "read")]
)
def test_either_missing_barrier_is_a_race(distance, barriers, earlier):
    rotated = run_planted("rotate_twice", distance, True, True)
    np.testing.assert_array_equal(rotated, np.roll(RAMP, -2 * distance))
    with pytest.raises(SassError, match=f"race in shared memory: another warp {earlier}"):
        run_planted("rotate_twice", distance, *barriers)


def test_shared_memory_is_poisoned_anew_for_each_block():
    data = run_planted("fill_dynamic_shared_in_first_blocks", 1, blocks=2, threads=1)
    np.testing.assert_array_equal(data[:2], [1, np.nan])


@pytest.mark.parametrize("arguments", [[], [np.int32(0)], [0, 0]])
def test_arguments_of_the_wrong_size_are_refused(arguments):
    with pytest.raises(SassError, match=r"takes arguments of \[8, 8\] bytes"):
        run_planted("write_at", *arguments)


def test_a_block_past_the_launch_bounds_is_refused():
    run_planted("one_warp_at_most", threads=32)
    with pytest.raises(SassError, match="allows 32 threads"):
        run_planted("one_warp_at_most", threads=33)


@pytest.mark.parametrize(
    "line", ["FADD.NEW R0, R1, R2", "FADD R0, R1, R2, R3", "FADD R0, R1, R2.NEW"]
)
def test_an_unknown_form_of_a_known_instruction_is_never_guessed(line):
    decode("FADD R0, R1, R2")
    with pytest.raises(SassError, match="unknown"):
        decode(line)


def test_the_device_reports_a_bad_access_as_a_fault(sass):
    gpu = sass.device
    arguments = [gpu.from_host(RAMP), np.int64(TILE)]
    with pytest.raises(DeviceFaultError, match="write_at: out of bounds"):
        gpu.launch(BUGS.kernel("write_at"), (1, 1, 1), (1, 1, 1), arguments, 0)


def with_headers(path, seen):
    """A source with the text of its family's headers in place of their #include lines."""

    def include(found):
        header = SOURCE_ROOT / found[1]
        if header.parent != path.parent:
            return found[0]
        return "" if header in seen else with_headers(header, seen)

    seen.add(path)
    return re.sub(r'#include "(.*)"', include, path.read_text().replace("#pragma once", ""))


def plant(monkeypatch, folder, family, pattern, replacement):
    """Makes the device compile a family's kernels from copies with a change."""
    for source in (SOURCE_ROOT / "ops" / family).rglob("*.cu"):
        text = with_headers(source, set())
        if (changed := re.sub(pattern, replacement, text)) != text:
            # The change may need more registers, and the interpreter runs no code that spills.
            unbounded = re.sub(r"(__launch_bounds__\(\w+),[^)]*", r"\1", changed)
            (folder / source.name).write_text(unbounded)
    assert any(folder.iterdir()), f"nothing in {family} matches {pattern}; plant the bug anew"
    function_of = device.function_of

    @functools.cache
    def planted_function_of(kernel):
        if (copy := folder / kernel.module.path.name).exists():
            kernel = Kernel(Module(copy, [kernel.name]), kernel.name)  # One alone compiles sooner.
        return function_of(kernel)

    monkeypatch.setattr(device, "function_of", planted_function_of)


@pytest.mark.parametrize(
    ("family", "operator", "pattern", "replacement"),
    [
        pytest.param(
            "batch_conv",
            "batch_conv_bias",
            r"(mma\.sync\.aligned\.m16n8[^;]*?\}, *\{)(%\d+), *(%\d+)",
            r"\1\3, \2",
            id="swapped operands of the inline PTX mma",
        ),
        pytest.param(
            "deform_conv",
            "deform_conv2d_backward_data",
            r"atomicAdd\((?=\s*reinterpret_cast<float4\s*\*>)",
            "[](float4* sum, float4 v) { atomicAdd(sum, make_float4(v.x, v.y, v.w, v.z)); }(",
            id="swapped elements of the float4 atomic",
        ),
    ],
)
def test_the_probes_find_a_bug_in_code_that_only_nvrtc_compiles(
    sass, monkeypatch, tmp_path, family, operator, pattern, replacement
):
    """tests/kernels/test_cases.py shows that they pass without it."""
    plant(monkeypatch, tmp_path, family, pattern, replacement)
    with pytest.raises(AssertionError, match="elements are wrong"):  # noqa: PT012 - any probe may find it
        for call in families.operators()[operator].probes():
            sass.check(operator, **call)

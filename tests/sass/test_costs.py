"""The counters agree with counts made by hand, and a count past its limit fails the command."""

import numpy as np
import pytest

from opwire_kernels.algorithms import Target
from opwire_kernels.devices.cuda.gpu import BLOCK, MAX_CACHED_BYTES
from opwire_kernels.devices.cuda.kernel import Module
from opwire_kernels.tensors import spec
from tests.sass import costs
from tests.sass.counting import CountingGpu, measure
from tests.sass.occupancy import occupancy
from tests.sass.rows import Limits, Row, all_rows, noise
from tests.sass.small_kernels import HERE, functions, run
from tests.support import machine_code

COPY = Module(HERE / "counted.cu", ["copy_words"]).kernel("copy_words")

pytestmark = pytest.mark.usefixtures("sass")  # Skips where the tools are missing.


def kernel(name):
    return functions(HERE / "counted.cu")[name]


def zeros(count):
    return np.zeros(count, np.uint32)


@pytest.mark.parametrize(
    ("stride", "shift", "sectors"), [(1, 0, 4), (1, 1, 5), (2, 0, 8), (8, 0, 32), (0, 0, 1)]
)
def test_each_warp_pays_for_the_sectors_that_it_touches(stride, shift, sectors):
    counts = run(kernel("copy_words"), zeros(2048), zeros(192), stride, shift, blocks=3)
    assert (counts["read"], counts["wrote"], counts["updated"]) == (6 * sectors, 6 * 4, 0)


def test_atomics_count_apart():
    counts = run(kernel("add_to_first"), zeros(1))
    assert (counts["read"], counts["wrote"], counts["updated"]) == (0, 0, 2)


@pytest.mark.parametrize(("threads", "warps"), [(1, 3), (32, 3), (33, 6)])
def test_straight_code_counts_once_for_each_warp(threads, warps):
    copy = kernel("copy_words")
    counts = run(copy, zeros(99), zeros(99), 1, 0, blocks=3, threads=threads)
    assert counts["instructions"] == warps * (copy.lines.index("EXIT") + 1)


def test_a_warp_pays_for_its_longest_loop_and_then_runs_as_one_again():
    turns = np.array([*range(32), *[0] * 31, 5], np.int32)
    counts = run(kernel("square_repeatedly"), zeros(64), turns)
    assert (counts["FMUL"], counts["FADD"]) == (31 + 5, 2)


@pytest.mark.parametrize(
    ("cells", "stride", "replays"),
    [
        ("words", 0, 0),
        ("words", 1, 0),
        ("words", 2, 1),
        ("words", 32, 31),
        ("words", 33, 0),
        ("vectors", 1, 0),
        ("vectors", 2, 4),  # Each quarter of the warp takes two turns.
    ],
)
def test_bank_conflicts_are_replays(cells, stride, replays):
    counts = run(kernel(f"read_shared_{cells}"), zeros(128), stride, threads=32, shared=8192)
    assert counts["replays"] == replays


@pytest.mark.parametrize(
    ("registers", "shared", "threads", "warps"),
    [
        (32, 1024, 256, 64),
        (33, 1024, 256, 48),  # Registers come in eights.
        (64, 1024, 256, 32),
        (168, 1024, 128, 12),
        (16, 1024, 32, 32),  # At most 32 blocks.
        (32, 1024, 768, 48),
        (32, 49 << 10, 256, 32),
    ],
)
def test_occupancy(registers, shared, threads, warps):
    assert occupancy(registers, shared, threads) == warps / 64


def test_registers_are_those_that_the_compiler_reports():
    registers, _, _ = machine_code.resources(COPY.module, 90)[COPY.name]
    assert kernel("copy_words").registers == registers


def counted_copy(size, sample):
    """Returns the figures, and the share of the elements that were copied."""
    gpu = CountingGpu(sample)
    source, target = gpu.from_host(zeros(size)), gpu.allocate(spec(size, np.uint32))
    gpu.cost.useful_bytes = source.nbytes + target.nbytes
    with gpu.running(Target(), lambda: None) as launcher:
        launcher.launch_over(COPY, size, source, target, 1, 0)
    gpu.synchronize()
    return costs.call_figures(gpu.cost), np.mean(gpu.to_host(target) == 0)


def test_a_plain_copy_has_the_same_figures_from_a_sample():
    size = 2 * MAX_CACHED_BYTES // 4
    # A warp moves 256 useful bytes, which is half of the 512 that instructions are counted for.
    instructions = 2 * (kernel("copy_words").lines.index("EXIT") + 1)
    expected = {"operations": 1, "waits": 1, "instructions": instructions, "sectors": 1.0}
    expected |= {"tensor": 0, "replays": 0, "occupancy": 100}
    assert counted_copy(size, sample=size) == (expected, 1)
    assert counted_copy(size, sample=size // 8) == (expected, 1 / 8)


@pytest.mark.parametrize("sample", [0, BLOCK])
def test_a_launch_that_could_fill_a_table_is_never_sampled(sample):
    _, copied = counted_copy(MAX_CACHED_BYTES // 4, sample)
    assert copied == 1


@pytest.mark.parametrize("column", Limits._fields)
def test_a_count_one_step_past_its_limit_fails_and_names_the_row(capsys, column):
    def row(title, limits):
        return Row(title, "cast", lambda t: {"x": noise(4096, t), "dtype": "float16"}, uint8=limits)

    cost = measure(row("", None), "uint8", sample=BLOCK)
    found = costs.call_figures(cost)
    exact = Limits(*(found[name] for name in Limits._fields))
    step = {"sectors": -0.01, "occupancy": 1}.get(column, -1)
    rows = [row("held", exact), row("worse", exact._replace(**{column: found[column] + step}))]
    assert costs.report(rows, iter([cost, cost])) == 1
    *_, failure, total = capsys.readouterr().out.splitlines()
    assert failure.startswith(f"FAILED worse, uint8: {column} ")
    assert total == "1 passed, 1 failed"


@pytest.mark.parametrize(("instructions", "status"), [(10**6, 0), (0, 1)])
def test_the_exit_status_tells_whether_a_row_failed(monkeypatch, capsys, instructions, status):
    (row,) = (row for row in all_rows() if row.operator == "cast")
    monkeypatch.setitem(row.limits, "uint8", Limits(9, 9, instructions, 9, 0))
    assert costs.main(["cast", "--kernels", "--sample", "1024"]) == status
    output = capsys.readouterr().out
    assert "registers" in output
    assert output.endswith(f"{1 - status} passed, {status} failed\n")


@pytest.mark.parametrize("arguments", [["no such row"], ["("], ["--sample", "-1"]])
def test_a_command_that_would_count_nothing_is_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        costs.main(arguments)


def test_titles_tell_the_rows_apart():
    titles = [row.title for row in all_rows()]
    assert len(set(titles)) == len(titles)

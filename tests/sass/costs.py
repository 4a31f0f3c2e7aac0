"""Counts what the CUDA path costs in chosen calls, and fails where a count has got worse.

These are counts of sm_90 machine code on the CPU, not times. A call's useful bytes are its inputs
and outputs, each once.

  operations    launches, fills, copies, matrix products and downloads
  waits         of the host for the device, the last one included
  instructions  warp instructions for 512 useful bytes, which is 16 bytes for each lane of a warp
  sectors       bytes in the 32-byte sectors that each warp's accesses touch, for one useful byte
  tensor        the tensor cores' share of the instructions
  replays       extra turns from bank conflicts in shared memory, for 512 useful bytes
  occupancy     how much of a multiprocessor the kernel with the most instructions can fill

The calls and their limits are in tests/kernels/<family>/costs.py.
"""

import argparse
import math
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.sass.counting import measure
from tests.sass.device import missing_tool
from tests.sass.memory import SECTOR
from tests.sass.rows import Limits, all_rows

_SAMPLE = 1 << 16  # The limits are recorded with this.
_MAX_PROCESSES = 4  # Each holds the tensors of a whole call.
_TRAFFIC = ("read", "wrote", "updated")
_FORMATS = {
    "operations": "{}",
    "waits": "{}",
    "instructions": "{}",
    "sectors": "{:.2f}",
    "tensor": "{:g}%",
    "replays": "{}",
    "occupancy": "{}%",
}


def figures(counts, useful_bytes, occupancy):
    """Column -> its value, rounded as it is printed and recorded."""
    return {
        "operations": counts["operations"],
        "waits": counts["waits"],
        "instructions": round(counts["instructions"] * 512 / useful_bytes),
        "sectors": round(sum(counts[kind] for kind in _TRAFFIC) * SECTOR / useful_bytes, 2),
        "tensor": round(100 * counts["IMMA"] / (counts["instructions"] or 1), 1),
        "replays": round(counts["replays"] * 512 / useful_bytes),
        "occupancy": math.floor(100 * occupancy),
    }


def call_figures(cost):
    kernels = sorted(cost.kernels.values(), key=lambda kernel: kernel.counts["instructions"])
    return figures(cost.counts, cost.useful_bytes, kernels[-1].occupancy if kernels else 1)


def broken_limits(found, limits):
    for name, limit in zip(Limits._fields, limits, strict=True):
        if name == "occupancy" and found[name] < limit:
            yield f"{name} {found[name]} is under its floor of {limit}"
        elif name != "occupancy" and found[name] > limit:
            yield f"{name} {found[name]} is over its ceiling of {limit}"


def report(rows, costs, show_kernels=False):
    """Prints the table, and returns how many rows failed. `costs` yields one for each dtype."""
    width = max(len(row.title) for row in rows)
    _print_cells("call (f32/f16)", width, _FORMATS)
    _print_cells("-" * width, width, ["-" * 12] * len(_FORMATS))
    failures, failed = [], 0
    for row in rows:
        row_costs = {dtype: next(costs) for dtype in row.limits}
        found = {dtype: call_figures(cost) for dtype, cost in row_costs.items()}
        _print_cells(row.title, width, [_cell(name, found.values()) for name in _FORMATS])
        if show_kernels:
            for cost in row_costs.values():
                _print_kernels(cost)
        broken = [
            f"FAILED {row.title}, {dtype}: {text}"
            for dtype, limits in row.limits.items()
            for text in broken_limits(found[dtype], limits)
        ]
        failures += broken
        failed += bool(broken)
    print("", *failures, f"{len(rows) - failed} passed, {failed} failed", sep="\n")
    return failed


def _cell(name, found):
    texts = [_FORMATS[name].format(values[name]) for values in found]
    return "/".join(texts) if len(set(texts)) > 1 else texts[0]


def _print_cells(title, width, cells):
    print(f"| {title:{width}} |", *(f"{cell:>12} |" for cell in cells), flush=True)


def _print_kernels(cost):
    for name, kernel in cost.kernels.items():
        counts = kernel.counts
        found = figures(counts, cost.useful_bytes, kernel.occupancy)
        opcodes = [key for key, _ in counts.most_common() if key.isupper()][:10]
        traffic = (f"{kind} {counts[kind] * SECTOR / cost.useful_bytes:.2f}" for kind in _TRAFFIC)
        print(
            f"    {found['operations']} x {name}: {found['instructions']} instructions, "
            f"{found['replays']} replays, {kernel.registers} registers, "
            f"occupancy {found['occupancy']}%, sectors {', '.join(traffic)}"
        )
        print("       ", *(f"{op} {counts[op] / counts['instructions']:.0%}" for op in opcodes))


def _measure_by_title(title, dtype, sample):
    """Rows hold lambdas, so they cannot be sent to another process."""
    (row,) = (row for row in all_rows() if row.title == title)
    return measure(row, dtype, sample)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for titles")
    parser.add_argument("--kernels", action="store_true", help="add each kernel's own counts")
    parser.add_argument(
        "--sample",
        type=int,
        default=_SAMPLE,
        metavar="N",
        help="threads to run of each launch, or 0 for all (default: %(default)s)",
    )
    flags = parser.parse_args(arguments)
    try:
        rows = [row for row in all_rows() if re.search(flags.pattern, row.title)]
    except re.error as error:
        parser.error(f"{flags.pattern!r} is not a regular expression: {error}")
    if not rows:
        parser.error(f"no row matches {flags.pattern!r}")
    if flags.sample < 0:
        parser.error("--sample cannot be negative")
    if why := missing_tool():
        parser.error(why)
    calls = [(row.title, dtype, flags.sample or math.inf) for row in rows for dtype in row.limits]
    processes = min(len(calls), os.cpu_count(), _MAX_PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        costs = pool.map(_measure_by_title, *zip(*calls, strict=True))
        return 1 if report(rows, costs, flags.kernels) else 0


if __name__ == "__main__":
    sys.exit(main())

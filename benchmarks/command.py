"""Times opwire against its peers, and prints the tables of docs/performance.md."""

import argparse
import dataclasses
import importlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import machine, plot
from benchmarks.report import Report
from benchmarks.settings import FULL, QUICK, Settings
from opwire_kernels.errors import DeviceUnavailableError

DEFAULT_GROUPS = ("cpu", "wire", "service", "jobs")
GROUPS = (*DEFAULT_GROUPS, "queueing", "gpu")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    flags = parser.parse_intermixed_args(arguments)
    if unknown := [group for group in flags.groups if group not in GROUPS]:
        parser.error(f"{unknown[0]!r} is no group; they are {', '.join(GROUPS)}")
    named = dict.fromkeys(flags.groups + ["gpu"] * flags.gpu)
    settings = dataclasses.replace(QUICK if flags.quick else FULL, only=flags.only)
    # NumPy asks for huge pages. Without this torch does not, and pays for many more page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        return run(list(named or DEFAULT_GROUPS), settings, flags.output)
    except DeviceUnavailableError as error:
        parser.exit(1, f"the gpu group needs a GPU: {error}\n")


def run(groups: Sequence[str], settings: Settings, output: Path) -> int:
    """Returns the exit status. A row that fails is an error; a target that is missed is not."""
    report = Report({"groups": ", ".join(groups), "run": settings.name, **machine.describe()})
    for group in groups:
        # Imported late, so that a group needs only its own peers.
        module = importlib.import_module(f"benchmarks.{group}")
        report.targets += module.TARGETS
        module.run(settings, report)
    if not report.rows:
        print(f"no row matches {settings.only.pattern!r}", file=sys.stderr)
        return 2
    print(report.markdown())
    output.mkdir(parents=True, exist_ok=True)
    # A part of a run must not replace the results of a whole one.
    whole = settings.name == FULL.name and not settings.only.pattern
    stem = output / "-".join([*groups, *([] if whole else ["partial"])])
    stem.with_suffix(".json").write_text(report.json())
    stem.with_suffix(".md").write_text(report.markdown())
    plot.draw(report, stem.with_suffix(".png"))
    print(f"Wrote {stem}.json, .md and .png", file=sys.stderr)
    return int(any(row.fault for row in report.rows))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "groups",
        nargs="*",
        metavar="group",
        help=f"{', '.join(GROUPS)}; by default the first four",
    )
    add(
        "--only",
        type=_pattern,
        default="",
        metavar="PATTERN",
        help="run the rows in whose 'table: name' this regular expression is found",
    )
    add("--quick", action="store_true", help="few rounds, and without the largest shapes")
    add("--gpu", action="store_true", help="the same as naming the group gpu")
    add("--output", type=Path, default=machine.BUILD, metavar="FOLDER", help="for the results")
    return parser

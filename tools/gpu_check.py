"""Checks the CUDA path on a real GPU. docs/gpu-check.md describes the steps and the results."""

# This program needs only the standard library: the packages may come with --wheels.
import argparse
import json
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # For `python3 tools/gpu_check.py`.

from tools import gpu_steps
from tools.gpu_report import Report, driver_lists_a_gpu
from tools.steps import ROOT, Outcome, Runner, Step

STEPS = ("smoke", "tests", "demo", "conformance", "sanitizer", "benchmarks")
_SANITIZERS = ("memcheck", "racecheck", "synccheck")
_SOURCES = (ROOT, ROOT / "client", ROOT / "server", ROOT / "kernels")

# With the grace that the last step gets, this ends a run within ten minutes.
DEFAULT_SECONDS = 550
# Shares of that time.
_KEPT_FOR_BENCHMARKS = 0.45
_PATIENCE_WITH_SMOKE = 0.25  # Opening the GPU and the smoke test take seconds, unless they hang.


class StopError(Exception):
    """Says why the remaining steps are skipped."""


class Check:
    def __init__(self, flags: argparse.Namespace, report: Report, scratch: Path) -> None:
        self._flags, self._report, self._scratch = flags, report, scratch
        self._end = time.monotonic() + flags.seconds
        paths = [*_SOURCES, os.environ.get("PYTHONPATH"), flags.wheels and scratch / "packages"]
        # Settings that are meant for the user's own server must not reach those of the check.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("OPWIRE_") or name == "OPWIRE_CACHE_DIR"
        }
        environment |= {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",  # A crash in CUDA then shows the call that led to it.
        }
        self._runner = Runner(report, environment)

    def interrupt(self, *_: object) -> None:
        self._runner.interrupted = True

    def run(self) -> None:
        flags = self._flags
        if flags.wheels:
            self._require(gpu_steps.install(flags.wheels, self._scratch / "packages"))
        gpu = self._open_gpu()
        self._require(gpu_steps.compile_kernels(gpu["architecture"]))
        if "smoke" in flags.steps:
            self._require(gpu_steps.smoke(), _PATIENCE_WITH_SMOKE)
        checks = [
            gpu_steps.tests(),
            gpu_steps.demo(flags.out),
            gpu_steps.conformance(flags.cases),
            *(gpu_steps.sanitizer(tool, gpu["kernels"]) for tool in _SANITIZERS),
        ]
        kept = flags.seconds * _KEPT_FOR_BENCHMARKS if "benchmarks" in flags.steps else 0
        self._run([step for step in checks if step.name in step_names(flags)], self._end - kept)
        if "benchmarks" in flags.steps:  # They have the GPU to themselves.
            self._run([gpu_steps.benchmarks(flags.out, flags.only)], self._end)

    def _open_gpu(self) -> dict[str, Any]:
        findings = self._scratch / "gpu.json"
        try:
            opened = self._require(gpu_steps.open_gpu(findings), _PATIENCE_WITH_SMOKE)
        finally:
            gpu = json.loads(findings.read_text()) if findings.exists() else {}
            self._report.facts |= gpu.get("versions", {})
        if "unavailable" not in gpu:
            return gpu
        if not driver_lists_a_gpu():
            self._report.record(replace(opened, verdict="skipped", detail=gpu["unavailable"]))
            raise StopError("there is no GPU")
        detail = "nvidia-smi lists a GPU, but it cannot be used"
        self._report.record(replace(opened, verdict="failed", detail=detail))
        raise StopError("open failed")

    def _require(self, step: Step, share: float = 1) -> Outcome:
        """Runs a step that the later ones stand on, for at most that share of the whole time."""
        deadline = min(self._end, time.monotonic() + self._flags.seconds * share)
        (outcome,) = self._run([step], deadline)
        if outcome.verdict == "failed":
            raise StopError(f"{step.name} failed")
        return outcome

    def _run(self, steps: Sequence[Step], deadline: float) -> list[Outcome]:
        outcomes = self._runner.run(steps, deadline)
        if self._runner.interrupted:
            raise StopError("the run was interrupted")
        return outcomes


def step_names(flags: argparse.Namespace) -> list[str]:
    names = ["wheels"] * bool(flags.wheels) + ["open", "compile"]
    for name in STEPS:
        if name in flags.steps:
            names += _SANITIZERS if name == "sanitizer" else [name]
    return names


def _steps(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    if not names or not set(names) <= set(STEPS):
        raise argparse.ArgumentTypeError(f"{text!r} must name some of: {', '.join(STEPS)}")
    return names


def _path(text: str) -> Path:
    """Absolute, because the steps run in the root of the checkout."""
    return Path(text).expanduser().resolve()


def _cases(text: str) -> Path:
    if not (_path(text) / "cases.json").is_file():
        raise argparse.ArgumentTypeError(f"{text} has no cases.json")
    return _path(text)


def _wheels(text: str) -> list[Path]:
    if not (wheels := sorted(_path(text).glob("*.whl"))):
        raise argparse.ArgumentTypeError(f"{text} holds no wheels; `make wheels` downloads them")
    return wheels


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d*)?", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a number above 0")
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    add = parser.add_argument
    add("--steps", type=_steps, default=list(STEPS), help=f"some of {', '.join(STEPS)}")
    add("--cases", type=_cases, metavar="FOLDER", help="of conformance cases")
    add("--wheels", type=_wheels, metavar="FOLDER", help="of wheels to use")
    add("--out", type=_path, default=ROOT / "build/gpu-check", metavar="FOLDER", help="for results")
    add("--seconds", type=_seconds, default=DEFAULT_SECONDS, help="then unfinished steps fail")
    add("--only", type=_pattern, default="", metavar="PATTERN", help="of the benchmarks' rows")
    return parser


def main() -> int:
    parser = make_parser()
    flags = parser.parse_args()
    try:
        report = Report(flags.out, step_names(flags))
    except OSError as error:
        parser.error(f"argument --out: {error}")
    with tempfile.TemporaryDirectory(prefix="opwire-gpu-check-") as scratch:
        check = Check(flags, report, Path(scratch))
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, check.interrupt)
        try:
            check.run()
        except StopError as reason:
            report.skip_the_rest(str(reason))
    print(f"\nThe summary below and all other results are in {flags.out}\n")
    print(report.summary(), end="")
    return int(bool(report.failures))


if __name__ == "__main__":
    sys.exit(main())

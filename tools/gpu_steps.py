"""The command behind each step of `make gpu-check`."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.gpu_report import PICTURE
from tools.steps import Step

# A -m replaces the one in pyproject.toml, so it has to leave out the same tests.
_GPU_TESTS = "gpu and not large and not install"
_MAX_TEST_PROCESSES = 8  # Each holds a CUDA context.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def python(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def install(wheels: Sequence[Path], target: Path) -> Step:
    flags = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--target", target]
    command = python("-m", "pip", "install", *flags, *wheels)
    return Step("wheels", command, {"PIP_ROOT_USER_ACTION": "ignore"})


def open_gpu(findings: Path) -> Step:
    return Step("open", python("-m", "tools.gpu_probe", "describe", findings))


def compile_kernels(architecture: int) -> Step:
    return Step("compile", python("tools/precompile.py", "cuda", "--architectures", architecture))


def smoke() -> Step:
    return Step("smoke", python("-m", "tools.gpu_probe", "smoke"))


def tests() -> Step:
    selection = ["-m", _GPU_TESTS, "--continue-on-collection-errors"]
    spread = ["--numprocesses", "auto", "--maxprocesses", _MAX_TEST_PROCESSES, "--dist=worksteal"]
    # -rfE keeps the list of skipped tests from pushing the failures out of the summary.
    command = python("-m", "pytest", *selection, *spread, "-q", "--tb=short", "-rfE")
    return Step("tests", command, {"OPWIRE_TEST_REQUIRE_GPU": "1", **_ONE_THREAD})


def demo(out: Path) -> Step:
    command = python("examples/demo.py", "--output", out / PICTURE)
    return Step("demo", command, {"OPWIRE_DEVICE": "cuda"})


def conformance(cases: Path | None) -> Step:
    obstacle = None if cases else "no folder was given with --cases or CASES="
    return Step("conformance", python("-m", "tests.conformance", cases, "cuda"), obstacle=obstacle)


def sanitizer(tool: str, kernels: Sequence[str]) -> Step:
    folders = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/local/cuda/bin"
    program = shutil.which("compute-sanitizer", path=folders)
    flags = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    if tool == "memcheck":
        flags += ["--padding", "256"]
    else:  # cuBLAS's kernels synchronise in ways that are not ours to judge.
        flags += [word for name in kernels for word in ("--kernel-name", f"kns={name}")]
    return Step(
        tool,
        [str(program), *flags, *python("-m", "tools.gpu_probe", "run")],
        _ONE_THREAD,
        obstacle=None if program else "compute-sanitizer is not installed",
        refusal="Device not supported",
    )


def benchmarks(out: Path, only: str) -> Step:
    return Step(
        "benchmarks", python("-m", "benchmarks", "--gpu", f"--only={only}", "--output", out)
    )

"""Checks the CUDA path on a real GPU. It needs only the standard library until wheels are in."""

import argparse
import collections
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from tools.steps import Outcome, Step, run_together

STEPS = ("tests", "demo", "conformance", "sanitizer", "benchmarks")
_MAX_TEST_PROCESSES = "8"  # Each holds a CUDA context.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def python(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def install_wheels(folder: Path, target: Path) -> None:
    """Ahead of the interpreter's own packages, which stay as they are."""
    wheels = sorted(folder.expanduser().glob("*.whl"))
    if not wheels:
        sys.exit(f"gpu-check: {folder} holds no wheels; `make wheels` downloads them")
    flags = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--target", target]
    if subprocess.run(python("-m", "pip", "install", *flags, *wheels), check=False).returncode:
        sys.exit(f"gpu-check: the wheels in {folder} do not install; is WHEELS_PYTHON right?")
    paths = [os.environ.get("PYTHONPATH"), str(target)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def find_gpu() -> dict[str, Any]:
    """Exits if there is one that cannot be used, which must not pass for there being none."""
    probe = subprocess.run(python("-m", "tools.gpu_probe"), stdout=subprocess.PIPE, check=False)
    if probe.returncode:
        sys.exit(
            "gpu-check: the server cannot be loaded; on an offline machine, give WHEELS=folder"
        )
    gpu: dict[str, Any] = json.loads(probe.stdout.splitlines()[-1])
    if "unavailable" in gpu and _driver_lists_a_gpu():
        sys.exit(f"gpu-check: nvidia-smi lists a GPU, but {gpu['unavailable']}")
    return gpu


def _driver_lists_a_gpu() -> bool:
    try:
        return b"GPU " in subprocess.check_output(["nvidia-smi", "--list-gpus"])
    except (OSError, subprocess.CalledProcessError):
        return False


def sanitizer_steps(kernels: list[str]) -> list[Step]:
    folders = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/local/cuda/bin"
    program = shutil.which("compute-sanitizer", path=folders)
    # cuBLAS's kernels synchronise in ways that are not ours to judge.
    only_ours = [word for name in kernels for word in ("--kernel-name", f"kns={name}")]
    tools = {"memcheck": ["--padding", "256"], "racecheck": only_ours, "synccheck": only_ours}
    common = ["--error-exitcode", "1", "--report-api-errors", "no"]
    return [
        Step(
            tool,
            [
                str(program),
                "--tool",
                tool,
                *common,
                *flags,
                *python("-m", "tools.gpu_probe", "run"),
            ],
            _ONE_THREAD,
            obstacle=None if program else "compute-sanitizer is not installed",
            refusal="Device not supported",
        )
        for tool, flags in tools.items()
    ]


def plan(chosen: list[str], gpu: dict[str, Any], cases: Path | None) -> list[list[Step]]:
    """Stages, whose steps run side by side. The benchmarks have the GPU to themselves."""
    pytest = python("-m", "pytest", "-m", "gpu", "-q", "--tb=short", "--numprocesses", "auto")
    checks = {
        "tests": [
            Step(
                "tests",
                [*pytest, "--maxprocesses", _MAX_TEST_PROCESSES, "--dist", "worksteal"],
                {"OPWIRE_TEST_REQUIRE_GPU": "1", **_ONE_THREAD},
            )
        ],
        "demo": [Step("demo", python("examples/demo.py"), {"OPWIRE_DEVICE": "cuda"})],
        "conformance": [
            Step(
                "conformance",
                python("-m", "tests.conformance", cases, "cuda"),
                obstacle=None if cases else "no CASES=folder was given",
            )
        ],
        "sanitizer": sanitizer_steps(gpu.get("kernels", [])),
    }
    precompile = python("tools/precompile.py", "cuda", "--architectures", gpu.get("architecture"))
    stages = [
        [Step("compile", precompile)],
        [step for name, steps in checks.items() if name in chosen for step in steps],
        [Step("benchmarks", python("-m", "benchmarks", "--gpu"))] if "benchmarks" in chosen else [],
    ]
    if "unavailable" in gpu:
        return [[replace(step, obstacle="there is no GPU") for step in stage] for stage in stages]
    return stages


def report(outcomes: list[Outcome]) -> int:
    counts = collections.Counter(outcome.verdict for outcome in outcomes)
    print("", *outcomes, sep="\n")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return int(counts["failed"] > 0)


def step_names(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    if not names or not set(names) <= set(STEPS):
        raise argparse.ArgumentTypeError(f"{text!r} must name some of: {', '.join(STEPS)}")
    return names


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("--steps", type=step_names, default=list(STEPS), help=", ".join(STEPS))
    parser.add_argument("--cases", type=Path, help="a folder of conformance cases")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels to use")
    parser.add_argument("--seconds", type=float, default=470, help="then unfinished steps fail")
    flags = parser.parse_args()
    deadline = time.monotonic() + flags.seconds
    with tempfile.TemporaryDirectory(prefix="opwire-wheels-") as packages:
        if flags.wheels:
            install_wheels(flags.wheels, Path(packages))
        gpu = find_gpu()
        print(gpu.get("description") or f"Nothing can run on a GPU here: {gpu['unavailable']}")
        stages = plan(flags.steps, gpu, flags.cases)
        return report([outcome for stage in stages for outcome in run_together(stage, deadline)])


if __name__ == "__main__":
    sys.exit(main())

"""What `make gpu-check` reports, with stand-ins for the programs that need a GPU."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.servers import ROOT, child_environment, wait_until
from tools import gpu_check
from tools.steps import Step, run_together

GPU = {"description": "a card", "architecture": 90, "kernels": ["pad_rows"]}


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script ahead of any real program of its name."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write


def make_gpu_check(*variables):
    return subprocess.run(
        ["make", "--silent", "gpu-check", f"PYTHON={sys.executable}", *variables],
        cwd=ROOT,
        env=child_environment(CUDA_VISIBLE_DEVICES="", MAKEFLAGS="", ARGS=""),
        capture_output=True,
        text=True,
    )


def outcomes(steps, seconds=300):
    return run_together(steps, time.monotonic() + seconds)


def test_without_a_gpu_every_step_is_skipped(program):
    program("nvidia-smi", "exit 9")
    done = make_gpu_check()
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("skipped  there is no GPU") == 8
    assert done.stdout.endswith("0 passed, 0 failed, 8 skipped\n")


def test_a_gpu_that_cannot_be_opened_is_a_failure(program):
    program("nvidia-smi", "echo GPU 0: a card")
    done = make_gpu_check()
    assert done.returncode
    assert "nvidia-smi lists a GPU, but" in done.stderr


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("STEPS=test", "must name some of: tests, demo"),
        ("WHEELS=no such", "no such holds no wheels"),
    ],
)
def test_slips_are_named(variable, message):
    done = make_gpu_check(variable)
    assert done.returncode
    assert message in done.stderr


def test_a_subset_runs_after_compiling_and_benchmarks_run_alone():
    stages = gpu_check.plan(gpu_check.step_names("benchmarks, tests demo"), GPU, cases=None)
    names = [[step.name for step in stage] for stage in stages]
    assert names == [["compile"], ["tests", "demo"], ["benchmarks"]]
    assert stages[1][0].variables["OPWIRE_TEST_REQUIRE_GPU"]


@pytest.mark.parametrize(
    ("script", "verdict", "status"),
    [
        ("echo ERROR SUMMARY: 0 errors", "passed", 0),
        ("echo Invalid __global__ write; exit 1", "failed", 1),
        ("echo Error: Device not supported; exit 1", "skipped", 0),
    ],
)
def test_the_sanitizer_passes_fails_or_is_skipped(program, script, verdict, status):
    program("compute-sanitizer", script)
    ended = outcomes(gpu_check.sanitizer_steps(GPU["kernels"]))
    assert [outcome.verdict for outcome in ended] == [verdict] * 3
    assert gpu_check.report(ended) == status


def test_a_step_that_outlasts_the_deadline_fails_and_takes_its_children_along():
    (outcome,) = outcomes([Step("slow", ["sh", "-c", "sleep 987.25 & wait"])], seconds=0.5)
    assert (outcome.verdict, outcome.detail[:15]) == ("failed", "ran out of time")
    wait_until(
        lambda: all(
            process.info["cmdline"] != ["sleep", "987.25"]
            for process in psutil.process_iter(["cmdline"])
        )
    )

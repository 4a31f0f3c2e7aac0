"""The course of `make gpu-check` and what it reports, with stand-ins for what needs a GPU."""

import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.servers import ROOT, child_environment, wait_until
from tools import gpu_check, steps

PROGRAM = ROOT / "tools/gpu_check.py"
GPU = {"architecture": 90, "kernels": ["pad_rows"], "versions": {"CuPy": "14.2.0"}}
NVIDIA_SMI = 'case "$1" in *driver*) echo 580.1 ;; *) echo "A card, 81559 MiB" ;; esac'
# What picks each step's command out from the others, and what its stand-in does by default.
STAND_INS = {
    "wheels": ("-m pip install", "true"),
    "open": ("gpu_probe describe", f"echo '{json.dumps(GPU)}' > \"$4\"; echo A card, sm_90"),
    "compile": ("precompile.py cuda --architectures 90", "true"),
    "smoke": ("gpu_probe smoke", "true"),
    "tests": ("-m pytest", 'test "$OPWIRE_TEST_REQUIRE_GPU" && echo 700 passed'),
    "demo": ("demo.py", 'test "$OPWIRE_DEVICE" = cuda && touch "$3"'),
    "conformance": ("-m tests.conformance", 'test -f "$3/cases.json" -a "$4" = cuda'),
    "benchmarks": ("-m benchmarks --gpu", 'cd "$6" && touch gpu.json gpu.md gpu.png'),
}
SANITIZERS = ["memcheck", "racecheck", "synccheck"]
CHECKS = ["tests", "demo", "conformance", *SANITIZERS]


class Machine:
    """A folder of stand-in programs, which come ahead of any real ones."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "results"
        self.environment = child_environment(
            PATH=f"{folder}{os.pathsep}{os.environ['PATH']}", CUDA_VISIBLE_DEVICES=""
        )
        self.program("nvidia-smi", NVIDIA_SMI)
        self.program("compute-sanitizer", "echo ERROR SUMMARY: 0 errors")
        (folder / "cases.json").touch()

    def program(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def start(self, *flags, **scripts):
        """Runs the real program on a stand-in for Python. `scripts` replace those of some steps."""
        cases = (
            f'*"{words}"*) {scripts.get(name, script)} ;;'
            for name, (words, script) in STAND_INS.items()
        )
        self.program("python", "\n".join(['case "$*" in', *cases, "*) exit 99 ;;", "esac"]))
        swap = "import runpy, sys; sys.executable = sys.argv.pop(1)"
        run = f"{swap}; runpy.run_path({str(PROGRAM)!r}, run_name='__main__')"
        flags = "--out", "results", "--cases", ".", *flags
        return subprocess.Popen(
            [sys.executable, "-c", run, self.folder / "python", *flags],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            text=True,
        )

    def check(self, *flags, **scripts):
        """Returns the exit status."""
        with self.start(*flags, **scripts) as process:
            self.printed, _ = process.communicate()
        return process.returncode

    def run(self, *command, cwd=ROOT):
        environment = self.environment | {"MAKEFLAGS": "", "ARGS": ""}
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)

    def make(self, *variables):
        settings = f"PYTHON={sys.executable}", f"OUT={self.out}", *variables
        return self.run("make", "--silent", "gpu-check", *settings)

    def read(self, name):
        return (self.out / name).read_text() if (self.out / name).exists() else ""

    @property
    def summary(self):
        return self.read("summary.md")

    @property
    def verdicts(self):
        table = self.summary.partition("### Steps")[2]
        return dict(re.findall(r"^([a-z]+) +([a-z]+)", table, re.MULTILINE))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_whole_run_leaves_a_few_files_and_a_summary_for_a_bug_report(machine):
    assert machine.check() == 0
    names = ["open", "compile", "smoke", *CHECKS, "benchmarks"]
    assert list(machine.verdicts.items()) == [(name, "passed") for name in names]
    files = {path.name for path in machine.out.iterdir()}
    assert files == {"summary.md", "steps.log", "demo.png", "gpu.json", "gpu.md", "gpu.png"}
    for fact in "GPU: A card", "driver: 580.1", "CuPy: 14.2.0", "Python: 3.", "opwire: 0.":
        assert f"\n- {fact}" in machine.summary
    assert re.search(r"\n- commit: \w+", machine.summary)
    assert re.search(r"\ntests +passed +\d+ s  700 passed\n", machine.summary)
    assert machine.printed.endswith(machine.summary)


def test_a_subset_runs_after_compiling_and_leaves_no_results_of_an_earlier_run(machine):
    machine.check()
    (machine.out / "notes.txt").touch()
    assert machine.check("--steps", "sanitizer, tests") == 0
    assert list(machine.verdicts) == ["open", "compile", "tests", *SANITIZERS]
    assert {path.name for path in machine.out.iterdir()} == {"summary.md", "steps.log", "notes.txt"}


@pytest.mark.parametrize("step", ["open", "compile", "smoke"])
def test_a_failure_in_the_smoke_test_ends_the_run(machine, step):
    assert machine.check(**{step: "seq 1000; echo pad is wrong; exit 3"}) == 1
    assert machine.verdicts[step] == "failed"
    assert {machine.verdicts[name] for name in [*CHECKS, "benchmarks"]} == {"skipped"}
    assert "\n1000\npad is wrong\n" in machine.summary
    assert "\n900\n" not in machine.summary
    assert "| 900\n" in machine.read("steps.log")


def test_a_failed_check_does_not_stop_the_others(machine):
    assert machine.check(demo="kill -SEGV $$") == 1
    assert [name for name, verdict in machine.verdicts.items() if verdict != "passed"] == ["demo"]
    assert "died: Segmentation fault" in machine.summary


@pytest.mark.slow
def test_slow_checks_leave_the_benchmarks_their_time_and_no_process_behind(machine):
    slow = "echo half; sleep 987.25 & wait"
    assert machine.check("--seconds", "8", tests=slow, benchmarks="sleep 1; echo a row") == 1
    assert re.search(r"\ntests +failed .* ran out of time\n", machine.summary)
    assert "\nhalf\n" in machine.summary
    assert machine.verdicts["benchmarks"] == "passed"
    log = machine.read("steps.log")
    assert log.index("FAILED: ran out of time") < log.index("a row")  # They ran alone.
    wait_until(
        lambda: all(
            process.info["cmdline"] != ["sleep", "987.25"]
            for process in psutil.process_iter(["cmdline"])
        )
    )


def test_the_default_run_ends_within_ten_minutes():
    assert gpu_check.make_parser().parse_args([]).seconds + steps.GRACE_SECONDS <= 570


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_results_are_written_as_they_come_and_outlast_an_interruption(machine, number):
    with machine.start(benchmarks="echo a row; exec sleep 100") as process:
        wait_until(lambda: "benchmarks  | a row" in machine.read("steps.log"))
        so_far = machine.verdicts
        process.send_signal(number)
        process.communicate()
    assert (so_far["tests"], so_far["benchmarks"]) == ("passed", "unfinished")
    assert process.returncode == 1
    assert re.search(r"\nbenchmarks +failed .* interrupted\n", machine.summary)


def test_steps_get_the_checkout_and_the_wheels_but_not_the_users_settings(machine):
    (machine.folder / "a.whl").touch()
    machine.environment |= {"PYTHONPATH": "", "OPWIRE_TENANTS": "tenants.toml"}
    scripts = {"wheels": 'echo "$@"', "smoke": 'echo "$PYTHONPATH$OPWIRE_TENANTS"'}
    assert machine.check("--wheels", ".", "--steps", "smoke", **scripts) == 0
    (target,) = re.findall(r"--no-index .*--target (\S+) /\S+/a.whl", machine.read("steps.log"))
    sources = ":".join(str(ROOT / name) for name in ("", "client", "server", "kernels"))
    assert f"| {sources}:{target}\n" in machine.read("steps.log")


@pytest.mark.parametrize(
    ("script", "verdict", "status"),
    [
        ("echo Invalid __global__ write; exit 1", "failed", 1),
        ("echo Error: Device not supported; exit 1", "skipped", 0),
    ],
)
def test_the_sanitizer_fails_or_is_skipped(machine, script, verdict, status):
    machine.program("compute-sanitizer", script)
    assert machine.check("--steps", "sanitizer") == status
    assert [machine.verdicts[name] for name in SANITIZERS] == [verdict] * 3


def test_without_a_gpu_every_step_is_skipped(machine):
    machine.program("nvidia-smi", "exit 9")
    done = machine.make()
    assert done.returncode == 0, done.stdout
    assert done.stdout.endswith("0 passed, 0 failed, 10 skipped\n")
    assert machine.summary.count("there is no GPU") == 9


@pytest.mark.parametrize(
    ("program", "at_root"),
    [(["-m", "tools.gpu_check"], True), ([PROGRAM], False)],
)
def test_without_make_a_gpu_that_cannot_be_opened_is_a_failure(machine, program, at_root):
    pytest.importorskip("cupy")
    # Only the checkout is taken off the path. The rest may hold the packages of --wheels.
    paths = machine.environment["PYTHONPATH"].split(os.pathsep)
    sources = {ROOT / name for name in ("", "client", "server", "kernels")}
    machine.environment["PYTHONPATH"] = os.pathsep.join(p for p in paths if ROOT / p not in sources)
    folder = ROOT if at_root else machine.folder
    done = machine.run(sys.executable, *program, "--out", machine.out, cwd=folder)
    assert done.returncode == 1
    assert "nvidia-smi lists a GPU, but" in machine.summary
    assert "cuda:0 cannot be opened" in machine.summary
    assert re.search(r"\n- CuPy: \d.*\n.*\n- NVRTC: \d.*\n- cuBLAS: \d", machine.summary)


def test_a_python_without_the_packages_is_told_of_the_wheels(machine):
    machine.program("bare", f'exec "{sys.executable}" -S "$@"')
    machine.environment["PYTHONPATH"] = ""
    assert machine.check(open=f'exec "{machine.folder}/bare" "$@"') == 1
    assert "offline, give --wheels FOLDER" in machine.summary


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("STEPS=test", "must name some of: smoke, tests, demo"),
        ("WHEELS=no such", "no such holds no wheels"),
        ("CASES=no such", "no such has no cases.json"),
        ("OUT=Makefile", "argument --out: "),
        ("ARGS=--seconds 0", "must be a number above 0"),
        ("ARGS=--only '('", "is no regular expression"),
    ],
)
def test_slips_are_named(machine, variable, message):
    done = machine.make(variable)
    assert done.returncode
    assert message in done.stderr

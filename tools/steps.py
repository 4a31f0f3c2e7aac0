"""Runs commands side by side against one deadline, and says how each ended."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    obstacle: str | None = None  # Why this machine cannot do it, if that is known beforehand.
    refusal: str | None = None  # What the command prints when it finds that out itself.


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Literal["passed", "failed", "skipped"]
    detail: str

    def __str__(self) -> str:
        return f"{self.name:14}{self.verdict:9}{self.detail}"


_running: set[int] = set()  # Process groups, each with a step's workers and servers.


def run_together(steps: Sequence[Step], deadline: float) -> list[Outcome]:
    """`deadline` is on the clock of `time.monotonic`."""
    with ThreadPoolExecutor(len(steps) or 1) as pool:
        try:
            return list(pool.map(lambda step: _run(step, deadline), steps))
        except KeyboardInterrupt:  # The terminal sends it to our group only.
            for group in _running.copy():
                os.killpg(group, signal.SIGKILL)
            raise


def _run(step: Step, deadline: float) -> Outcome:
    if step.obstacle:
        return Outcome(step.name, "skipped", step.obstacle)
    start = time.monotonic()
    status, output = _execute(step, deadline - start)
    print(f"\n=== {step.name}\n{output}", end="", flush=True)
    took = f"{time.monotonic() - start:.0f} s"
    if step.refusal and step.refusal in output:
        return Outcome(step.name, "skipped", step.refusal)
    if status is None:
        return Outcome(step.name, "failed", f"ran out of time after {took}")
    if status:
        return Outcome(step.name, "failed", f"exit status {status} after {took}")
    return Outcome(step.name, "passed", took)


def _execute(step: Step, seconds: float) -> tuple[int | None, str]:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            step.command,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **step.variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        _running.add(process.pid)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            status = None
        _running.remove(process.pid)
        log.seek(0)
        return status, log.read()

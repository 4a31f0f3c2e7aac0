"""Runs commands side by side against a deadline, logs their output, and says how each ended."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

ROOT = Path(__file__).resolve().parents[1]
# How long an interrupted command gets to say what it has found so far, and where it was.
GRACE_SECONDS = 15
_POLL_SECONDS = 0.05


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
    verdict: Literal["passed", "failed", "skipped", "unfinished"]
    detail: str = ""
    seconds: float | None = None
    output: Sequence[str] = ()


class Listener(Protocol):
    """Is called from each step's own threads."""

    def log(self, name: str, line: str) -> None: ...

    def record(self, outcome: Outcome) -> None: ...


@dataclass
class Runner:
    listener: Listener
    environment: Mapping[str, str]  # Each step adds its own variables.
    interrupted: bool = False  # Setting it ends the steps that are running.

    def run(self, steps: Sequence[Step], deadline: float) -> list[Outcome]:
        """`deadline` is on the clock of `time.monotonic`."""
        with ThreadPoolExecutor(len(steps) or 1) as pool:
            return list(pool.map(lambda step: self._run_and_record(step, deadline), steps))

    def _run_and_record(self, step: Step, deadline: float) -> Outcome:
        outcome = self._run(step, deadline)
        self.listener.record(outcome)
        return outcome

    def _run(self, step: Step, deadline: float) -> Outcome:
        if step.obstacle:
            return Outcome(step.name, "skipped", step.obstacle)
        self.listener.record(Outcome(step.name, "unfinished", "it was running"))
        start = time.monotonic()
        status, output = self._execute(step, deadline)
        seconds = time.monotonic() - start
        if step.refusal and any(step.refusal in line for line in output):
            return Outcome(step.name, "skipped", step.refusal, seconds)
        if status == 0:
            last_line = next(filter(None, reversed(output)), "")
            return Outcome(step.name, "passed", last_line, seconds, output)
        return Outcome(step.name, "failed", self._why_it_failed(status), seconds, output)

    def _why_it_failed(self, status: int | None) -> str:
        if status is None:
            return "interrupted" if self.interrupted else "ran out of time"
        return f"exit status {status}" if status > 0 else f"died: {signal.strsignal(-status)}"

    def _execute(self, step: Step, deadline: float) -> tuple[int | None, list[str]]:
        """The status is None for a command that had to be stopped."""
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env={**self.environment, **step.variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,  # So that signals reach its workers and servers too.
        )
        output: list[str] = []
        reader = threading.Thread(
            target=self._pass_on, args=(step.name, process.stdout, output), daemon=True
        )
        reader.start()
        while process.poll() is None and time.monotonic() < deadline and not self.interrupted:
            time.sleep(_POLL_SECONDS)
        status = process.poll()
        if status is None:
            _signal_group(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        _signal_group(process.pid, signal.SIGKILL)
        # A process that is stuck in the GPU's driver may not die, so neither wait is endless.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        reader.join(2)
        return status, output

    def _pass_on(self, name: str, lines: Iterable[str], output: list[str]) -> None:
        for line in lines:
            output.append(line.rstrip())
            self.listener.log(name, line.rstrip())


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, number)

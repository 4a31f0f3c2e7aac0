"""The folder that `make gpu-check` leaves. It is current at any moment, in case of a kill."""

import collections
import contextlib
import platform
import runpy
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from tools.steps import ROOT, Outcome

SUMMARY, LOG, PICTURE = "summary.md", "steps.log", "demo.png"
# What `python -m benchmarks --gpu` writes, for all of its rows or for some.
_BENCHMARKS = [
    f"{stem}.{suffix}" for stem in ("gpu", "gpu-partial") for suffix in ("json", "md", "png")
]
_TAIL_LINES = 25
_LINE_LENGTH = 300


class Report:
    def __init__(self, folder: Path, steps: Iterable[str]) -> None:
        self.folder = folder
        self.facts = _facts()
        self.outcomes = {name: Outcome(name, "unfinished", "it had not started") for name in steps}
        self._lock = threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)
        for name in LOG, PICTURE, *_BENCHMARKS:  # An earlier run's would pass for this one's.
            (folder / name).unlink(missing_ok=True)
        self._save()

    def log(self, name: str, line: str) -> None:
        text = f"{name:12}| {line}"
        with self._lock, (self.folder / LOG).open("a", encoding="utf-8") as file:
            print(text, file=file)
            with contextlib.suppress(OSError):  # The terminal has gone, and the files still count.
                print(text, flush=True)

    def record(self, outcome: Outcome) -> None:
        with self._lock:
            self.outcomes[outcome.name] = outcome
            self._save()
        if outcome.verdict == "failed":
            self.log(outcome.name, f"FAILED: {outcome.detail}")

    def skip_the_rest(self, reason: str) -> None:
        for outcome in list(self.outcomes.values()):
            if outcome.verdict == "unfinished":
                self.record(Outcome(outcome.name, "skipped", reason))

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes.values() if outcome.verdict == "failed"]

    def summary(self) -> str:
        """Markdown that also reads well as plain text. The verdicts come last, to stay in view."""
        counts = collections.Counter(outcome.verdict for outcome in self.outcomes.values())
        shown = ["passed", "failed", "skipped", *(["unfinished"] if counts["unfinished"] else [])]
        parts = [
            "## opwire gpu-check",
            "\n".join(f"- {name}: {fact}" for name, fact in self.facts.items()),
            *(_tail(outcome) for outcome in self.failures if outcome.output),
            "### Steps",
            _block(map(_row, self.outcomes.values())),
            ", ".join(f"{counts[verdict]} {verdict}" for verdict in shown),
        ]
        return "\n\n".join(parts) + "\n"

    def _save(self) -> None:
        (self.folder / SUMMARY).write_text(self.summary(), encoding="utf-8")


def _row(outcome: Outcome) -> str:
    time = "" if outcome.seconds is None else f"{outcome.seconds:.0f} s"
    return f"{outcome.name:12}{outcome.verdict:11}{time:>6}  {outcome.detail}"


def _tail(outcome: Outcome) -> str:
    return f"### The end of the output of {outcome.name}\n\n{_block(outcome.output[-_TAIL_LINES:])}"


def _block(lines: Iterable[str]) -> str:
    return "\n".join(["```text", *(line[:_LINE_LENGTH].rstrip() for line in lines), "```"])


def _facts() -> dict[str, str]:
    """Those that need no package, so that they are there whatever fails."""
    # Without the test for .git, git would describe any repository that the folder lies in.
    commit = (ROOT / ".git").exists() and _ask("git", "describe", "--always", "--dirty")
    return {
        "command": shlex.join(["gpu-check", *sys.argv[1:]]),
        "opwire": runpy.run_path(str(ROOT / "client/opwire/_version.py"))["__version__"],
        "commit": commit or "unknown",
        "system": platform.platform(),
        "Python": platform.python_version(),
        "GPU": _ask_the_driver("name,memory.total") or "nvidia-smi lists none",
        "driver": _ask_the_driver("driver_version") or "unknown",
    }


def driver_lists_a_gpu() -> bool:
    return bool(_ask_the_driver("name"))


def _ask_the_driver(fields: str) -> str:
    lines = _ask("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader").splitlines()
    return "; ".join(dict.fromkeys(lines))


def _ask(*command: str) -> str:
    """Empty if the program is missing or fails."""
    try:
        answer = subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL, timeout=15)
    except (OSError, subprocess.SubprocessError):
        return ""
    return answer.decode(errors="replace").strip()

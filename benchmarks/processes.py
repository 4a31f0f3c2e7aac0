"""Helper processes. Each ends by itself when its standard input closes."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.servers import child_environment

_SECONDS_TO_END = 10


class Helper:
    """Talks in lines of JSON."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        assert process.stdout
        self._command = process.args
        self._requests, self._replies = process.stdin, process.stdout

    def send(self, **request: object) -> None:
        self._requests.write(json.dumps(request).encode() + b"\n")

    def receive(self) -> Any:
        if line := self._replies.readline():
            return json.loads(line)
        raise ChildProcessError(f"{self._command!r} has ended")


@contextlib.contextmanager
def helper(
    module: str, *arguments: object, python: Path | str = sys.executable, **variables: str
) -> Iterator[Helper]:
    process = subprocess.Popen(
        [python, "-m", module, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env=child_environment(**variables),
    )
    with process, ending(process):
        yield Helper(process)


@contextlib.contextmanager
def ending(process: subprocess.Popen[Any]) -> Iterator[None]:
    try:
        yield
    finally:
        process.terminate()
        try:
            process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

"""One client: `python -m benchmarks.echo MODULE ADDRESS`, driven by lines of JSON.

It also runs in tritonclient's environment, which has NumPy but none of opwire's other needs.
"""

import functools
import importlib
import json
import statistics
import sys
import time

import numpy as np

from benchmarks.echo import Bytes, Echo
from benchmarks.timing import calls_within


@functools.lru_cache(maxsize=1)
def _payload(size: int) -> Bytes:
    return np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)


def _answer(echo: Echo, size: int, seconds: float | None = None) -> object:
    """Times calls for that many seconds. With none, says whether the bytes come back intact."""
    payload = _payload(size)
    if seconds is None:
        return np.array_equal(echo(payload), payload)
    start = time.monotonic()
    calls = calls_within(seconds, [functools.partial(echo, payload)])
    end = time.monotonic()
    return {"median": statistics.median(calls), "calls": len(calls), "start": start, "end": end}


def main(module: str, address: str) -> None:
    echo = importlib.import_module(f"benchmarks.echo.{module}").connect(address)
    for line in sys.stdin:
        print(json.dumps(_answer(echo, **json.loads(line))), flush=True)


main(*sys.argv[1:])

"""Where a run takes place, for the head of its report."""

import contextlib
import os
import platform
import re
from pathlib import Path

import numba
import numpy as np

from opwire_kernels.devices import host

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build" / "bench"


def describe() -> dict[str, str]:
    return {
        "processor": f"{_processor()}, {host.usable_cores()} cores",
        "load before the run": f"{os.getloadavg()[0]:.1f}",
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        "numba": numba.__version__,
    }


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()

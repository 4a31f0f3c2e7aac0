"""Where a run takes place, for the head of its report."""

import contextlib
import os
import platform
import re
from pathlib import Path

import numba
import numpy as np
from threadpoolctl import threadpool_info

from opwire_kernels.devices import host

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build" / "bench"


def describe() -> dict[str, str]:
    return {
        "processor": f"{_processor()}, {host.usable_cores()} cores",
        "load before the run": f"{os.getloadavg()[0]:.1f}",
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        "BLAS": _blas(),
        "numba": numba.__version__,
    }


def _blas() -> str:
    """Its choice of kernels can halve the time of a matrix product."""
    fields = "internal_api", "version", "architecture"
    found = (library for library in threadpool_info() if library["user_api"] == "blas")
    return "; ".join(" ".join(filter(None, map(library.get, fields))) for library in found)


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()

"""Finds the CUDA that suits the installed CuPy, and says what is missing when there is none.

The wheels of CUDA 12 and 13 can lie side by side; torch brings its own. CuPy's search takes the
newest, whichever CuPy was built for. So import this module before CuPy: it loads the right ones.
"""

import contextlib
import ctypes
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from opwire_kernels.caches import cache_folder
from opwire_kernels.errors import DeviceUnavailableError

# CuPy's import fails when it cannot make its own cache folder.
os.environ.setdefault("CUPY_CACHE_DIR", str(cache_folder() / "cupy"))

from cuda import pathfinder
from cupy.cuda import driver, runtime

# CUDA numbers its versions as 1000 * major + 10 * minor.
MAJOR: int = driver.get_build_version() // 1000

_LIBRARIES = ("nvrtc", "cublas")
_OLDEST_DRIVERS = {12: 525, 13: 580}  # For each major version that has an extra.
_CUDA_NO_DEVICE = 100
_IN_A_CONTAINER = (
    "a container must be given the GPU: `docker run --gpus all`, or the resource nvidia.com/gpu"
)


@functools.cache
def library(name: str) -> ctypes.CDLL:
    file = f"lib{name}.so.{MAJOR}"
    try:
        if path := next(_in_wheels(f"lib/{file}"), None):
            # NVRTC opens this file later by its bare name, and may not look in its own folder.
            for builtins in path.parent.glob(f"lib{name}-builtins.so.{MAJOR}.*"):
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(path))
        # Conda's, or a toolkit's. The bare name then finds it, if it has the right version.
        with contextlib.suppress(pathfinder.DynamicLibNotFoundError):
            pathfinder.load_nvidia_dynamic_lib(name)
        return ctypes.CDLL(file)
    except (OSError, RuntimeError) as error:
        raise _missing(f"{file} cannot be loaded ({error})") from error


@functools.cache
def header_folder() -> Path:
    for folder in _header_folders():
        with contextlib.suppress(OSError):
            text = (folder / "cuda_runtime_api.h").read_text(errors="replace")
            if re.search(rf"#define CUDART_VERSION\s+{MAJOR}\d\d\d\b", text):
                return folder
    raise _missing("the headers of that version are missing")


def check(index: int) -> None:
    """Raises DeviceUnavailableError if the driver, that GPU or a library is not there."""
    try:
        _check_driver(runtime.driverGetVersion())
        _check_visible(index, _count_gpus())
    except runtime.CUDARuntimeError as error:
        raise DeviceUnavailableError(str(error)) from error
    for name in _LIBRARIES:
        library(name)


def _check_driver(version: int) -> None:
    """Tells a missing driver from an old one. CUDA gives the same error for both."""
    if not version:
        raise DeviceUnavailableError(
            "no NVIDIA driver was found (libcuda.so.1). Install one, so that `nvidia-smi` lists "
            f"the GPU; {_IN_A_CONTAINER}"
        )
    major, minor = version // 1000, version % 1000 // 10
    if major >= MAJOR:  # A driver also runs the later minor versions.
        return
    advice = f"Update the driver to {_OLDEST_DRIVERS.get(MAJOR, 'the current release')} or later"
    if major in _OLDEST_DRIVERS:
        # Both builds of CuPy write the same files, so one cannot be installed over the other.
        advice += (
            f", or `pip uninstall cupy-cuda{major}x cupy-cuda{MAJOR}x` "
            f"and then install opwire[cuda{major}]"
        )
    raise DeviceUnavailableError(
        f"the NVIDIA driver is too old: it supports CUDA {major}.{minor}, "
        f"and CuPy was built for CUDA {MAJOR}. {advice}"
    )


def _count_gpus() -> int:
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == _CUDA_NO_DEVICE:
            return 0
        raise


def _check_visible(index: int, count: int) -> None:
    if index < count:
        return
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    setting = "" if chosen is None else f" with CUDA_VISIBLE_DEVICES={chosen!r}"
    if count:
        raise DeviceUnavailableError(f"the last GPU that is visible{setting} is cuda:{count - 1}")
    raise DeviceUnavailableError(
        f"an NVIDIA driver is installed, but no GPU is visible{setting}. See what `nvidia-smi` "
        f"lists; {_IN_A_CONTAINER}"
    )


def _in_wheels(pattern: str) -> Iterator[Path]:
    for packages in sys.path:
        yield from sorted(Path(packages).glob(f"nvidia/*/{pattern}"))


def _header_folders() -> Iterator[Path]:
    yield from _in_wheels("include")
    if elsewhere := pathfinder.find_nvidia_header_directory("cudart"):
        yield Path(elsewhere)


def _missing(what: str) -> DeviceUnavailableError:
    return DeviceUnavailableError(
        f"CuPy was built for CUDA {MAJOR}, and {what}; install opwire[cuda{MAJOR}]"
    )


# CuPy's search keeps to a library that is already loaded. `check` reports one that is missing.
for _name in _LIBRARIES:
    with contextlib.suppress(DeviceUnavailableError):
        library(_name)

"""The cores and memory that this process may use, under a container, systemd or Slurm too."""

import ctypes
import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MEMORY_FILES = "memory.max", "memory.high", "memory.limit_in_bytes"


def usable_cores(cgroup: Path = _CGROUP) -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for group in _groups(cgroup, "cpu"):
        share = _numbers(group / "cpu.max") or (
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        )
        if len(share) == 2:  # With no quota only the period is a positive number.
            quota, period = share
            cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory(cgroup: Path = _CGROUP) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups(cgroup, "memory"):
        for name in _MEMORY_FILES:
            limits += _numbers(group / name)
    return min(limits)


def return_freed_memory() -> None:
    """Gives the free memory of the C library's heap back to the operating system."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)


def _groups(cgroup: Path, controller: str) -> list[Path]:
    """The folders of this process's control group and of those above it, whose limits all apply.

    Version 2 has one tree. Version 1 has a tree for each controller, in a folder of that name.
    """
    groups = [cgroup, cgroup / controller]
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            tree = cgroup / controller if controllers else cgroup
            names = [] if ".." in Path(path).parts else list(Path(path).parts[1:])
            # In a container the path may be the host's, of which only the tail is mounted.
            while names and not os.path.isdir(tree.joinpath(*names)):  # noqa: PTH112 - never raises
                del names[0]
            groups += [tree.joinpath(*names[: depth + 1]) for depth in range(len(names))]
    return groups


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _read(path).split() if word.isdigit()]


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""

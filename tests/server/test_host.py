"""Limits come from the process's own control group and from those above it."""

import pytest

from opwire_kernels.devices import host

GIB = 1 << 30
HALF_A_CORE = "50000 100000"
# (the text of /proc/self/cgroup, files under /sys/fs/cgroup)
LAYOUTS = {
    "a container": ("0::/", {"cpu.max": HALF_A_CORE, "memory.max": GIB}),
    "a systemd service": (
        "0::/system.slice/opwire.service",
        {
            "system.slice/opwire.service/cpu.max": HALF_A_CORE,
            "system.slice/opwire.service/memory.max": GIB,
            "system.slice/memory.max": 2 * GIB,
            "system.slice/other.service/memory.max": 1,
        },
    ),
    "MemoryHigh": ("0::/a:b", {"a:b/cpu.max": HALF_A_CORE, "a:b/memory.high": GIB}),
    "Slurm, which limits the job": (
        "0::/job_7/step_0/task_0",
        {
            "job_7/cpu.max": HALF_A_CORE,
            "job_7/memory.max": GIB,
            "job_7/step_0/task_0/cpu.max": "max 100000",
            "job_7/step_0/task_0/memory.max": "max",
        },
    ),
    "version 1": (
        "4:memory:/slurm/job_7\n3:cpu,cpuacct:/other\n2:cpuset:/\n0::/",
        {
            "memory/slurm/job_7/memory.limit_in_bytes": GIB,
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "cpu/other/cpu.cfs_quota_us": 50000,
            "cpu/other/cpu.cfs_period_us": 100000,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
        },
    ),
    "a container that is told the host's path": (
        "0::/docker/abc/inner",
        {"cpu.max": HALF_A_CORE, "inner/memory.max": GIB},
    ),
    "no /proc": (None, {"cpu.max": HALF_A_CORE, "memory.max": GIB}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_lowest_limit_counts(layout, tmp_path, monkeypatch):
    membership, files = LAYOUTS[layout]
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(8))
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "membership")
    if membership:
        (tmp_path / "membership").write_text(f"{membership}\n")
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (host.usable_cores(tmp_path), host.usable_memory(tmp_path)) == (1, GIB)

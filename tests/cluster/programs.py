"""Finds and runs the programs that the checks need. Missing ones go into build/cluster/."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.servers import ROOT, child_environment, wait_until

BUILD = ROOT / "build/cluster"
_CONDA = BUILD / "conda-forge"
_DEBIAN = BUILD / "debian"
_CONDA_PACKAGES = {
    "docker-compose": "docker-compose",
    "etcd": "etcd",
    "grpcurl": "grpcurl",
    "helm": "kubernetes-helm",
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "node": "nodejs",
    "npm": "nodejs",
}
# conda-forge has no haproxy, and its Prometheus comes without promtool. Later releases of Debian
# give promtool a package of its own, so each program lists the packages to try.
_DEBIAN_PACKAGES = {
    "haproxy": ["haproxy"],
    "nginx": ["nginx"],
    "prometheus": ["prometheus"],
    "promtool": ["promtool", "prometheus"],
}


def environment(**variables):
    """It names no cluster, so that no check can reach the developer's own."""
    kept = {
        name: value
        for name, value in child_environment().items()
        if not name.startswith(("KUBE", "HELM_", "ETCD_"))
    }
    fetched = _CONDA / "bin", _DEBIAN / "usr/bin", _DEBIAN / "usr/sbin"
    path = os.pathsep.join([os.environ["PATH"], *map(str, fetched)])
    return {**kept, "PATH": path, "KUBECONFIG": os.devnull, **variables}


def debian_libraries():
    """A value for LD_LIBRARY_PATH, with the libraries that were fetched for Debian's programs."""
    folders = [kept] if (kept := os.environ.get("LD_LIBRARY_PATH")) else []
    return os.pathsep.join([*folders, *map(str, _DEBIAN.glob("usr/lib/*-linux-*"))])


def require(*names):
    missing = {name for name in names if not shutil.which(name, path=environment()["PATH"])}
    for name in missing & _DEBIAN_PACKAGES.keys():
        _unpack_debian_program(name)
    if packages := {_CONDA_PACKAGES[name] for name in missing - _DEBIAN_PACKAGES.keys()}:
        if not shutil.which("micromamba"):
            sys.exit(f"install {', '.join(sorted(missing))}, or micromamba to fetch them")
        verb = "install" if _CONDA.is_dir() else "create"
        channel = ["--override-channels", "--channel", "conda-forge"]
        run("micromamba", verb, "--yes", "--prefix", _CONDA, *channel, *sorted(packages))


@functools.cache
def tritonclient_python():
    """An environment of its own, since tritonclient holds protobuf back."""
    folder = BUILD / "tritonclient"
    python = folder / "bin/python"
    if not python.exists():
        run(sys.executable, "-m", "venv", folder)
    run(python, "-m", "pip", "install", f"{ROOT}[server]", "tritonclient[grpc]>=2.75")
    return python


def attempt(*command, stdin=None, cwd=ROOT, **variables):
    return subprocess.run(
        list(map(str, command)),
        input=stdin or "",
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=1800,
    )


def run(*command, **options):
    """Returns what the command printed, if it succeeded."""
    outcome = attempt(*command, **options)
    assert outcome.returncode == 0, f"{outcome.args} failed:\n{outcome.stdout}{outcome.stderr}"
    return outcome.stdout


def refusal(*command, **options):
    """Returns the command's complaint, if it failed."""
    outcome = attempt(*command, **options)
    assert outcome.returncode != 0, f"{outcome.args} succeeded, and should not have"
    return outcome.stderr


class Daemons(contextlib.ExitStack):
    """Programs that run in the background until this closes. Their logs go into `folder`."""

    def __init__(self, folder):
        super().__init__()
        folder.mkdir()
        self.folder = folder
        self._processes = []

    def spawn(self, program, *flags):
        log = self.folder / f"{program}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [program, *flags], env=environment(), stdout=output, stderr=output
            )
        self.callback(process.wait)
        self.callback(process.kill)
        self._processes.append((process, log))

    def wait_until(self, condition, seconds=180):
        """Fails at once, with its log, if one of the programs exits."""

        def holds():
            for process, log in self._processes:
                assert process.poll() is None, log.read_text()
            return condition() or time.sleep(0.5)

        return wait_until(holds, seconds)


def documented(page, words):
    """The one code block of a page under docs/ that has these words."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    blocks = re.findall(r"^```\w*\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    (block,) = [block for block in blocks if words in block]
    return block


def _unpack_debian_program(program):
    """With the libraries that this machine lacks. Nothing is installed, and no service starts."""
    if not shutil.which("apt-get"):
        sys.exit(f"install {program}")
    for package in _DEBIAN_PACKAGES[program]:
        plan = attempt("apt-get", "install", "--simulate", "--no-install-recommends", package)
        if plan.returncode == 0:
            break
    else:
        sys.exit(f"install {program}, or run `apt-get update`:\n{plan.stderr}")
    libraries = re.findall(r"^Inst (lib\S+)", plan.stdout, re.MULTILINE)
    _DEBIAN.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        run("apt-get", "download", package, *libraries, cwd=folder)
        for archive in Path(folder).glob("*.deb"):
            run("dpkg-deb", "--extract", archive, _DEBIAN)

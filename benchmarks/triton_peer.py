"""A real Triton server and its client, each in an environment of its own. No GPU is needed."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import loopback, machine
from benchmarks.processes import ending

_HERE = Path(__file__).parent
_PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_STUB = "triton_python_backend_stub"
_SECONDS_TO_START = 60


class UnavailableError(Exception):
    """Triton cannot be installed or started on this machine."""


def client_python() -> Path:
    return _environment("triton-client") / "bin" / "python"


@contextlib.contextmanager
def serving() -> Iterator[str]:
    """Yields the address of a server that has the model `identity`."""
    packages = _environment("triton-server") / "lib" / f"python{_PYTHON_VERSION}" / "site-packages"
    home = packages / "pytriton" / "tritonserver"
    port, log_path = _free_port(), machine.BUILD / "triton.log"
    command = [
        str(home / "bin" / "tritonserver"),
        f"--backend-directory={home / 'backends'}",
        f"--model-repository={_HERE / 'triton_models'}",
        f"--grpc-address={loopback.HOST}",
        f"--grpc-port={port}",
        *(f"--allow-{other}=false" for other in ("http", "metrics", "vertex-ai", "sagemaker")),
    ]
    variables = {
        **os.environ,
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": str(packages),
        "LD_LIBRARY_PATH": str(Path(sys.base_prefix, "lib")),
    }
    try:
        stub = home / "python_backend_stubs" / _PYTHON_VERSION / _STUB
        shutil.copyfile(stub, home / "backends" / "python" / _STUB).chmod(0o755)
        with log_path.open("w") as log:
            process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
    except OSError as error:
        raise UnavailableError(f"it cannot be started: {error}") from error
    with ending(process):
        address = f"{loopback.HOST}:{port}"
        if not _comes_up(process, address):
            raise UnavailableError(f"it did not start; see {log_path.relative_to(machine.ROOT)}")
        yield address


def _environment(name: str) -> Path:
    """Made at first use, and again when its requirements or the interpreter change."""
    folder = machine.BUILD / f"{name}-{_PYTHON_VERSION}"
    requirements, installed = _HERE / f"requirements-{name}.txt", folder / "installed.txt"
    if installed.exists() and installed.read_text() == requirements.read_text():
        return folder
    print(f"Installing {requirements.name} into {folder}", file=sys.stderr)
    pip = [str(folder / "bin" / "python"), "-I", "-m", "pip"]
    for command in (
        [sys.executable, "-m", "venv", "--clear", str(folder)],
        [*pip, "install", "--no-deps", "--requirement", str(requirements)],
    ):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            print(done.stderr, file=sys.stderr)
            raise UnavailableError(f"{requirements.name} cannot be installed")
    shutil.copyfile(requirements, installed)
    return folder


def _free_port() -> int:
    with socket.create_server((loopback.HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _comes_up(process: subprocess.Popen[bytes], address: str) -> bool:
    """Triton loads its models before it listens."""
    deadline = time.monotonic() + _SECONDS_TO_START
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError), loopback.connect(address):
            return True
        time.sleep(0.1)
    return False

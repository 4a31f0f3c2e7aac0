"""Builds the image, starts it as a stranger on a read-only root with TLS on, and calls it."""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np

import opwire
from tools.containers import SHARED, Buildah, Docker

Engine: TypeAlias = Buildah | Docker

_ON_LOOPBACK = {"OPWIRE_LISTEN": "127.0.0.1:0", "OPWIRE_HEALTH_LISTEN": "127.0.0.1:0"}
_WITH_TLS = {"OPWIRE_TLS_CERT": f"{SHARED}/cert.pem", "OPWIRE_TLS_KEY": f"{SHARED}/key.pem"}
_START_SECONDS = 600


def require(condition: object, claim: str, evidence: object = "") -> None:
    if not condition:
        sys.exit(f"FAILED: {claim}\n{evidence}")
    print(f"ok: {claim}", flush=True)


def write_certificate(folder: Path) -> None:
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1"
    names = ["-subj", "/CN=opwire", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=folder, check=True, capture_output=True)
    (folder / "key.pem").chmod(0o644)


@contextlib.contextmanager
def started(engine: Engine, variables: dict[str, str]) -> Iterator[tuple[dict[str, str], str]]:
    """Yields the fields of the server's "ready" line, which are empty if it exited, and its log."""
    command = engine.command(engine.configuration()["Entrypoint"], variables)
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as server:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while server.poll() is None and not _ready_fields(Path(log.name).read_text()):
                if time.monotonic() > deadline:
                    sys.exit(f"FAILED: the server never turned ready\n{Path(log.name).read_text()}")
                time.sleep(0.2)
            text = Path(log.name).read_text()
            yield _ready_fields(text), text
        finally:
            server.terminate()


def _ready_fields(log: str) -> dict[str, str]:
    records = (json.loads(line) for line in log.split("\n")[:-1] if line.startswith("{"))
    return next((record for record in records if record["message"] == "ready"), {})


def is_healthy(engine: Engine, health_address: str) -> bool:
    """Runs the image's own HEALTHCHECK."""
    _, *program = engine.configuration()["Healthcheck"]["Test"]
    command = engine.command(program, {"OPWIRE_HEALTH_LISTEN": health_address})
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def check_defaults(engine: Engine) -> None:
    user = engine.configuration()["User"]
    require(user.partition(":")[0] not in ("", "0", "root"), f"it runs as {user}, not as root")
    tracing = engine.command(["python", "-c", "import opwire_server._telemetry.otlp"], {})
    require(subprocess.run(tracing, check=False).returncode == 0, "it has OpenTelemetry")
    with started(engine, {}) as (ready, log):
        require(not ready and "beyond loopback" in log, "it demands access control", log)


def check_serving(engine: Engine, extra: str, shared: Path) -> None:
    device = "cpu" if extra == "server" else "cuda"
    start = time.monotonic()
    with started(engine, _ON_LOOPBACK | _WITH_TLS) as (ready, log):
        if device == "cuda" and not ready and not shutil.which("nvidia-smi"):
            require("cuda:0 cannot be opened" in log, "it refuses to start without a GPU", log)
            print(f"skipped: the call, as there is no GPU here\n{log}")
            return
        require(ready, f"it is ready after {time.monotonic() - start:.0f} s", log)
        require(ready["device"].startswith(device), f"it serves on {device}", log)
        require(is_healthy(engine, ready["health_listen"]), "its health check passes")
        x, widths = np.arange(12, dtype=np.float32).reshape(3, 4), [(1, 2), (2, 1)]
        with opwire.Client(ready["listen"], tls=opwire.TLS(ca=shared / "cert.pem")) as client:
            padded = client.pad(x, widths, mode="reflect")
        require(np.array_equal(padded, np.pad(x, widths, "reflect")), "a call is right", padded)
    require(not is_healthy(engine, ready["health_listen"]), "its health check fails once it stops")


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extra", choices=["server", "cuda12", "cuda13"], default="server")
    parser.add_argument("--base", help="the base image")
    default_engine = "buildah" if shutil.which("buildah") else "docker"
    parser.add_argument("--engine", choices=["buildah", "docker"], default=default_engine)
    parser.add_argument("--architectures", help='the GPUs to compile for, such as "80 90"')
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    arguments = {
        "EXTRA": flags.extra,
        "BASE_IMAGE": flags.base,
        "GPU_ARCHITECTURES": flags.architectures,
    }
    with tempfile.TemporaryDirectory(prefix="opwire-image-") as folder:
        scratch, shared = Path(folder), Path(folder, "shared")
        shared.mkdir()
        shared.chmod(0o755)
        engine = Docker(shared) if flags.engine == "docker" else Buildah(shared, scratch)
        with contextlib.closing(engine):
            write_certificate(shared)
            engine.build({name: value for name, value in arguments.items() if value})
            print(f"The {flags.extra} image holds {engine.size() / 1e6:.0f} MB.", flush=True)
            check_defaults(engine)
            check_serving(engine, flags.extra, shared)


if __name__ == "__main__":
    try:
        main()
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        sys.exit(
            f"FAILED: {error}\n"
            "This check needs openssl, and either a Docker engine or buildah and mmdebstrap."
        )

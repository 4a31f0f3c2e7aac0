"""Builds and runs the image, with docker or, where there is no engine, with buildah."""

import json
import shutil
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
TAG = "opwire-check"
USER = "43210:43210"  # Nobody that the image knows.
SHARED = "/run/opwire-check"  # Where containers see the `shared` folder.

# What lets pip in the base image reach the index that pip on this machine reaches.
_PIP_SETTINGS = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pip.conf")


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def _flags(flag: str, values: Mapping[str, str]) -> list[str]:
    return [f"{flag}={name}={value}" for name, value in values.items()]


class Docker:
    def __init__(self, shared: Path) -> None:
        self._shared = shared
        self._containers: list[str] = []

    def build(self, arguments: Mapping[str, str]) -> None:
        command = ["docker", "build", f"--tag={TAG}", *_flags("--build-arg", arguments), str(ROOT)]
        subprocess.run(command, check=True)

    def size(self) -> int:
        return int(_output("docker", "image", "inspect", "--format={{.Size}}", TAG))

    def configuration(self) -> Any:
        return json.loads(_output("docker", "image", "inspect", TAG))[0]["Config"]

    def command(self, program: Sequence[str], variables: Mapping[str, str]) -> list[str]:
        """Runs a program as a stranger, with a read-only root, on this machine's network."""
        self._containers.append(f"{TAG}-{uuid.uuid4().hex}")
        return [
            *("docker", "run", f"--name={self._containers[-1]}", "--read-only", "--network=host"),
            *(["--gpus=all"] if shutil.which("nvidia-container-cli") else []),
            *(f"--user={USER}", f"--volume={self._shared}:{SHARED}:ro"),
            *_flags("--env", variables),
            *(f"--entrypoint={program[0]}", TAG, *program[1:]),
        ]

    def close(self) -> None:
        if self._containers:
            _output("docker", "rm", "--force", *self._containers)


class Buildah:
    """Needs no daemon and no namespaces. Its images live in `scratch`, and go with it."""

    def __init__(self, shared: Path, scratch: Path) -> None:
        self._shared = shared
        self._scratch = scratch
        storage = [f"--root={scratch}/storage", f"--runroot={scratch}/run", "--storage-driver=vfs"]
        self._buildah = ["buildah", *storage]

    def build(self, arguments: Mapping[str, str]) -> None:
        if "BASE_IMAGE" not in arguments and shutil.which("mmdebstrap"):
            arguments = {**arguments, "BASE_IMAGE": self._build_base()}
        options = ["--isolation=chroot", "--format=docker", "--skip-unused-stages=false"]
        flags = [*options, f"--tag={TAG}", *_flags("--build-arg", arguments)]
        subprocess.run([*self._buildah, "build", *flags, str(ROOT)], check=True)
        self._container = _output(*self._buildah, "from", TAG)

    def _build_base(self) -> str:
        """Debian with Python, made without an image registry."""
        archive = self._scratch / "base.tar"
        uploads = [
            f"--customize-hook=upload {file} {file}"
            for file in _PIP_SETTINGS
            if Path(file).exists()
        ]
        packages = "--include=python3,python3-venv,ca-certificates"
        _output("mmdebstrap", "--variant=minbase", packages, *uploads, "bookworm", archive)
        container = _output(*self._buildah, "from", "scratch")
        _output(*self._buildah, "add", container, archive, "/")
        _output(*self._buildah, "config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
        _output(*self._buildah, "commit", "--rm", "--quiet", container, f"{TAG}-base")
        return f"localhost/{TAG}-base"

    def size(self) -> int:
        root = _output(*self._buildah, "mount", self._container)
        return int(_output("du", "--summarize", "--bytes", root).split()[0])

    def configuration(self) -> Any:
        described = _output(*self._buildah, "inspect", "--type=image", TAG)
        return json.loads(described)["Docker"]["config"]

    def command(self, program: Sequence[str], variables: Mapping[str, str]) -> list[str]:
        """buildah has no read-only root, so the folders that a stranger can write are covered."""
        covered = (SHARED, "/tmp", "/var/tmp")
        return [
            *(*self._buildah, "run", "--isolation=chroot", f"--user={USER}"),
            *(f"--volume={self._shared}:{folder}:ro" for folder in covered),
            f"--volume={self._memory_folder()}:/dev/shm",
            *_flags("--env", variables),
            *(self._container, "--", *program),
        ]

    def _memory_folder(self) -> Path:
        """A container's own /dev/shm. Under chroot it would share this machine's."""
        folder = self._scratch / uuid.uuid4().hex
        folder.mkdir()
        folder.chmod(0o1777)
        return folder

    def close(self) -> None:
        _output(*self._buildah, "rm", "--all")

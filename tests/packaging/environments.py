"""Virtual environments, filled from a package index."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.servers import ROOT, ServerProcess

PINS = (ROOT / "constraints.txt").read_text().splitlines()
MAIN_JOB = Path(__file__).with_name("main_job.py")


def oldest_versions(*extras):
    """Pins at the declared floors. An extra's floor replaces the client's."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = project["dependencies"], *map(project["optional-dependencies"].get, extras)
    floors = dict(each.split(">=") for group in groups for each in group if "[" not in each)
    return [f"{name}=={floor}" for name, floor in floors.items()]


class Environment:
    def __init__(self, folder, *requirements, pins=PINS):
        self.folder = folder
        self.python = folder / "bin/python"
        subprocess.run(
            [sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True
        )
        (folder / "pins.txt").write_text("\n".join(pins))
        self.install(*requirements)

    def install(self, *requirements):
        self._pip("install", "--no-compile", "--constraint", "pins.txt", *requirements)

    def _pip(self, *arguments):
        done = self.run(sys.executable, "-m", "pip", "--python", self.python, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, *command):
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("OPWIRE_", "PYTHONPATH"))
        }
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )

    def versions(self):
        listed = json.loads(self._pip("list", "--format=json"))
        return {entry["name"].replace("_", "-"): entry["version"] for entry in listed}

    def check_client(self, address):
        job = self.run(self.python, "-I", MAIN_JOB, address)
        assert job.stdout.startswith("resize: size"), job.stderr
        status = self.run("bin/opwire", "status", address)
        assert "deform_conv2d" in status.stdout, status.stderr

    def server(self, cache, *flags):
        # ServerProcess starts this interpreter, which at once becomes the installed command.
        command = ["-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"]
        program = self.folder / "bin/opwire-server"
        return ServerProcess(
            program, *flags, command=command, PYTHONPATH="", OPWIRE_CACHE_DIR=str(cache)
        )

    def check_server(self, cache):
        with self.server(cache) as server:
            self.check_client(server.address)

"""Servers for tests: on a thread of this process, or in a process of their own."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_kernels.devices.selection import open_device
from opwire_server._config.settings import read_settings
from opwire_server._embedded import serving
from opwire_server._server import Server
from tests.emulator.device import EmulatedGpu
from tests.sass.device import SassGpu

ROOT = Path(__file__).parents[2]
_SOURCES = [ROOT, ROOT / "client", ROOT / "server", ROOT / "kernels"]


def skip_check(engine):
    """Stands in for the check at start-up, which takes seconds."""


def new_device(name):
    devices = {"cpu": CpuDevice, "emulated": EmulatedGpu, "sass": SassGpu}
    return devices[name]() if name in devices else open_device(name)


@contextlib.contextmanager
def running(device="cpu", *, check=skip_check, limits=None, **settings):
    """Yields a Server with an `address`. `device` is a name or a Device.

    `limits` overrides those that have no setting, such as {"nodes": 3}.
    """

    def create():
        opened = new_device(device) if isinstance(device, str) else device
        server = Server(read_settings(**{"listen": "127.0.0.1:0", **settings}), opened, check)
        vars(server.pipeline.limits).update(limits or {})
        return server

    with serving(create) as server:
        server.address = str(server.addresses["listen"])
        yield server


def child_environment(**variables):
    """Finds this checkout's packages, and has none of the developer's own opwire settings."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("OPWIRE_") or name == "OPWIRE_CACHE_DIR"
    }
    path = os.pathsep.join(filter(None, [*map(str, _SOURCES), os.environ.get("PYTHONPATH")]))
    return {**kept, "PYTHONPATH": path, **variables}


def wait_until(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


class ServerProcess:
    """A real `opwire-server`. Entering waits until it is ready; leaving kills it.

    It is on the CPU and on a free port unless the flags say otherwise. `quick` skips the check at
    start-up. `command` replaces the interpreter's arguments.
    """

    def __init__(self, *flags, quick=False, command=None, **variables):
        module = "tests.support.quick_server" if quick else "opwire_server"
        defaults = {"OPWIRE_DEVICE": "cpu", "OPWIRE_LISTEN": "127.0.0.1:0"}
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115 - closed on exit
        self.process = subprocess.Popen(
            [sys.executable, *(command or ["-m", module]), *map(str, flags)],
            env=child_environment(**{**defaults, **variables}),
            stderr=self._log,
        )

    @property
    def log(self):
        return Path(self._log.name).read_text()

    @property
    def records(self):
        """The log's complete JSON lines."""
        return [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log
            return next((line for line in self.records if line["message"] == "ready"), None)

        self.ready = wait_until(ready, seconds=500)
        self.address = self.ready["listen"]

    def close(self):
        self.process.kill()
        self.process.wait()
        self._log.close()

    def __enter__(self):
        try:
            self.wait_until_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception):
        self.close()

"""A real Prometheus on loopback, and a load that gives it something to show."""

import contextlib
import json
import urllib.error
import urllib.parse
import urllib.request

import numpy as np

from tests.cluster import programs
from tests.cluster.fleet import free_port

# Stands in for windows of minutes, which would make the checks take as long.
WINDOW = "15s"


class Prometheus(programs.Daemons):
    def __init__(self, folder):
        super().__init__(folder / "prometheus")
        self._address = f"127.0.0.1:{free_port()}"

    def start(self, targets):
        """`targets` maps each server's metrics address to the labels that its series get."""
        programs.require("prometheus")
        static = [{"targets": [address], "labels": labels} for address, labels in targets.items()]
        job = {"job_name": "opwire", "scrape_interval": "2s", "static_configs": static}
        config = self.folder / "config.json"
        config.write_text(json.dumps({"scrape_configs": [job]}))
        self.spawn(
            "prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={self.folder / 'data'}",
            f"--web.listen-address={self._address}",
        )
        self.wait_until(lambda: self._scraped() == len(targets))

    def ask(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(url, timeout=60) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            error.add_note(f"{parameters}: {error.read().decode()}")
            raise

    def query(self, expression):
        """The labels and the value of each series, now."""
        found = self.ask("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def _scraped(self):
        with contextlib.suppress(OSError):  # It is still starting.
            return len(self.query("opwire_ready"))


def heavy_call(client):
    """Stores 4 MiB. The call takes the device far longer than its caller, so several queue."""
    matrix = client.put(np.ones((1024, 1024), np.float32))
    return lambda: client.matmul(matrix, matrix)

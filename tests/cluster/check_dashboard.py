"""Runs the dashboard's queries, as Grafana would, on a Prometheus that scraped a loaded server."""

import json
import math
import re
import string
import time

import pytest

import opwire
from opwire_server._auth.tenants import digest
from tests.cluster.fleet import X, load, pad
from tests.cluster.prometheus import WINDOW, Prometheus, heavy_call
from tests.support.servers import ROOT, ServerProcess

DASHBOARD = json.loads((ROOT / "deploy/chart/dashboard.json").read_text())
_VARIABLES = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
# The quota holds only a few of the heavy calls, so the others wait for memory.
_TENANTS = f"""
[tenants.vision]
token_sha256 = "{digest("vision")}"
memory = "24MiB"
[tenants.speech]
token_sha256 = "{digest("speech")}"
"""
_LOAD_SECONDS = 20


def dashboard(folder, flags):
    tenants = folder / "tenants.toml"
    tenants.write_text(_TENANTS)
    with (
        ServerProcess("--tenants", tenants, "--metrics-listen=127.0.0.1:0", quick=True) as server,
        Prometheus(folder) as prometheus,
    ):
        prometheus.start({server.ready["metrics_listen"]: {"namespace": "opwire"}})
        everything = {variable["name"]: variable["allValue"] for variable in _VARIABLES}
        idle = _blank_queries(prometheus, everything)
        assert "Device time by tenant" in idle, "a blank panel would go unnoticed"
        _load(server)
        choices = _choices(prometheus, everything)
        assert choices == {
            "namespace": ["opwire"],
            "job": ["opwire"],
            "tenant": ["speech", "vision"],
        }
        chosen = {name: f"({'|'.join(values)})" for name, values in choices.items()}
        for variables in everything, chosen:
            blank = _blank_queries(prometheus, variables)
            assert not blank, f"with {variables}, these show nothing: {blank}"
        _check_values(prometheus, everything)


def _load(server):
    def mistake():
        with pytest.raises(opwire.InvalidArgument):
            speech.pad(X, [(0, 0)])

    with (
        opwire.Client(server.address, "vision") as vision,
        opwire.Client(server.address, "speech") as speech,
    ):
        heavy = heavy_call(vision)
        heavy()  # It may have to compile.
        with load([*[heavy] * 8, lambda: pad(speech), mistake]):
            time.sleep(_LOAD_SECONDS)


def _choices(prometheus, variables):
    """What each menu at the top of the dashboard offers."""
    choices = {}
    for variable in _VARIABLES:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        match = {"match[]": _filled_in(selector, variables)}
        choices[variable["name"]] = prometheus.ask(f"label/{label}/values", **match)
    return choices


def _blank_queries(prometheus, variables):
    """By their panels' titles. Zeros and NaN count as blank."""
    return {
        panel["title"]: target["expr"]
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
        if not any(_peaks(prometheus, target, variables).values())
    }


def _check_values(prometheus, variables):
    def peaks(title, **changes):
        (panel,) = (each for each in DASHBOARD["panels"] if each["title"] == title)
        return _peaks(prometheus, panel["targets"][0], variables | changes)

    device = peaks("Device time by tenant")
    assert device["vision"] > device["speech"] > 0
    assert peaks("Device time by tenant", tenant="speech").keys() == {"speech"}
    assert peaks("Remote tensors by tenant") == {"vision": 4 << 20, "speech": 0}
    assert 4 << 20 < peaks("Memory by tenant")["vision"] <= 24 << 20
    assert peaks("Errors by reason").keys() == {"BAD_ARGUMENT"}
    assert peaks("Errors by tenant").keys() == {"speech"}
    assert peaks("Ready replicas") == {"ready": 1}


def _peaks(prometheus, target, variables):
    """The highest value of each line in the last two minutes, by its name in the legend."""
    now = time.time()
    query = _filled_in(target["expr"], variables)
    found = prometheus.ask("query_range", query=query, start=now - 120, end=now, step=1)
    peaks = {}
    for series in found["result"]:
        legend = target["legendFormat"].replace("{{", "{").replace("}}", "}")
        values = (float(value) for _, value in series["values"])
        peaks[legend.format(**series["metric"])] = max(filter(math.isfinite, values), default=0)
    return peaks


def _filled_in(query, variables):
    return string.Template(query).substitute(variables, __rate_interval=WINDOW)

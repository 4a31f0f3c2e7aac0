"""Alerts and the dashboard use only what a real server exports. `make cluster-check` runs them."""

import re

import pytest
import yaml

import opwire
from opwire._wire.status import Reason
from tests.cluster.check_dashboard import DASHBOARD
from tests.cluster.fleet import X, pad
from tests.support.servers import ROOT, running
from tests.tenancy.scraping import Scrape

(GROUP,) = yaml.safe_load((ROOT / "deploy/chart/alerts.yaml").read_text())["groups"]
QUERIES = {rule["alert"]: rule["expr"] for rule in GROUP["rules"]} | {
    f"{panel['title']}, {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}
TARGET_LABELS = {"namespace", "job", "instance"}  # Prometheus adds these.
GROUPING = re.compile(r"\b(?:by|on|without) \((.*?)\)")
MATCHER = re.compile(r'(\w+)[=!][=~]?"(.*?)"')
NOT_METRICS = re.compile(r"\[\$?\w+\]|\w+ *\(|\b(?:and|or|unless)\b")


@pytest.fixture(scope="module")
def labels_by_metric():
    with running(metrics_listen="127.0.0.1:0") as server, opwire.Client(server.address) as client:
        pad(client)
        with pytest.raises(opwire.InvalidArgument):
            client.pad(X, [(0, 0)])
        samples = Scrape(server.addresses["metrics_listen"]).samples
    by_prometheus = {"up": ()}
    return {**by_prometheus, **{sample.name: sample.labels.keys() for sample in samples}}


@pytest.mark.parametrize("expression", QUERIES.values(), ids=QUERIES)
def test_a_query_uses_only_exported_metrics(expression, labels_by_metric):
    bare = NOT_METRICS.sub(" ", MATCHER.sub(" ", GROUPING.sub("", expression)))
    metrics = set(re.findall(r"[a-z_]\w*", bare))
    assert metrics
    assert metrics <= labels_by_metric.keys()
    matchers = MATCHER.findall(expression)
    labels = {*re.findall(r"\w+", " ".join(GROUPING.findall(expression))), *dict(matchers)}
    assert labels <= TARGET_LABELS.union(*map(labels_by_metric.get, metrics))
    reasons = [values.split("|") for label, values in matchers if label == "reason"]
    assert set().union(*reasons) <= Reason.__members__.keys()

"""The kinds of object that cert-manager and the Prometheus Operator add to a cluster."""

import json
import shutil

from tests.cluster import programs
from tests.support.servers import ROOT

_GROUPS = {
    "Certificate": "cert-manager.io",
    "Issuer": "cert-manager.io",
    "PrometheusRule": "monitoring.coreos.com",
    "ServiceMonitor": "monitoring.coreos.com",
}
_MODELS = "@kubernetes-models/cert-manager@4", "@kubernetes-models/prometheus-operator@6"


def define(cluster):
    """The API server then takes these kinds with any fields. `validate` checks the fields."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind, group in _GROUPS.items():
        plural = f"{kind.lower()}s"
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        name = f"{plural}.{group}"
        cluster.create("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
    cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")


def validate(cluster, namespace):
    """There must be an object of each kind, and each must follow its project's schema."""
    programs.require("node", "npm")
    prefix = programs.BUILD / "models"
    programs.run("npm", "install", "--ignore-scripts", "--prefix", prefix, *_MODELS)
    listed = cluster.run("kubectl", "get", ",".join(_GROUPS), "-n", namespace, "-o", "json")
    objects = json.loads(listed)["items"]
    assert {entry["kind"] for entry in objects} == _GROUPS.keys()
    # Node looks for packages beside the script.
    command = "node", shutil.copy(ROOT / "tests/cluster/validate_object.mjs", prefix)
    for entry in objects:
        programs.run(*command, stdin=json.dumps(entry))
        misspelt = json.dumps({**entry, "spec": {**entry["spec"], "secretNmae": "tls"}})
        assert "spec.secretNmae" in programs.refusal(*command, stdin=misspelt)

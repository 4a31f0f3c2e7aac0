"""Installs the chart on a real API server, then runs the pod that it describes as a process."""

import json

import grpc
import numpy as np

import opwire
from opwire_server._auth.tenants import digest
from tests.cluster import programs
from tests.cluster.certificates import Certificates
from tests.cluster.control_plane import ControlPlane
from tests.cluster.fleet import X, pad
from tests.cluster.network import NameServer
from tests.cluster.pod import Pod
from tests.inference.raw_client import RawClient
from tests.support.servers import ROOT, wait_until
from tests.tenancy.scraping import Scrape

CHART = ROOT / "deploy/chart"
EVERYTHING = ROOT / "tests/cluster/everything.yaml"
NAMESPACE = RELEASE = "opwire"
SERVICE_NAME = "opwire.opwire.svc"
TOKEN = "secret"


def release(folder, flags):
    programs.require("helm")
    certificates = Certificates(folder, SERVICE_NAME)
    (folder / "tenants.toml").write_text(f'[tenants.vision]\ntoken_sha256 = "{digest(TOKEN)}"\n')
    (folder / "deploy").symlink_to(ROOT / "deploy")
    with ControlPlane(folder) as cluster:
        cluster.start()
        cluster.run("sh", "-ec", programs.documented("deployment.md", "helm install"), cwd=folder)
        _turn_everything_on(cluster, certificates)
        template = cluster.get(NAMESPACE, "deployment", RELEASE)["spec"]["template"]
        _check_admission(cluster, template)
        _check_selectors(cluster, template)
        pod = Pod(template["spec"], folder, lambda name: _secret(cluster, name))
    try:
        _check_start(pod)
        _check_calls(pod, certificates)
        _check_drain(pod)
    finally:
        pod.server.close()


def _kubectl(*arguments):
    return "kubectl", f"--namespace={NAMESPACE}", "--warnings-as-errors", *arguments


def _secret(cluster, name):
    return cluster.get(NAMESPACE, "secret", name)["data"]


def _turn_everything_on(cluster, certificates):
    for kind in "ServiceMonitor", "PrometheusRule":
        cluster.run("kubectl", "create", "-f-", stdin=json.dumps(_definition_without_schema(kind)))
    cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    cluster.run(
        *_kubectl("create", "secret", "generic", "opwire-clients"), f"--from-file={certificates.ca}"
    )
    runtime = {"kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"}
    cluster.run(
        "kubectl", "create", "-f-", stdin=json.dumps({"apiVersion": "node.k8s.io/v1", **runtime})
    )
    # A controller would make this one.
    cluster.run(*_kubectl("create", "serviceaccount", "default"))
    cluster.run(
        "helm", "upgrade", RELEASE, CHART, "-n", NAMESPACE, "--reuse-values", "-f", EVERYTHING
    )
    # Helm lets unknown fields and warnings pass.
    manifest = cluster.run("helm", "get", "manifest", RELEASE, "-n", NAMESPACE)
    cluster.run(
        *_kubectl("replace", "--dry-run=server", "--validate=strict", "-f-"), stdin=manifest
    )


def _definition_without_schema(kind):
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def _check_admission(cluster, template):
    """The restricted profile admits the pod, and is really in force."""
    create, spec = _kubectl("create", "--dry-run=server", "-f-"), template["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "replica"}}
    cluster.run(*create, stdin=json.dumps({**pod, "spec": spec}))
    as_root = json.dumps({**pod, "spec": {**spec, "securityContext": {}}})
    assert 'violates PodSecurity "restricted' in cluster.refusal(*create, stdin=as_root)
    (container,) = spec["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"


def _check_selectors(cluster, template):
    def spec(kind):
        return cluster.get(NAMESPACE, kind, RELEASE)["spec"]

    service, monitor = cluster.get(NAMESPACE, "service", RELEASE), spec("servicemonitor")
    assert service["spec"]["clusterIP"] == "None"
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    assert spec("poddisruptionbudget")["selector"]["matchLabels"] == service["spec"]["selector"]
    assert spec("networkpolicy")["podSelector"]["matchLabels"] == service["spec"]["selector"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    (container,) = template["spec"]["containers"]
    opened = {port["name"]: port["containerPort"] for port in container["ports"]}
    served = {port["name"]: port["targetPort"] for port in service["spec"]["ports"]}
    allowed = {port["port"] for rule in spec("networkpolicy")["ingress"] for port in rule["ports"]}
    assert served.items() <= opened.items()
    assert monitor["endpoints"][0]["port"] in allowed == served.keys()
    assert spec("prometheusrule")["groups"][0]["rules"]


def _check_start(pod):
    def alive():
        assert pod.server.process.poll() is None, pod.server.log
        return pod.passes("livenessProbe")

    wait_until(alive, seconds=120)
    if pod.passes("startupProbe"):  # As a rule, the kernels are still being checked.
        assert Scrape(pod.address("metrics")).total("opwire_ready"), "the probe passed too early"
    pod.server.wait_until_ready()
    assert all(map(pod.passes, ["startupProbe", "readinessProbe", "livenessProbe"]))


def _check_calls(pod, certificates):
    tls = opwire.TLS(ca=certificates.ca, cert=certificates.cert, key=certificates.key)
    with (
        NameServer([pod.ip], SERVICE_NAME) as names,
        opwire.Client(names.target(pod.address("grpc").split(":")[1]), TOKEN, tls) as client,
    ):
        tensor = client.put(X)
        pad(client, tensor)
        assert (tensor._lease.replica, tensor._lease.seconds) == (pod.address("grpc"), 45)
        assert (client.info().tenant, client.info().memory_limit) == ("vision", 1 << 30)
    credentials = grpc.ssl_channel_credentials(*certificates.client_pems)
    with RawClient(pod.address("grpc-inference"), TOKEN, credentials, SERVICE_NAME) as stock:
        np.testing.assert_array_equal(stock.infer("cast", x=X, dtype="int8")["y"], X)
    assert Scrape(pod.address("metrics")).total("opwire_ready") == 1


def _check_drain(pod):
    pod.server.process.terminate()
    wait_until(lambda: not pod.passes("readinessProbe"))
    assert pod.passes("livenessProbe") is not False
    assert pod.server.process.wait(60) == 0

"""Installs the chart on a real API server, then runs the pod that it describes as a process."""

import json

import grpc
import numpy as np

import opwire
from opwire_server._auth.tenants import digest
from tests.cluster import custom_resources, programs
from tests.cluster.certificates import follow_recipe
from tests.cluster.control_plane import ControlPlane
from tests.cluster.fleet import X, pad
from tests.cluster.network import NameServer
from tests.cluster.pod import Pod
from tests.inference.raw_client import RawClient
from tests.support.released import released_tree
from tests.support.servers import ROOT, wait_until
from tests.tenancy.scraping import Scrape

CHART = ROOT / "deploy/chart"
EVERYTHING = ROOT / "tests/cluster/everything.yaml"
NAMESPACE = RELEASE = "opwire"
SERVICE_NAME = "opwire.opwire.svc"
TOKEN = "secret"


def release(folder, flags):
    with ControlPlane(folder) as cluster:
        install(cluster, folder)
        follow_guide(cluster, folder, "kind: Issuer")
        _turn_everything_on(cluster, folder)
        template = cluster.get(NAMESPACE, "deployment", RELEASE)["spec"]["template"]
        _check_admission(cluster, template)
        _check_selectors(cluster, template)
        _check_certificate(cluster, template)
        _check_dashboard(cluster)
        pod = Pod(template["spec"], folder, lambda name: _secret(cluster, name))
    try:
        _check_start(pod)
        _check_calls(pod, folder)
        _check_drain(pod)
    finally:
        pod.server.close()


def upgrade(folder, flags):
    """`--reuse-values` takes the old chart's defaults too, so every newer value is missing."""
    old = released_tree()
    helm = "helm", "upgrade", RELEASE, f"--namespace={NAMESPACE}"

    def pod_and_replicas():
        spec = cluster.get(NAMESPACE, "deployment", RELEASE)["spec"]
        return spec["template"], spec["replicas"]

    with ControlPlane(folder) as cluster:
        install(cluster, folder, old)
        everything = old / EVERYTHING.relative_to(ROOT)
        cluster.run(*helm, folder / "deploy/chart", "--reuse-values", "-f", everything)
        before = pod_and_replicas()
        cluster.run(*helm, CHART, "--reuse-values")
        assert pod_and_replicas() == before
        complaint = cluster.refusal(
            *helm, CHART, "--reuse-values", "--set=autoscaling.enabled=true"
        )
        assert "--reset-then-reuse-values" in complaint
        cluster.run(*helm, CHART, "--reset-then-reuse-values", "--set=autoscaling.enabled=true")
        assert pod_and_replicas() == before


def install(cluster, folder, tree=ROOT):
    """Starts the cluster, and installs the chart of this tree as the guide does."""
    programs.require("helm")
    follow_recipe(folder, "replicas")
    (folder / "tenants.toml").write_text(f'[tenants.vision]\ntoken_sha256 = "{digest(TOKEN)}"\n')
    (folder / "deploy").symlink_to(tree / "deploy")
    cluster.start()
    custom_resources.define(cluster)
    follow_guide(cluster, folder, "helm install")
    # A controller would make this one.
    cluster.run(*kubectl("create", "serviceaccount", "default"))


def follow_guide(cluster, folder, words):
    cluster.run("sh", "-ec", programs.documented("deployment.md", words), cwd=folder)


def kubectl(*arguments):
    return "kubectl", f"--namespace={NAMESPACE}", "--warnings-as-errors", *arguments


def _secret(cluster, name):
    return cluster.get(NAMESPACE, "secret", name)["data"]


def _turn_everything_on(cluster, folder):
    secret = kubectl("create", "secret", "generic", "opwire-clients", "--from-file=ca.crt")
    cluster.run(*secret, cwd=folder)
    cluster.create("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia")
    cluster.run(
        "helm", "upgrade", RELEASE, CHART, "-n", NAMESPACE, "--reuse-values", "-f", EVERYTHING
    )
    # Helm lets unknown fields and warnings pass.
    manifest = cluster.run("helm", "get", "manifest", RELEASE, "-n", NAMESPACE)
    cluster.run(*kubectl("replace", "--dry-run=server", "--validate=strict", "-f-"), stdin=manifest)
    custom_resources.validate(cluster, NAMESPACE)


def _check_admission(cluster, template):
    """The restricted profile admits the pod, and is really in force."""
    create, spec = kubectl("create", "--dry-run=server", "-f-"), template["spec"]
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
    assert spec("networkpolicy")["egress"] == [{"ports": [{"port": 4317, "protocol": "TCP"}]}]
    assert spec("prometheusrule")["groups"][0]["rules"]


def _check_certificate(cluster, template):
    wanted = cluster.get(NAMESPACE, "certificate", RELEASE)["spec"]
    (volume,) = (each for each in template["spec"]["volumes"] if each["name"] == "tls")
    assert wanted["secretName"] == volume["secret"]["secretName"]
    assert wanted["dnsNames"] == [SERVICE_NAME, f"{SERVICE_NAME}.cluster.local", "gpu.example"]
    issuer = cluster.get(NAMESPACE, "issuer", wanted["issuerRef"]["name"])
    assert _secret(cluster, issuer["spec"]["ca"]["secretName"]).keys() == {"tls.crt", "tls.key"}


def _check_dashboard(cluster):
    shipped = cluster.get(NAMESPACE, "configmap", RELEASE)
    assert shipped["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert shipped["data"] == {"opwire.json": (CHART / "dashboard.json").read_text()}


def _check_start(pod):
    def alive():
        assert pod.server.process.poll() is None, pod.server.log
        return pod.passes("livenessProbe")

    wait_until(alive, seconds=120)
    if pod.passes("startupProbe"):  # As a rule, the kernels are still being checked.
        assert Scrape(pod.address("metrics")).total("opwire_ready"), "the probe passed too early"
    pod.server.wait_until_ready()
    assert all(map(pod.passes, ["startupProbe", "readinessProbe", "livenessProbe"]))


def _check_calls(pod, folder):
    ca, key, cert = (
        (folder / name).read_bytes() for name in ("ca.crt", "vision.key", "vision.crt")
    )
    tls = opwire.TLS(ca=ca, cert=cert, key=key)
    with (
        NameServer([pod.ip], SERVICE_NAME) as names,
        opwire.Client(names.target(pod.address("grpc").split(":")[1]), TOKEN, tls) as client,
    ):
        tensor = client.put(X)
        pad(client, tensor)
        assert (tensor._lease.replica, tensor._lease.seconds) == (pod.address("grpc"), 45)
        assert (client.info().tenant, client.info().memory_limit) == ("vision", 1 << 30)
    credentials = grpc.ssl_channel_credentials(ca, key, cert)
    with RawClient(pod.address("grpc-inference"), TOKEN, credentials, SERVICE_NAME) as stock:
        np.testing.assert_array_equal(stock.infer("cast", x=X, dtype="int8")["y"], X)
    assert Scrape(pod.address("metrics")).total("opwire_ready") == 1


def _check_drain(pod):
    pod.server.process.terminate()
    wait_until(lambda: not pod.passes("readinessProbe"))
    assert pod.passes("livenessProbe") is not False
    assert pod.server.process.wait(60) == 0

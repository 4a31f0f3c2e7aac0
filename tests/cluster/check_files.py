"""The chart's values, the alert rules and the Compose file, each through its own tool."""

import json
import shlex

import yaml

import opwire
from opwire_kernels.plugins.loading import load_plugins
from opwire_server._config.settings import read_settings
from tests.cluster import programs
from tests.cluster.check_release import CHART, EVERYTHING
from tests.support.servers import ROOT

_REFUSED_VALUES = {
    "replicas=3": "set tenantsSecret, clientCaSecret or allowAnonymous",
    "clientCaSecret=ca": "clientCaSecret needs tlsSecret",
    "allowAnonymous=true,replicaCount=3": "replicaCount",
    "allowAnonymous=true,pluginsConfigMap=ours": "pluginsConfigMap needs plugins",
    "allowAnonymous=true,device=auto": "device",
    "allowAnonymous=true,tlsSecret=tls,certManager.enabled=true": "certManager.issuerRef.name",
    "allowAnonymous=true,certManager.enabled=true,certManager.issuerRef.name=ours": "tlsSecret",
    "allowAnonymous=true,autoscaling.enabled=true,replicas=5": "replicas is 5",
    "allowAnonymous=true,autoscaling.enabled=true,replicas=0": "replicas is 0",
    "allowAnonymous=true,autoscaling.queueLength=0": "queueLength",
    "allowAnonymous=true,autoscaling.queueLength=1s": "queueLength",
}


def chart(folder, flags):
    programs.require("helm")
    template = "helm", "template", "gpu", CHART, "--kube-version=1.30.0"
    programs.run("helm", "lint", "--strict", CHART, "-f", EVERYTHING, "--set=tlsSecret=tls")
    for values, words in _REFUSED_VALUES.items():
        assert words in programs.refusal(*template, "--set", values)
    least = programs.run(*template, "--set=allowAnonymous=true,device=cpu,image.tag=20250101")
    objects = {entry["kind"]: entry for entry in yaml.safe_load_all(least)}
    assert objects.keys() == {"Deployment", "Service", "PodDisruptionBudget"}
    assert objects["Service"]["metadata"]["name"] == "gpu-opwire"
    assert (
        objects["Service"]["metadata"]["labels"]["app.kubernetes.io/version"] == opwire.__version__
    )
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "opwire:20250101"
    assert container["resources"]["limits"].keys() == {"memory"}
    assert {"--device=cpu", "--allow-anonymous"} <= set(container["args"])
    _check_documented_plugin(template)


def _check_documented_plugin(template):
    """The flag must lead to the file that the guide puts in the ConfigMap."""
    commands = programs.documented("deployment.md", "pluginsConfigMap").replace("\\\n", "")
    create, upgrade = map(shlex.split, commands.splitlines())
    name, file = create[create.index("configmap") + 1], ROOT / create[-1]
    rendered = programs.run(*template, "--set=allowAnonymous=true", *upgrade[-2:])
    objects = {entry["kind"]: entry for entry in yaml.safe_load_all(rendered)}
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    (volume,) = (each for each in pod["volumes"] if each.get("configMap") == {"name": name})
    (mount,) = (each for each in container["volumeMounts"] if each["name"] == volume["name"])
    assert f"--plugins={mount['mountPath']}/{file.name}" in container["args"]
    assert [plugin.name for plugin in load_plugins([str(file)])] == ["example.nms"]


def alerts(folder, flags):
    programs.require("promtool")
    programs.run("promtool", "check", "rules", CHART / "alerts.yaml")
    programs.run("promtool", "test", "rules", ROOT / "tests/cluster/alerts_test.yaml")


def compose(folder, flags):
    programs.require("docker-compose")
    command = "docker-compose", "--file", ROOT / "deploy/compose.yaml", "config", "--format=json"
    service = json.loads(programs.run(*command, CONFIG=str(folder)))["services"]["opwire"]
    volume, sockets = service["volumes"]
    (folder / "tenants.toml").touch()
    given = (
        flag.removeprefix("--").replace(volume["target"], volume["source"]).split("=")
        for flag in service["command"]
    )
    settings = read_settings(**{name.replace("-", "_"): value for name, value in given})
    assert settings.tenants == folder / "tenants.toml"
    assert str(settings.local_socket.parent) == sockets["target"]
    published = {port["target"] for port in service["ports"]}
    assert published == {settings.listen.port, settings.metrics_listen.port}

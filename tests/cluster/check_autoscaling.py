"""Kubernetes' own autoscaler follows the queues of real servers, through a real Prometheus."""

import contextlib
import json

import opwire
from tests.cluster.check_release import (
    CHART,
    NAMESPACE,
    RELEASE,
    follow_guide,
    install,
    kubectl,
)
from tests.cluster.control_plane import ControlPlane
from tests.cluster.fleet import load
from tests.cluster.metrics_adapter import metrics_adapter
from tests.cluster.prometheus import Prometheus, heavy_call
from tests.support.servers import ServerProcess

_UPGRADE = "helm", "upgrade", RELEASE, CHART, f"--namespace={NAMESPACE}", "--reuse-values"
# The step up keeps its period, so the release grows by one replica and no more.
_NO_WAITS = (
    "--set=autoscaling.behavior.scaleUp.stabilizationWindowSeconds=0",
    "--set=autoscaling.behavior.scaleDown.stabilizationWindowSeconds=0",
)
_NEVER_DOWN = "--set=autoscaling.behavior.scaleDown.selectPolicy=Disabled"


def autoscaling(folder, flags):
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(ControlPlane(folder))
        install(cluster, folder)
        cluster.run(*_UPGRADE, "--set=replicas=2")
        follow_guide(cluster, folder, "autoscaling.enabled")
        assert _replicas(cluster) == 2, "turning autoscaling on must stop no pod"
        cluster.run(*_UPGRADE, *_NO_WAITS, _NEVER_DOWN)
        cluster.start_controllers("deployment", "replicaset", "horizontalpodautoscaling")
        servers = {
            pod: stack.enter_context(ServerProcess("--metrics-listen=127.0.0.1:0", quick=True))
            for pod in _mark_pods_running(cluster, 2)
        }
        prometheus = stack.enter_context(Prometheus(folder))
        prometheus.start(
            {
                server.ready["metrics_listen"]: {"namespace": NAMESPACE, "pod": pod}
                for pod, server in servers.items()
            }
        )
        stack.enter_context(metrics_adapter(cluster, prometheus))
        _check_scaling(cluster, next(iter(servers.values())))


def _check_scaling(cluster, server):
    # Servers that have had no call must have a metric too.
    cluster.wait_until(lambda: _queue_length(cluster) == "0")
    assert _replicas(cluster) == 2
    with opwire.Client(server.address) as client, load([heavy_call(client)] * 8):
        cluster.wait_until(lambda: _replicas(cluster) == 3)
    cluster.wait_until(lambda: _queue_length(cluster) == "0")
    cluster.run(*_UPGRADE)
    assert _replicas(cluster) == 3, "neither an upgrade nor rest may remove a replica yet"
    cluster.run(*_UPGRADE, "--set=autoscaling.behavior.scaleDown.selectPolicy=Max")
    cluster.wait_until(lambda: _replicas(cluster) == 2)


def _mark_pods_running(cluster, count):
    """As a kubelet would. Returns their names."""

    def pods():
        names = cluster.run(*kubectl("get", "pods", "--output=jsonpath={.items[*].metadata.name}"))
        return names.split()

    cluster.wait_until(lambda: len(pods()) == count)
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    patch = "--subresource=status", f"--patch={json.dumps({'status': status})}"
    for pod in pods():
        cluster.run(*kubectl("patch", "pod", pod, *patch))
    return pods()


def _replicas(cluster):
    return cluster.get(NAMESPACE, "deployment", RELEASE)["spec"]["replicas"]


def _queue_length(cluster):
    """As the autoscaler last saw it."""
    path = "{.status.currentMetrics[0].pods.current.averageValue}"
    return cluster.run(*kubectl("get", "hpa", RELEASE, f"--output=jsonpath={path}"))

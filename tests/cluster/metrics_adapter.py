"""Stands in for prometheus-adapter: it serves Kubernetes the metric that the guide's rule makes."""

import contextlib
import datetime
import http.server
import json
import re
import ssl
import threading
import urllib.parse

import yaml

from tests.cluster import programs
from tests.cluster.certificates import Certificates
from tests.cluster.prometheus import WINDOW

_GROUP, _VERSION = "custom.metrics.k8s.io", "v1beta2"
_API = f"{_GROUP}/{_VERSION}"


@contextlib.contextmanager
def metrics_adapter(cluster, prometheus):
    folder = cluster.folder / "adapter"
    folder.mkdir()
    certificates = Certificates(folder, "localhost")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates.cert, certificates.key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.rule = _Rule(prometheus)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            _register(cluster, server.server_port)
            yield
        finally:
            server.shutdown()


def _register(cluster, port):
    """The API server then passes requests for custom metrics on to this port of its own host."""
    cluster.create(
        "v1", "Service", "adapter", spec={"type": "ExternalName", "externalName": "localhost"}
    )
    spec = {
        "group": _GROUP,
        "version": _VERSION,
        "service": {"namespace": "default", "name": "adapter", "port": port},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    name = f"{_VERSION}.{_GROUP}"
    cluster.create("apiregistration.k8s.io/v1", "APIService", name, spec=spec)
    cluster.run("kubectl", "wait", "--for=condition=Available", "--timeout=2m", "apiservice", name)


class _Rule:
    def __init__(self, prometheus):
        values = yaml.safe_load(programs.documented("deployment.md", "seriesQuery"))
        (rule,) = values["rules"]["custom"]
        assert prometheus.query(rule["seriesQuery"]), "the adapter would discover no series"
        self.metric = rule["name"]["as"]
        overrides = rule["resources"]["overrides"]
        self._labels = {entry["resource"]: label for label, entry in overrides.items()}
        self._query = re.sub(r"\[\w+\]", f"[{WINDOW}]", rule["metricsQuery"])
        self._prometheus = prometheus

    def values_by_pod(self, namespace):
        pod = self._labels["pod"]
        matchers = f'{self._labels["namespace"]}="{namespace}"'
        query = self._query.replace("<<.GroupBy>>", pod).replace("<<.LabelMatchers>>", matchers)
        return {labels[pod]: value for labels, value in self._prometheus.query(query)}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        rule = self.server.rule
        match urllib.parse.unquote(self.path.partition("?")[0]).split("/")[1:]:
            case ["apis", _, _]:
                resource = {"name": f"pods/{rule.metric}", "kind": "MetricValueList"}
                resources = [{**resource, "namespaced": True, "verbs": ["get"]}]
                self._reply("v1", "APIResourceList", groupVersion=_API, resources=resources)
            case ["apis", _, _, "namespaces", namespace, "pods", "*", rule.metric]:
                items = [
                    {
                        "describedObject": {"kind": "Pod", "namespace": namespace, "name": pod},
                        "metric": {"name": rule.metric},
                        "timestamp": datetime.datetime.now(datetime.UTC).isoformat(),
                        "value": f"{round(value * 1000)}m",
                    }
                    for pod, value in rule.values_by_pod(namespace).items()
                ]
                self._reply(_API, "MetricValueList", items=items)
            case _:
                self.send_error(404)

    def log_message(self, *arguments):
        pass

    def _reply(self, api_version, kind, **fields):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"apiVersion": api_version, "kind": kind, **fields}).encode())

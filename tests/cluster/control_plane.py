"""A real kube-apiserver and etcd on loopback. There is no node, so no pod is ever scheduled."""

import json
import secrets

from tests.cluster import programs
from tests.cluster.certificates import Certificates
from tests.cluster.fleet import free_port


class ControlPlane(programs.Daemons):
    def __init__(self, folder):
        super().__init__(folder / "control-plane")
        self.kubeconfig = self.folder / "kubeconfig"

    def start(self):
        programs.require("etcd", "kube-apiserver", "kubectl")
        port, token = free_port(), secrets.token_hex()
        self._start_api_server(port, token, self._start_etcd())
        self._write_kubeconfig(port, token)
        self.wait_until(self._is_ready)

    def start_controllers(self, *names):
        programs.require("kube-controller-manager")
        self.spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(names)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--horizontal-pod-autoscaler-sync-period=2s",
        )

    def run(self, *command, **options):
        return programs.run(*command, KUBECONFIG=str(self.kubeconfig), **options)

    def refusal(self, *command, **options):
        return programs.refusal(*command, KUBECONFIG=str(self.kubeconfig), **options)

    def create(self, api_version, kind, name, **fields):
        entry = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
        self.run("kubectl", "create", "-f-", stdin=json.dumps(entry))

    def get(self, namespace, kind, name):
        return json.loads(self.run("kubectl", "get", kind, name, "-n", namespace, "-o", "json"))

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        return clients

    def _start_api_server(self, port, token, etcd):
        tokens = self.folder / "tokens.csv"
        tokens.write_text(f"{token},admin,admin,system:masters\n")
        signer = Certificates(self.folder, "service-accounts")
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://opwire.test",
            f"--service-account-key-file={signer.cert}",
            f"--service-account-signing-key-file={signer.key}",
            "--service-cluster-ip-range=10.96.0.0/24",
        )

    def _write_kubeconfig(self, port, token):
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": str(self.folder / "apiserver.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "check", "cluster": cluster}],
            "users": [{"name": "check", "user": {"token": token}}],
            "contexts": [{"name": "check", "context": {"cluster": "check", "user": "check"}}],
            "current-context": "check",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def _is_ready(self):
        asked = programs.attempt("kubectl", "get", "--raw=/readyz", KUBECONFIG=str(self.kubeconfig))
        return asked.returncode == 0

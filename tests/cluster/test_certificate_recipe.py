"""The OpenSSL commands of docs/deployment.md, run as they are printed there."""

import contextlib
import re
import shlex
import shutil
import sysconfig

import pytest

import opwire
from tests.cluster import programs
from tests.cluster.certificates import follow_recipe
from tests.cluster.fleet import Fleet, X, pad, wait_for_calls
from tests.cluster.network import NameServer
from tests.support.servers import ServerProcess

pytestmark = pytest.mark.slow
SERVICE_NAME = "opwire.opwire.svc"


def documented_flags():
    """All but the address, which would be beyond loopback."""
    command = programs.documented("deployment.md", "opwire-server --listen")
    return shlex.split(command.replace("--listen :50051", ""))[1:]


def as_vision(**changes):
    return opwire.TLS(**{"ca": "ca.crt", "cert": "vision.crt", "key": "vision.key", **changes})


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    version = programs.run("openssl", "version") if shutil.which("openssl") else ""
    if not re.match("OpenSSL [3-9]", version):
        pytest.skip("the recipe needs OpenSSL 3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_grpc_proxy", "localhost,svc,127.0.0.0/8")


def test_one_server(tmp_path):
    follow_recipe(tmp_path, "server")
    with ServerProcess(*documented_flags(), quick=True) as server:
        status = programs.documented("deployment.md", "OPWIRE_TLS_CA=")
        status = status.replace("50051", server.address.split(":")[1])
        path = f"{sysconfig.get_path('scripts')}:{programs.environment()['PATH']}"
        assert "vision" in programs.run("sh", "-ec", status, cwd=tmp_path, PATH=path)
        for tls in as_vision(), as_vision(server_name="gpu.example"):
            with opwire.Client(server.address, tls=tls) as client:
                pad(client)
        # A name that is not listed, and a server's certificate in place of a client's.
        for tls in as_vision(server_name="other.example"), as_vision(cert="tls.crt", key="tls.key"):
            with (
                opwire.Client(server.address, tls=tls) as client,
                pytest.raises(opwire.Unavailable),
            ):
                pad(client)


def test_replicas(tmp_path):
    follow_recipe(tmp_path, "replicas")
    with contextlib.ExitStack() as stack:
        fleet = stack.enter_context(Fleet(2, *documented_flags()))
        hosts = [replica.host for replica in fleet.replicas]
        names = stack.enter_context(NameServer(hosts, SERVICE_NAME))
        client = stack.enter_context(opwire.Client(names.target(fleet.port), tls=as_vision()))
        wait_for_calls(fleet.replicas, lambda: pad(client))
        pad(client, client.put(X))  # This goes to the replica's own address.
        assert client.info().tenant == "vision"

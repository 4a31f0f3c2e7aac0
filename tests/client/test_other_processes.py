"""Settings that reach another process: through the environment, or in a pickle."""

import multiprocessing
import pickle

import pytest

import opwire
from opwire._cli import main as opwire_command
from tests.support.servers import child_environment, running
from tests.tenancy.certificates import Authority
from tests.tenancy.team import replace_file, tenants_file, token

AUTHORITY = Authority("ours")
SERVER, ANN = AUTHORITY.issue("gpu.test"), AUTHORITY.issue("ann")


@pytest.fixture
def files(tmp_path):
    contents = {
        "ca": AUTHORITY.cert,
        "server_cert": SERVER.cert,
        "server_key": SERVER.key,
        "cert": ANN.cert,
        "key": ANN.key,
        "tenants": tenants_file(ann=""),
    }
    return {name: str(replace_file(tmp_path / name, text)) for name, text in contents.items()}


@pytest.fixture
def variables(files, monkeypatch):
    settings = {"CA": files["ca"], "CLIENT_CERT": files["cert"], "CLIENT_KEY": files["key"]}
    for name, value in {**settings, "SERVER_NAME": "gpu.test"}.items():
        monkeypatch.setenv(f"OPWIRE_TLS_{name}", value)


def test_mutual_tls_comes_from_the_environment(files, variables):
    identity = {"tls_cert": files["server_cert"], "tls_key": files["server_key"]}
    with running(**identity, tls_client_ca=files["ca"]) as server:
        for tls in None, True:
            assert opwire.Client(server.address, tls=tls).info().device == "cpu"
        assert opwire_command(["status", server.address]) == 0
        with pytest.raises(opwire.Unavailable):  # A TLS object takes nothing from the variables.
            opwire.Client(server.address, tls=opwire.TLS(ca=files["ca"])).info()


def test_a_pickled_layer_reaches_a_tls_server(files, variables, monkeypatch):
    torch, remote = pytest.importorskip("torch"), pytest.importorskip("opwire.torch")
    identity = {"tls_cert": files["server_cert"], "tls_key": files["server_key"]}
    x, no_offset = torch.randn(1, 1, 2, 2), torch.zeros(1, 2, 2, 2)
    with running(**identity, tls_client_ca=files["ca"]) as server:
        monkeypatch.setenv("OPWIRE_ADDRESS", server.address)
        layer = remote.DeformConv2d(1, 1, 1, client=opwire.Client(server.address))
        y = pickle.loads(pickle.dumps(layer))(x, no_offset)
    torch.testing.assert_close(y, x * layer.weight + layer.bias)


def test_tls_can_be_turned_off_despite_the_variables(cpu_server, variables, monkeypatch):
    assert opwire.Client(cpu_server.address, tls=False).info()
    monkeypatch.setenv("OPWIRE_TLS", "0")
    assert opwire.Client(cpu_server.address).info()


def test_the_switch_alone_turns_tls_on_and_a_servers_variables_do_not(
    cpu_server, files, monkeypatch
):
    monkeypatch.setenv("OPWIRE_TLS_CERT", files["server_cert"])
    monkeypatch.setenv("OPWIRE_TLS_KEY", files["server_key"])
    assert opwire.Client(cpu_server.address).info()
    monkeypatch.setenv("OPWIRE_TLS", "True")
    with pytest.raises(opwire.Unavailable, match="TLS"):
        opwire.Client(cpu_server.address).info()


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("OPWIRE_TLS", "is 'absent'"),
        ("OPWIRE_TLS_CA", "cannot be read"),
        ("OPWIRE_TLS_CLIENT_CERT", "and OPWIRE_TLS_CLIENT_KEY go together"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, cause):
    monkeypatch.setenv(variable, "absent")
    with pytest.raises(opwire.InvalidArgument, match=f"{variable} {cause}"):
        opwire.Client()


def test_a_used_client_pickles_with_its_options_and_without_the_environments_token(
    files, monkeypatch
):
    monkeypatch.setenv("OPWIRE_TOKEN", token("ann"))
    with running(tenants=files["tenants"]) as server, opwire.Client(server.address) as gpu:
        stored = gpu.put([1])
        pickled = pickle.dumps([gpu, gpu.with_options(algorithm={"pad": "absent"})])
        assert token("ann").encode() not in pickled
        plain, pinned = pickle.loads(pickled)
        assert plain.info().tenant == "ann"
        with pytest.raises(opwire.InvalidArgument, match="absent"):
            pinned.pad([1], [(1, 0)])
        plain.close()
        assert stored.numpy().tolist() == [1]


@pytest.mark.parametrize(
    "secret",
    [{"token": "secret"}, {"tls": opwire.TLS(cert=ANN.cert, key=ANN.key)}],
    ids=["token", "key"],
)
def test_a_secret_that_was_given_in_code_stays_out_of_pickles(secret):
    with pytest.raises(TypeError, match="make a new one"):
        pickle.dumps(opwire.Client(**secret))


def test_a_spawned_process_gets_a_whole_client(files, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", child_environment()["PYTHONPATH"])
    tls = opwire.TLS(ca=AUTHORITY.cert, server_name="gpu.test")
    identity = {"tls_cert": files["server_cert"], "tls_key": files["server_key"]}
    with running(**identity, tenants=files["tenants"]) as server:
        gpu = opwire.Client(server.address, token("ann"), tls)
        assert gpu.info().tenant == "ann"
        child = multiprocessing.get_context("spawn").Process(target=gpu.put, args=([1],))
        child.start()
        child.join()
        assert child.exitcode == 0

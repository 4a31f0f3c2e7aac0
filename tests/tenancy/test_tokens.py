import warnings

import numpy as np
import pytest

import opwire
from opwire import _cli as client_cli
from opwire._wire import framing, messages
from opwire_server import _cli as server_cli
from tests.support.servers import running, wait_until
from tests.tenancy.team import digest, replace_file, tenants_file, token
from tests.tenancy.wire import outcome

METHODS = [
    f"/{service}/{method.name}"
    for service in (framing.SERVICE, framing.ADMIN_SERVICE)
    for method in messages.POOL.FindServiceByName(service).methods
]
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"


def tenant_of(server, secret):
    with opwire.Client(server.address, secret) as client:
        try:
            return client.info().tenant
        except opwire.Unauthenticated:
            return None


def test_the_token_names_the_tenant(lab):
    lab.start()
    assert [lab.client(name).info().tenant for name in ("ann", "bob")] == ["ann", "bob"]


@pytest.mark.parametrize(
    ("secret", "message"),
    [(None, "needs a token"), ("guess", "not known"), (digest(token("ann")), "not known")],
)
def test_a_stranger_is_told_why(lab, secret, message):
    lab.start()
    with (
        opwire.Client(lab.server.address, secret) as client,
        pytest.raises(opwire.Unauthenticated, match=message),
    ):
        client.pad(np.zeros(5 << 20, np.uint8), [(1, 1)])


def test_every_method_refuses_a_stranger_who_has_sent_no_body(lab):
    lab.start()
    stranger = lab.wire()
    outcomes = {method: stranger.stream(method).outcome() for method in [*METHODS, REFLECTION]}
    assert set(outcomes.values()) == {"BAD_CREDENTIALS"}, outcomes


def test_health_needs_no_token(lab, capsys):
    lab.start()
    assert client_cli.main(["health", lab.server.address]) == 0
    assert client_cli.main(["status", lab.server.address]) == 1
    assert "needs a token" in capsys.readouterr().err


def test_health_refuses_a_body_that_is_no_message(lab):
    lab.start()
    call = lab.wire().future("/grpc.health.v1.Health/Check", b"\xff")
    assert outcome(call) == "MALFORMED_REQUEST"


@pytest.mark.parametrize("name", ["vision", "ci.nightly@example", "équipe"])
def test_a_new_token_works_with_the_entry_printed_for_it(tmp_path, capsys, name):
    with pytest.raises(SystemExit, match="0"):
        server_cli.main(["token", name])
    printed = capsys.readouterr().out
    secret = next(word for word in printed.split() if word.startswith("opw_"))
    entry = printed[printed.index("[tenants.") :]
    assert secret not in entry
    with running(tenants=replace_file(tmp_path / "tenants.toml", entry)) as server:
        assert tenant_of(server, secret) == name


@pytest.mark.slow
def test_a_reload_adds_changes_and_revokes(lab):
    lab.start(lease=3)
    kept = lab.client("ann").put(np.zeros(100, np.uint8))
    replace_file(lab.file, tenants_file(bob='memory = "1MiB"', dan=""))
    wait_until(lambda: tenant_of(lab.server, token("dan")) == "dan")
    assert lab.client("bob").info().memory_limit == 1 << 20
    with pytest.raises(opwire.Unauthenticated, match="revoked"):
        kept.numpy()
    lab.assert_nothing_held()


def test_tensors_outlive_the_replacement_of_a_token(lab):
    lab.start()
    kept = lab.client("ann").put(np.arange(3))
    both = [digest(token("ann")), digest("next")]
    replace_file(lab.file, f"[tenants.ann]\ntoken_sha256 = {both}")
    wait_until(lambda: tenant_of(lab.server, "next") == "ann")
    assert kept.numpy().tolist() == [0, 1, 2]


def test_a_broken_or_missing_file_is_reported_and_the_old_one_stays(lab, caplog):
    lab.start()
    replace_file(lab.file, tenants_file(dan='memroy = "1GiB"'))
    wait_until(lambda: "tenants.dan.memroy" in caplog.text)
    lab.file.unlink()
    wait_until(lambda: "No such file" in caplog.text)
    assert [tenant_of(lab.server, token(name)) for name in ("ann", "dan")] == ["ann", None]
    replace_file(lab.file, tenants_file(dan=""))
    wait_until(lambda: tenant_of(lab.server, token("dan")))
    assert caplog.text.count("keeping the previous") == 2


@pytest.mark.parametrize(
    ("address", "options", "warns"),
    [
        ("gpu.invalid:1", {"token": "secret"}, True),
        ("ipv4:127.0.0.1:1,192.0.2.1:1", {"token": "secret"}, True),
        ("gpu.invalid:1", {"token": "secret", "tls": True}, False),
        ("gpu.invalid:1", {}, False),
        ("localhost:1", {"token": "secret"}, False),
        ("[::1]:1", {"token": "secret"}, False),
    ],
)
def test_a_token_in_the_clear_warns_before_any_connection(monkeypatch, address, options, warns):
    for opener in ("grpc.insecure_channel", "grpc.secure_channel"):
        monkeypatch.setattr(opener, lambda *arguments: pytest.fail("it opened a channel"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        opwire.Client(address, **options).close()
    assert sum("unencrypted" in str(warning.message) for warning in caught) == warns
    assert not any("secret" in str(warning.message) for warning in caught)

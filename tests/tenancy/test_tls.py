import numpy as np
import pytest

import opwire
from opwire_server._errors import StartError
from tests.support.servers import running, wait_until
from tests.tenancy.certificates import Authority
from tests.tenancy.team import replace_file, tenants_file, token

OURS, THEIRS = Authority("ours"), Authority("theirs")


def install(folder, identity, client_ca=None):
    """Writes a server's files, and returns the settings that name them."""
    files = {"tls_cert": identity.cert, "tls_key": identity.key, "tls_client_ca": client_ca}
    return {name: replace_file(folder / f"{name}.pem", pem) for name, pem in files.items() if pem}


def connect(server, trusted, identity=None, secret=None, server_name="gpu.test"):
    cert, key = identity or (None, None)
    tls = opwire.TLS(ca=trusted.cert, cert=cert, key=key, server_name=server_name)
    return opwire.Client(server.address, secret, tls)


def tenant_of(client):
    with client:
        try:
            return client.info().tenant
        except opwire.Unavailable:
            return None


def test_only_a_client_that_verifies_the_server_gets_through(tmp_path):
    with running(**install(tmp_path, OURS.issue("gpu.test"))) as server:
        with connect(server, OURS) as client:
            large = np.arange(1 << 20)
            np.testing.assert_array_equal(client.pad(large, [(0, 0)]), large)
        assert tenant_of(connect(server, THEIRS)) is None
        assert tenant_of(connect(server, OURS, server_name="other.test")) is None
        assert tenant_of(opwire.Client(server.address)) is None


def test_with_mutual_tls_the_certificate_names_the_tenant(tmp_path):
    with running(**install(tmp_path, OURS.issue("gpu.test"), OURS.cert)) as server:
        with connect(server, OURS, OURS.issue("ann")) as ann:
            kept = ann.put(np.arange(3))
            with connect(server, OURS, OURS.issue("bob")) as bob, pytest.raises(opwire.NotFound):
                bob.pad(kept, [(0, 0)])
            assert ann.info().tenant == "ann"
        assert tenant_of(connect(server, OURS, THEIRS.issue("ann"))) is None
        assert tenant_of(connect(server, OURS)) is None


def test_with_a_tenants_file_too_both_are_needed_and_the_token_decides(tmp_path):
    tenants = replace_file(tmp_path / "tenants.toml", tenants_file(ann=""))
    with running(tenants=tenants, **install(tmp_path, OURS.issue("gpu.test"), OURS.cert)) as server:
        laptop = OURS.issue("laptop")
        assert tenant_of(connect(server, OURS, laptop, token("ann"))) == "ann"
        assert tenant_of(connect(server, OURS, None, token("ann"))) is None
        with pytest.raises(opwire.Unauthenticated):
            tenant_of(connect(server, OURS, laptop))


def test_certificates_reload_and_broken_ones_do_not(tmp_path, caplog):
    with running(**install(tmp_path, OURS.issue("gpu.test"), OURS.cert)) as server:
        replace_file(tmp_path / "tls_key.pem", THEIRS.issue("gpu.test").key)
        wait_until(lambda: "must belong to the certificate" in caplog.text)
        assert tenant_of(connect(server, OURS, OURS.issue("ann"))) == "ann"
        install(tmp_path, THEIRS.issue("gpu.test"), THEIRS.cert)
        wait_until(lambda: tenant_of(connect(server, THEIRS, THEIRS.issue("bob"))))
        assert tenant_of(connect(server, THEIRS, OURS.issue("ann"))) is None


@pytest.mark.parametrize(
    ("changes", "client_ca", "message"),
    [
        ({"key": OURS.issue("other").key}, None, "must belong to the certificate"),
        ({"cert": b"not a certificate"}, None, "must be PEM files"),
        ({}, b"not a certificate", "must be PEM files"),
        (OURS.issue("gpu.test", b"phrase")._asdict(), None, "the key is encrypted"),
    ],
    ids=["another key", "bad certificate", "bad authority", "encrypted key"],
)
def test_broken_files_stop_the_start(tmp_path, changes, client_ca, message):
    settings = install(tmp_path, OURS.issue("gpu.test")._replace(**changes), client_ca)
    with pytest.raises(StartError, match=message), running(**settings):
        pass

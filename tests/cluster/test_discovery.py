"""Server processes behind a name, with TLS."""

import pytest

import opwire
from tests.cluster.certificates import Certificates
from tests.cluster.fleet import Fleet, X, pad, wait_for_calls
from tests.cluster.network import NAME, NameServer
from tests.support.servers import running, wait_until


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"), NAME)


@pytest.fixture(scope="module")
def fleet(certificates):
    with Fleet(2, *certificates.flags, command=["-m", "tests.cluster.aging_server"]) as started:
        yield started


@pytest.fixture
def names(fleet):
    with NameServer([fleet.replicas[0].host]) as server:
        yield server


@pytest.fixture
def client(connect, names, fleet, certificates):
    return connect(names.target(fleet.port), tls=opwire.TLS(ca=certificates.ca))


@pytest.mark.slow
def test_new_replicas_are_found_and_old_ones_left(client, names, fleet):
    old, new = fleet.replicas
    tensor = client.put(X)
    assert fleet.spread(client, 4) == [4, 0]
    names.hosts = [old.host, new.host]
    wait_for_calls(fleet.replicas, lambda: pad(client))
    names.hosts = [new.host]
    wait_until(lambda: fleet.spread(client, 10) == [0, 10], seconds=120)
    # The name no longer leads to it, and its certificate has no IP address.
    assert fleet.spread(client, 4, tensor) == [4, 0]


def test_a_name_that_comes_back_works_at_once(client, names):
    hosts, names.hosts = names.hosts, []
    with pytest.raises(opwire.Unavailable, match=NAME):
        pad(client)
    names.hosts = hosts
    pad(client)


def test_a_list_of_addresses_needs_the_certified_name(connect, fleet, certificates):
    with pytest.raises(opwire.Unavailable):
        pad(connect(fleet.target, tls=opwire.TLS(ca=certificates.ca)))
    client = connect(fleet.target, tls=opwire.TLS(ca=certificates.ca, server_name=NAME))
    pad(client, client.put(X))


def test_an_advertised_address_must_prove_the_same_name(connect, certificates, tmp_path):
    other = Certificates(tmp_path, "other.test")
    trusted = certificates.ca.read_bytes() + other.ca.read_bytes()
    with (
        running(tls_cert=other.cert, tls_key=other.key) as stranger,
        running(
            tls_cert=certificates.cert, tls_key=certificates.key, advertise=stranger.address
        ) as server,
    ):
        client = connect(f"ipv4:{server.address}", tls=opwire.TLS(ca=trusted, server_name=NAME))
        pad(client)
        with pytest.raises(opwire.Unavailable, match=f"{stranger.address} is the --advertise"):
            client.put(X)

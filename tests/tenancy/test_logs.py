"""One real process, whose log must be nothing but JSON lines whatever these tests did to it."""

import json
import re
import socket
import struct

import numpy as np
import pytest

import opwire
from tests.support.images import file_of
from tests.support.servers import ServerProcess, wait_until
from tests.tenancy.certificates import Authority
from tests.tenancy.team import connect, digest, replace_file, tenants_file, token

AUTHORITY = Authority("ours")
TLS = opwire.TLS(ca=AUTHORITY.cert, server_name="gpu.test")


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    folder, identity = tmp_path_factory.mktemp("logs"), AUTHORITY.issue("gpu.test")
    files = {"tenants": tenants_file(ann=""), "tls-cert": identity.cert, "tls-key": identity.key}
    flags = [f"--{name}={replace_file(folder / name, content)}" for name, content in files.items()]
    ports = "--metrics-listen=127.0.0.1:0", "--health-listen=127.0.0.1:0"
    with ServerProcess(*flags, *ports, "--log-level=debug", quick=True) as server:
        yield server


@pytest.fixture
def ann(process):
    with connect(process, "ann", tls=TLS) as client:
        yield client
        client.info()
    for line in process.log.splitlines():
        assert json.loads(line)["level"] in ("debug", "info"), line


def lines_of(process, **fields):
    return [line for line in process.records if fields.items() <= line.items()]


def test_a_call_has_one_line(process, ann):
    ann.cast(np.zeros(5, np.float32), np.uint8)
    (line,) = wait_until(lambda: lines_of(process, operator="cast"))  # It follows the reply.
    expected = {"tenant": "ann", "code": "OK", "received_bytes": 20, "sent_bytes": 5}
    assert expected.items() <= line.items()
    assert {"time", "call_id", "ms", "queue_ms", "transfer_ms", "device_ms"} <= line.keys()


def test_a_line_says_where_the_call_came_from_and_with_which_token(process, ann):
    with pytest.raises(opwire.InvalidArgument) as held:
        ann.pad([1], [(2, 0)], mode="reflect")
    with connect(process, "eve", tls=TLS) as eve, pytest.raises(opwire.Unauthenticated) as refused:
        eve.info()
    for name, caught in ("ann", held), ("eve", refused):
        (line,) = lines_of(process, call_id=caught.value.call_id)
        assert line["token"] == digest(token(name))[:8]
        assert re.fullmatch(r"127\.0\.0\.1:\d+", line["peer"])


def test_the_id_in_an_error_finds_the_line(process, ann):
    with pytest.raises(opwire.InvalidArgument) as caught:
        ann.pad([1], [(2, 0)], mode="reflect")
    (line,) = lines_of(process, call_id=caught.value.call_id)
    assert str(caught.value) == f"{line['error']} (call {line['call_id']})"


def test_a_clients_text_cannot_forge_a_line(process, ann):
    forgery = '"}\n{"message": "forged"}\r\u2028\x1b[2J'
    with pytest.raises(opwire.InvalidArgument) as caught:
        ann.with_options(algorithm={"pad": forgery}).pad([1], [(0, 0)])
    (line,) = lines_of(process, call_id=caught.value.call_id)
    assert "forged" in line["error"]
    assert not lines_of(process, message="forged")
    assert process.log.replace("\n", "").isprintable()


def test_tokens_and_tensor_contents_stay_out(process, ann):
    with pytest.raises(opwire.InvalidArgument, match="987654321987") as caught:
        ann.indexing_one_hot(np.zeros((1, 2)), np.array([987654321987]), axis=1)
    with connect(process, "eve", tls=TLS) as eve, pytest.raises(opwire.Unauthenticated):
        eve.info()
    assert lines_of(process, call_id=caught.value.call_id, reason="BAD_ARGUMENT")
    assert lines_of(process, tenant=None, reason="BAD_CREDENTIALS")
    for secret in ("987654321987", token("ann"), token("eve")):
        assert secret not in process.log


def test_a_damaged_file_causes_no_warning(process, ann):
    long_orientation = struct.pack(">HHII", 274, 3, 1 << 20, 0)
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x01" + long_orientation + bytes(4)
    file = file_of(np.zeros((2, 3, 3), np.uint8), "jpeg", exif=exif)
    assert ann.decode_images([file], 4).shape == (1, 4, 4, 3)
    assert not lines_of(process, level="warning")


def test_clients_with_the_wrong_tls_settings_leave_no_other_text(process, ann):
    for tls in (None, opwire.TLS(ca=Authority("theirs").cert, server_name="gpu.test")):
        with connect(process, "ann", tls=tls) as client, pytest.raises(opwire.Unavailable):
            client.info()


def test_connections_that_break_leave_no_other_text(process, ann):
    for setting in ("listen", "health_listen", "metrics_listen"):
        host, port = process.ready[setting].split(":")
        with socket.create_connection((host, port)) as connection:
            connection.sendall(b"GET /met")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_until(lambda: lines_of(process, message="a request for metrics failed"))

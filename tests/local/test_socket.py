"""The socket's files, its address, and who may come through it."""

import contextlib
import os
import socket
import stat
import sys

import numpy as np
import pytest

import opwire
from opwire_server._config.settings import read_settings
from opwire_server._errors import StartError
from tests.local.regions import echo_through, noise
from tests.support.servers import running
from tests.support.sockets import connect_to, forwarded
from tests.tenancy.team import token
from tests.tenancy.test_tls import OURS, THEIRS, connect, install, tenant_of
from tests.tenancy.wire import MIB


def regions_after_a_call(server, client):
    np.testing.assert_array_equal(echo_through(client, noise(4 * MIB)), noise(4 * MIB))
    return server.pipeline.host_memory.regions


def test_the_files_come_and_go_with_the_server(path):
    path = path.parent / "new folder" / "100%?#é.sock"
    with running(local_socket=path) as server, opwire.Client(f"unix://{path}") as client:
        assert regions_after_a_call(server, client) == 1
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
        assert modes == {path.name: 0o666, f"{path.name}.shm": 0o666}
    assert not list(path.parent.iterdir())


def test_relative_paths_and_links(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    (path.parent / "link").symlink_to(path.name)
    with running(local_socket=f"unix:{path.name}") as server, opwire.Client("unix:link") as client:
        assert regions_after_a_call(server, client) == 1


def test_stale_files_do_not_stop_a_start(path):
    for stale in (str(path), f"{path}.shm"):
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(stale)
    with running(local_socket=path) as server, opwire.Client(f"unix:{path}") as client:
        assert regions_after_a_call(server, client) == 1


def test_a_live_socket_is_not_taken_over(path):
    with running(local_socket=path) as server, opwire.Client(f"unix:{path}") as client:
        with pytest.raises(StartError, match="another server"), running(local_socket=path):
            pass
        assert regions_after_a_call(server, client) == 1
    with socket.create_server(str(path), family=socket.AF_UNIX):
        with pytest.raises(StartError, match="another server"), running(local_socket=path):
            pass
        connect_to(path).close()


def test_a_file_that_is_no_socket_is_left_alone(path):
    path.write_text("precious")
    with pytest.raises(StartError, match="not a socket"), running(local_socket=path):
        pass
    assert path.read_text() == "precious"


def test_paths_that_cannot_work_are_refused_by_name():
    with pytest.raises(ValueError, match=r"--local-socket.*at most 103 bytes"):
        read_settings(local_socket="/" + "a" * 103)
    for address in ("unix:", "unix:/" + "a" * 107):
        with pytest.raises(opwire.InvalidArgument, match="--local-socket"):
            opwire.Client(address)


def test_a_call_outlasts_a_restart_and_shares_with_the_new_server(path, lab):
    with opwire.Client(f"unix:{path}", timeout=60) as client:
        with running(local_socket=path) as server:
            assert regions_after_a_call(server, client) == 1
        with pytest.raises(opwire.Unavailable, match=path.name):
            echo_through(client.with_options(timeout=None), noise(4 * MIB))
        waiting = lab.pool.submit(echo_through, client, noise(4 * MIB))
        with running(local_socket=path) as server:
            np.testing.assert_array_equal(waiting.result(), noise(4 * MIB))
            assert regions_after_a_call(server, client) == 1


def test_results_can_still_be_read_after_the_server_has_stopped(path):
    array = noise(6 * MIB)
    with contextlib.ExitStack() as stack, opwire.Client(f"unix:{path}") as client:
        server = stack.enter_context(running(local_socket=path))

        def stop_once_results_come(done, total):
            if done > array.size:
                assert server.pipeline.host_memory.regions or not path.exists()
                stack.close()

        result = echo_through(client.with_options(progress=stop_once_results_come), array)
    np.testing.assert_array_equal(result, array)


def test_a_token_is_needed_as_on_tcp(start):
    lab = start()
    for secret in (None, "a-guess"):
        with (
            opwire.Client(lab.server.address, secret) as client,
            pytest.raises(opwire.Unauthenticated),
        ):
            echo_through(client, noise(MIB))
    assert lab.host_memory.regions == 0


def test_tls_is_needed_as_on_tcp_and_the_certificate_owns_the_region(path, tmp_path):
    with running(
        local_socket=path, **install(tmp_path, OURS.issue("gpu.test"), OURS.cert)
    ) as server:
        server.address = f"unix:{path}"
        with connect(server, OURS, OURS.issue("ann")) as ann:
            assert regions_after_a_call(server, ann) == 1
            assert server.pipeline.ledger.accounts["ann"].regions == 1
        assert tenant_of(connect(server, OURS, THEIRS.issue("ann"))) is None
        assert tenant_of(opwire.Client(server.address)) is None


def test_a_forwarded_socket_works_without_shared_memory(start, path):
    lab = start()
    with (
        forwarded(path.with_name("onward"), path) as address,
        opwire.Client(address, token("ann")) as client,
    ):
        assert regions_after_a_call(lab.server, client) == 0
        # A forwarder passes on bytes, and drops the descriptor.
        with forwarded(path.with_name("onward.shm"), path.with_name(f"{path.name}.shm")):
            regions_after_a_call(lab.server, client)
            lab.wait_for("ann", regions=0)


def test_a_client_on_another_system_works_without_shared_memory(start, monkeypatch):
    lab = start()
    monkeypatch.setattr(sys, "platform", "darwin")
    assert regions_after_a_call(lab.server, lab.client("ann")) == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_region_socket_of_another_user_is_not_trusted(start, path):
    lab = start()
    os.chown(f"{path}.shm", 65532, -1)
    assert regions_after_a_call(lab.server, lab.client("ann")) == 0

"""A client that misuses its region harms only itself."""

import fcntl
import mmap
import os
import threading

import grpc
import numpy as np
import pytest

from opwire._wire import messages
from opwire_server._pipeline import regions
from tests.local.regions import RawRegion, echo_through, noise, open_region
from tests.support.servers import wait_until
from tests.support.sockets import connect_to
from tests.tenancy.scraping import Scrape
from tests.tenancy.team import replace_file, tenants_file
from tests.tenancy.wire import MIB, echo, grow, outcome


def pad(size):
    """Runs in place on a CPU."""
    request = grow(size)
    request.ClearField("data")
    return request


def pick(rows):
    """From `x`, float32 (rows, 4), the elements that `index` names."""
    types = messages.DataType
    inputs = [
        {"name": "x", "type": {"dtype": types.DATA_TYPE_FLOAT32, "shape": [rows, 4]}},
        {"name": "index", "type": {"dtype": types.DATA_TYPE_INT32, "shape": [rows]}},
    ]
    node = {
        "inputs": {"x": "x", "index": "index"},
        "outputs": ["y"],
        "indexing_one_hot": {"axis": 1},
    }
    program = {"inputs": inputs, "nodes": [node], "results": [{"name": "y"}]}
    return messages.ExecuteRequest(program=program)


def refusal_of_region(wire, size):
    return outcome(wire.future("OpenRegion", messages.OpenRegionRequest(size=size)))


def assert_bob_is_served(lab):
    with lab.client("bob") as bob:
        np.testing.assert_array_equal(echo_through(bob, noise(MIB)), noise(MIB))


def test_a_call_by_hand(start, path):
    lab = start(metrics_listen="127.0.0.1:0")
    with RawRegion(lab.wire("ann"), path) as region:
        region.bytes[64:1064] = noise(1000)
        reply = region.start(echo(1000), [64], 1088).result()
        assert messages.ExecuteResponse.FromString(reply).result_offsets == [1088]
        np.testing.assert_array_equal(region.bytes[1088:2088], noise(1000))
        metrics = Scrape(lab.server.addresses["metrics_listen"])
        assert metrics.total("opwire_shared_bytes", tenant="ann") == 4 * MIB


def test_offsets_are_checked(start, path):
    lab = start()
    with RawRegion(lab.wire("ann"), path) as region:
        for inputs, results in [
            ([-64], MIB),
            ([1], MIB),
            ([MIB - 64], MIB),
            ([4 * MIB], MIB),
            ([2**63 - 64], MIB),
            ([], MIB),
            ([0, 0], MIB),
            ([0], -64),
            ([0], MIB + 1),
            ([0], 4 * MIB + 64),
        ]:
            assert region.outcome(echo(128), inputs, results) == "MALFORMED_REQUEST"
        assert region.outcome(grow(128)) == "MALFORMED_REQUEST"  # It has data too.
        assert region.outcome(pad(2 * MIB + 1)) == "RESULT_NEEDS_STREAM"
        assert region.outcome(pad(2 * MIB)) == "OK"
        in_stream = echo(128)
        in_stream.placement.region = region.name
        assert region.wire.start(in_stream).outcome() == "MALFORMED_REQUEST"
    lab.assert_nothing_held()


def test_a_region_cannot_be_resized_or_sealed_against_the_server(start, path):
    lab = start()
    with RawRegion(lab.wire("ann"), path) as region:
        for size in (0, 8 * MIB):
            with pytest.raises(PermissionError):
                os.ftruncate(region.descriptor, size)
        with pytest.raises(PermissionError):
            fcntl.fcntl(region.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
        assert region.outcome(pad(MIB)) == "OK"


@pytest.mark.parametrize("rows", [100, 50_000])  # Copied by the launcher, and by a copier.
def test_indices_are_copied_before_they_are_checked(start, path, rows):
    lab = start()
    turnstile = lab.turnstile()
    with RawRegion(lab.wire("ann"), path) as region:
        region.bytes[: 16 * rows].view(np.float32)[:] = np.arange(4 * rows)
        index = region.bytes[MIB : MIB + 4 * rows].view(np.int32)
        index[:] = 2
        call = region.start(pick(rows), [0, MIB])
        wait_until(lambda: turnstile.lengths)
        index[:] = 2**31 - 1
        turnstile.open.set()
        assert outcome(call) == "OK"
        picked = region.bytes[2 * MIB :].view(np.float32)[:rows]
        np.testing.assert_array_equal(picked, np.arange(2, 4 * rows, 4))


def test_rewriting_and_emptying_a_region_during_calls(start, path):
    lab = start()
    done = threading.Event()
    with RawRegion(lab.wire("ann"), path) as region:

        def scribble():
            with mmap.mmap(region.descriptor, 4 * MIB) as mapping:
                while not done.is_set():
                    region.bytes[:] = 0x7F
                    mapping.madvise(mmap.MADV_REMOVE)

        scribbling = lab.pool.submit(scribble)
        try:
            for _ in range(10):
                assert region.outcome(pick(50_000), [0, MIB]) in ("OK", "BAD_ARGUMENT")
                assert region.outcome(pad(2 * MIB)) == "OK"
                assert_bob_is_served(lab)
        finally:
            done.set()
            scribbling.result()
    lab.assert_nothing_held()


def test_unmapping_and_leaving_during_a_call(start, path):
    lab = start()
    turnstile = lab.turnstile()
    with RawRegion(lab.wire("ann"), path) as region:
        call = region.start(pad(2 * MIB))
        wait_until(lambda: turnstile.lengths)
        assert not lab.device.live_tensors  # It works in the region itself.
        assert region.outcome(pad(64)) == "UNKNOWN_REGION"  # One call at a time.
    turnstile.open.set()
    assert outcome(call) == "OK"
    lab.wait_for("ann", regions=0, shared=0)
    assert region.outcome(pad(64)) == "UNKNOWN_REGION"
    assert_bob_is_served(lab)
    lab.assert_nothing_held()


def test_a_client_never_sees_anothers_bytes(start, path):
    lab = start()
    assert_bob_is_served(lab)
    lab.wait_for("bob", regions=0)
    with RawRegion(lab.wire("ann"), path) as anns, RawRegion(lab.wire("bob"), path) as bobs:
        assert not anns.bytes.any()
        bobs.bytes[:] = 1
        assert bobs.outcome(echo(MIB), wire=anns.wire) == "UNKNOWN_REGION"
        with connect_to(f"{path}.shm") as second:
            second.sendall(bobs.name.encode())
            assert second.recvmsg(1, 64)[:2] == (b"", [])
        assert anns.outcome(pad(1000)) == anns.outcome(pick(999), [0, MIB]) == "OK"
        assert not anns.bytes.any()  # The lab's device hands out dirty memory.


def test_a_client_that_keeps_the_descriptor_keeps_no_pages(start, path):
    lab = start()
    with RawRegion(lab.wire("ann"), path) as region:
        assert region.outcome(pad(2 * MIB)) == "OK"
        assert os.fstat(region.descriptor).st_blocks
        region.connection.close()
        lab.wait_for("ann", regions=0)
        assert os.fstat(region.descriptor).st_blocks == 0


def test_regions_count_against_their_tenant(start, path):
    lab = start(ann='memory = "6MiB"', shared_memory_limit="20MiB")
    ann, bob, cat = map(lab.wire, ("ann", "bob", "cat"))
    with RawRegion(ann, path), RawRegion(bob, path, 10 * MIB):
        assert refusal_of_region(ann, 4 * MIB) == "MEMORY_LIMIT"  # Its quota.
        assert refusal_of_region(bob, MIB) == "MEMORY_LIMIT"  # Half of the limit.
        assert refusal_of_region(cat, 7 * MIB) == "MEMORY_LIMIT"  # The limit.
        vars(lab.server.pipeline.limits)["regions"] = 3
        assert refusal_of_region(ann, MIB) == "COUNT_LIMIT"
        for size in (0, -4096, 100):
            assert refusal_of_region(cat, size) == "MALFORMED_REQUEST"
        assert refusal_of_region(cat, 6 * MIB) == "OK"


def test_a_region_that_is_never_fetched_goes(start, monkeypatch):
    monkeypatch.setattr(regions, "_SECONDS_TO_FETCH", 0.1)
    lab = start()
    open_region(lab.wire("ann"), MIB)
    lab.wait_for("ann", regions=0, shared=0)


def test_a_revoked_token_cannot_use_its_region(start, path):
    lab = start()
    with RawRegion(lab.wire("ann"), path) as region:
        replace_file(lab.file, tenants_file(bob=""))
        wait_until(lambda: region.outcome(echo(64)) == "BAD_CREDENTIALS")
    assert refusal_of_region(lab.wire(), MIB) == "BAD_CREDENTIALS"


def test_no_region_is_opened_over_tcp(start):
    lab = start()
    lab.server.address = lab.tcp_address
    with pytest.raises(grpc.RpcError, match="--local-socket"):
        open_region(lab.wire("ann"), MIB)


def test_silent_connections_do_not_shut_others_out(start, path):
    lab = start()
    silent = [connect_to(f"{path}.shm") for _ in range(100)]
    with RawRegion(lab.wire("ann"), path) as region:
        assert region.outcome(echo(64)) == "OK"
    silent[0].settimeout(2)
    assert silent[0].recv(1) == b""
    for connection in silent:
        connection.close()

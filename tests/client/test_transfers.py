"""Tensors that are larger than a message."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire._wire import framing, messages
from opwire._wire.framing import CHUNK_BYTES, MAX_INLINE_BYTES
from tests.support.servers import ServerProcess


def random_bytes(count):
    return np.random.default_rng(count).integers(0, 256, count, np.uint8)


@pytest.mark.parametrize("size", [MAX_INLINE_BYTES - 1, MAX_INLINE_BYTES, 2 * CHUNK_BYTES, 5 << 20])
def test_sizes_around_the_message_limits(any_client, size):
    x = random_bytes(size)
    assert np.array_equal(any_client.pad(x, [(1, 0)]), np.pad(x, (1, 0)))


def test_a_stream_carries_several_tensors_each_way(client):
    arrays = [
        random_bytes(5 << 20),
        np.zeros((0, 3), np.int8),
        random_bytes(3),
        random_bytes(1 << 21),
    ]
    graph = client.graph()
    *results, kept = graph.run([*arrays, opwire.keep(arrays[0])])
    assert all(map(np.array_equal, [*results, kept.numpy()], [*arrays, arrays[0]]))


@pytest.mark.parametrize("size", [100, 9 << 20])
def test_progress_counts_every_byte(client, size):
    reports = []
    client.with_options(progress=lambda *report: reports.append(report)).pad(
        random_bytes(size), [(0, size)]
    )
    done = [count for count, _ in reports]
    assert done == sorted(set(done))
    assert {total for _, total in reports} == {done[-1]} == {3 * size}
    assert len(reports) >= 3 * size // CHUNK_BYTES


@pytest.mark.parametrize("fraction", [0.1, 0.9], ids=["uploading", "downloading"])
def test_an_exception_in_the_progress_callback_ends_the_call(client, fraction):
    def stop(done, total):
        if done > fraction * total:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        client.with_options(progress=stop).pad(random_bytes(9 << 20), [(0, 0)])


def test_streams_in_flight_together_get_a_connection_each(cpu_server, client):
    def connections():
        port = cpu_server.addresses["listen"].port
        held = psutil.Process().net_connections()
        return {link.laddr for link in held if link.raddr and link.raddr.port == port}

    x, before = random_bytes(4 << 20), connections()
    for _ in range(3):
        client.pad(x, [(0, 0)])
    assert len(connections() - before) == 1

    together = threading.Barrier(3, timeout=60)
    meeting = client.with_options(progress=lambda done, total: done == total and together.wait())
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: meeting.pad(x, [(0, 0)]), range(3)))
    assert len(connections() - before) == 3


def test_neither_side_copies_a_whole_tensor(client):
    x = np.ones((4096, 4096), ">f4").T
    client.pad(x[:1], [(0, 0)] * 2)
    tracemalloc.start()
    try:
        client.pad(x, [(0, 0)] * 2)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # The server is in this process, and holds its input and result; then its result and ours.
    assert 2 * x.nbytes <= peak < 2 * x.nbytes + 8 * CHUNK_BYTES


@pytest.mark.large
def test_tensors_beyond_two_gibibytes():
    with ServerProcess(quick=True) as server, opwire.Client(server.address) as gpu:
        corners = np.array([[[[1, 2], [3, 4]]]], np.uint8)
        gpu.resize(corners, 4, mode="nearest")
        before = psutil.Process(server.process.pid).memory_info().rss
        large = gpu.resize(corners, 47_500, mode="nearest")
        assert large.nbytes > 2.1 * 2**30
        assert np.array_equal(large[..., ::47_499, ::47_499], corners)
        assert np.array_equal(gpu.resize(large, 2, mode="nearest"), corners)
        with open(f"/proc/{server.process.pid}/status") as status:  # noqa: PTH123
            peak = next(int(line.split()[1]) << 10 for line in status if "VmHWM" in line)
        assert peak < before + large.nbytes + (128 << 20)


@pytest.mark.slow
@given(st.lists(st.binary(max_size=300), max_size=40), st.text(max_size=5))
def test_framing_is_ordinary_protobuf(data, lease):
    whole = messages.ExecuteRequest(data=data, lease=lease)
    bare = messages.ExecuteRequest(lease=lease)
    assert messages.ExecuteRequest.FromString(framing.pack(bare, map(memoryview, data))) == whole
    assert framing.unpack(messages.ExecuteRequest, whole.SerializeToString()) == (bare, data)


@given(st.lists(st.sampled_from(b"\x00\x01\x02\x0a\x12\x22\x80\x92\xff"), max_size=12).map(bytes))
def test_framing_reads_any_bytes_as_protobuf_does(serialized):
    try:
        expected = messages.ExecuteRequest.FromString(serialized).data
    except DecodeError:
        with pytest.raises(DecodeError):
            framing.unpack(messages.ExecuteRequest, serialized)
    else:
        assert framing.unpack(messages.ExecuteRequest, serialized)[1] == list(expected)

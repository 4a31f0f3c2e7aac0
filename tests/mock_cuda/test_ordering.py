"""Copies and kernels on different streams, in the orders that are worst for them."""

import contextlib
import itertools

import numpy as np
import pytest

from opwire_kernels.devices.cuda import cupy_streams, cupy_transfers
from opwire_kernels.errors import DeviceFaultError
from opwire_kernels.tensors import spec

MIB = 1 << 20
CHUNK = 2 * MIB


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def uploaded(gpu, data):
    tensor = gpu.allocate(spec(len(data), np.uint8))
    write = gpu.upload(tensor)
    for offset in range(0, len(data), CHUNK):
        write(offset, memoryview(data)[offset : offset + CHUNK])
    return tensor


def filled(gpu, byte, size=1000):
    tensor = gpu.allocate(spec(size, np.uint8))
    gpu.fill(tensor, byte)
    return tensor


def copied(gpu, source):
    target = gpu.allocate(source)
    gpu.copy(target, source)
    return target


def downloaded(gpu, *tensors):
    return b"".join(gpu.download(tensors, CHUNK))


# Each of these returns whether its result is right.


def work_reads_an_upload(gpu):
    return gpu.to_host(copied(gpu, uploaded(gpu, noise(1000)))).tobytes() == noise(1000)


def a_download_reads_work(gpu):
    return downloaded(gpu, filled(gpu, 7)) == bytes([7]) * 1000


def an_upload_gets_a_block_that_work_still_uses(gpu):
    source = filled(gpu, 7)
    result, address = copied(gpu, source), source.address
    del source
    newcomer = uploaded(gpu, noise(1000))
    assert newcomer.address == address
    return downloaded(gpu, result, newcomer) == bytes([7]) * 1000 + noise(1000)


def work_gets_the_block_of_an_abandoned_upload(gpu):
    address = uploaded(gpu, noise(1000)).address
    result = filled(gpu, 7)
    assert result.address == address
    gpu.to_host(result)
    return downloaded(gpu, uploaded(gpu, b"x"), result) == b"x" + bytes([7]) * 1000


def a_small_read_outlives_its_tensor(gpu):
    read = gpu.read_later(filled(gpu, 7))
    filled(gpu, 9)
    return read() == bytes([7]) * 1000


def an_upload_laps_the_ring(gpu):
    data = noise(41 * MIB + 3)
    return downloaded(gpu, uploaded(gpu, data)) == data


def small_copies_lap_their_rings(gpu):
    data = noise(19 * MIB + 3)
    tensor = gpu.allocate(spec(len(data) + 7, np.uint8))
    gpu.write(tensor, 7, memoryview(data))
    return gpu.read(tensor, 9, len(data) - 2) == data[2:]


def idle_memory_is_freed_while_work_uses_it(gpu):
    result = copied(gpu, filled(gpu, 7))
    gpu.release_idle_memory()
    return gpu.to_host(result).tobytes() == bytes([7]) * 1000


STORIES = [
    work_reads_an_upload,
    a_download_reads_work,
    an_upload_gets_a_block_that_work_still_uses,
    work_gets_the_block_of_an_abandoned_upload,
    a_small_read_outlives_its_tensor,
    an_upload_laps_the_ring,
    small_copies_lap_their_rings,
    idle_memory_is_freed_while_work_uses_it,
]


@pytest.mark.parametrize("story", STORIES)
def test_results_are_right_in_either_order(gpu, either_order, story):
    assert story(gpu)


@pytest.mark.gpu
@pytest.mark.parametrize("story", STORIES)
def test_results_are_right_on_a_gpu_that_is_busy(cuda, story):
    gpu = cuda.device
    gpu.release_idle_memory()
    ballast = gpu.allocate(spec(256 * MIB, np.uint8))
    for _ in range(100):  # So that the compute stream lags behind the host.
        gpu.fill(ballast, 0)
    assert story(gpu)


FAULTS = DeviceFaultError, cupy_transfers.runtime.CUDARuntimeError
STREAMS_DO_NOT_WAIT = cupy_streams.Stream, "follow"
THE_HOST_DOES_NOT_WAIT = cupy_streams.Event, "wait"
THE_RING_IS_REUSED_EARLY = cupy_transfers.Sender, "_evict"
BLOCKS_ARE_FREED_EARLY = cupy_transfers.runtime, "deviceSynchronize"


@pytest.mark.parametrize(
    ("story", "omission"),
    [
        (work_reads_an_upload, STREAMS_DO_NOT_WAIT),
        (a_download_reads_work, STREAMS_DO_NOT_WAIT),
        (work_gets_the_block_of_an_abandoned_upload, STREAMS_DO_NOT_WAIT),
        (a_small_read_outlives_its_tensor, THE_HOST_DOES_NOT_WAIT),
        (an_upload_laps_the_ring, THE_RING_IS_REUSED_EARLY),
        (idle_memory_is_freed_while_work_uses_it, BLOCKS_ARE_FREED_EARLY),
    ],
)
def test_a_missing_wait_shows(gpu, monkeypatch, story, omission):
    with monkeypatch.context() as patch, contextlib.suppress(*FAULTS):
        patch.setattr(*omission, lambda *arguments: None)
        assert not story(gpu)


def test_an_upload_that_does_not_wait_for_its_block_shows(card, gpu, monkeypatch):
    card.streams.overtaking = True
    monkeypatch.setattr(gpu._uploads.stream, "follow", lambda event: None)
    assert not an_upload_gets_a_block_that_work_still_uses(gpu)


def test_a_download_keeps_its_tensor_from_other_work(gpu, either_order):
    chunks = gpu.download([filled(gpu, 7, 40 * MIB)], CHUNK)
    filled(gpu, 9, 40 * MIB)
    assert b"".join(chunks) == bytes([7]) * 40 * MIB


def test_downloads_that_are_read_slowly_or_never_hold_up_no_other(gpu, either_order):
    data = [noise(size, size) for size in (33 * MIB, 40 * MIB + 1, 7 * MIB + 5, 35 * MIB)]
    stalled, *others = (gpu.download([uploaded(gpu, each)], CHUNK) for each in data)
    first = next(stalled)
    in_turns = zip(*itertools.zip_longest(*others, fillvalue=b""), strict=True)
    assert list(map(b"".join, in_turns)) == data[1:]
    assert b"".join([first, *stalled]) == data[0]

"""The timing by CUDA events, on the real CuPy over the mock card, which has a clock of its own."""

import contextlib
import functools

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.engine import Engine
from tests.mock_cuda.conftest import GPU, card  # noqa: F401 - a fixture

pytest.importorskip("torch")
pytest.importorskip("torchvision")
hardware = pytest.importorskip("benchmarks.gpu_hardware")

# In seconds of the card's clock. They are far apart, so a wrong sum shows what got into it.
KERNEL, WAKING_THE_HOST, BALLAST = 1.0, 100.0, 10_000.0
COPIES = 1e-3  # More than all of a step's small copies take.

IMAGE = np.ones((1, 2, 4, 4), np.float32)
CALLS = {
    "pad": {"x": IMAGE, "pad_width": [(0, 0), (0, 0), (1, 1), (1, 1)]},
    "resize_backward": {"grad": IMAGE, "input_size": 3, "mode": "cubic"},
    # After its wait the engine waits again, to hear whether the indices were in range.
    "indexing_set_one_hot": {
        "x": IMAGE,
        "index": np.zeros((1, 4, 4), np.int32),
        "values": IMAGE[:, :1],
        "axis": 1,
    },
}


@pytest.fixture
def slow_card(card, monkeypatch):  # noqa: F811 - the fixture above
    """Its clock also runs on while the host wakes from a wait."""
    wait = card.wait

    def wait_and_wake(recordings):
        wait(recordings)
        card.streams.clock += WAKING_THE_HOST

    monkeypatch.setattr(card, "wait", wait_and_wake)
    card.kernel_seconds = lambda symbol, blocks: KERNEL
    return card


def queueing(card, stream, seconds):  # noqa: F811
    return functools.partial(card.enqueue, stream, lambda: None, seconds)


@pytest.fixture
def gpu(slow_card):
    ballast_on = functools.partial(queueing, slow_card, seconds=BALLAST)
    with contextlib.closing(hardware.TimedGpu(GPU, ballast_on)) as opened:
        yield opened


@pytest.fixture
def peers_stream(gpu):
    stream = hardware.runtime.streamCreateWithFlags(hardware.runtime.streamNonBlocking)
    yield stream
    hardware.runtime.streamDestroy(stream)


def step_of(gpu, operator):
    engine = Engine(gpu)
    plan = engine.plan_arrays(operator, CALLS[operator], Options())
    arrays, _ = plan.operator.split(CALLS[operator])
    return functools.partial(engine.run, plan, [gpu.from_host(array) for array in arrays])


@pytest.mark.parametrize("operator", CALLS)
def test_our_time_is_every_kernel_and_no_wait(slow_card, gpu, operator):
    step = step_of(gpu, operator)
    for _ in range(2):
        slow_card.launches.clear()
        seconds = gpu.clock(step)
        assert slow_card.launches
        assert seconds == pytest.approx(len(slow_card.launches) * KERNEL, abs=COPIES)


def test_a_step_that_waits_twice_is_timed_to_its_last_kernel(slow_card, gpu):
    step = step_of(gpu, "pad")
    seconds = gpu.clock(lambda: (step(), step()))
    assert seconds == pytest.approx(KERNEL + WAKING_THE_HOST + KERNEL, abs=COPIES)


def test_a_peers_time_is_the_work_that_it_queued_without_waiting(slow_card, peers_stream):
    ballast = queueing(slow_card, peers_stream, BALLAST)
    with contextlib.closing(hardware.EventClock(peers_stream, ballast)) as clock:
        for seconds in 2, 5:
            assert clock(queueing(slow_card, peers_stream, seconds)) == pytest.approx(seconds)


def test_the_card_is_still_busy_while_a_step_is_queued(slow_card, gpu):
    before, seen = slow_card.streams.clock, []
    gpu.clock(lambda: seen.append(slow_card.streams.clock))
    assert seen == [before]
    assert slow_card.streams.clock >= before + BALLAST


def test_closing_releases_the_events(slow_card, gpu):
    gpu.clock(gpu.synchronize)
    gpu.close()
    assert not slow_card.handles

"""The timing by CUDA events, on mocks that have the signatures of torch's own classes."""

from unittest import mock

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")
hardware = pytest.importorskip("benchmarks.gpu_hardware")


@pytest.fixture
def log():
    return []


@pytest.fixture
def arena(monkeypatch, log):
    def event(name):
        made = mock.create_autospec(torch.cuda.Event, instance=True)
        made.record.side_effect = lambda stream: log.append(f"{name} on {stream}")
        made.elapsed_time.return_value = 250
        return made

    events = [event(name) for name in ("start", "end") * 2]
    for name, behaviour in {
        "Event": {"side_effect": events},
        "ExternalStream": {"side_effect": lambda pointer: pointer},
        "current_stream": {"return_value": "theirs"},
        "is_available": {"return_value": True},
    }.items():
        monkeypatch.setattr(torch.cuda, name, mock.Mock(getattr(torch.cuda, name), **behaviour))
    monkeypatch.setattr(torch.cuda, "stream", mock.create_autospec(torch.cuda.stream))
    monkeypatch.setattr(torch, "empty", lambda size, device: torch.ones(1))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)

    def open_card(device):
        device._stream = mock.Mock(ptr="ours")

    monkeypatch.setattr(hardware.CupyGpu, "_open", open_card)
    monkeypatch.setattr(hardware.CupyGpu, "synchronize", lambda device: log.append("wait"))
    monkeypatch.setattr(hardware.CupyGpu, "close", mock.Mock())
    with hardware.open_arena() as opened:
        yield opened


def test_the_engines_wait_is_left_out(arena, log):
    assert arena.our_clock(arena.engine.device.synchronize) == 0.25
    assert log == ["start on ours", "end on ours", "wait"]


def test_each_call_of_a_peer_lies_between_two_events(arena, log):
    for _ in range(2):
        assert arena.peer_clock(lambda: log.append("work")) == 0.25
    assert log == ["start on theirs", "work", "end on theirs"] * 2

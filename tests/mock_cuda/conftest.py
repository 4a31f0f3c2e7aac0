import contextlib
import functools
import platform
import types

import pytest

from opwire_kernels.devices.selection import open_device
from opwire_server._scheduling import launcher
from tests.sass.device import missing_tool
from tests.support.backends import cuda_device
from tests.tenancy.conftest import Lab

try:
    from tests.mock_cuda.card import GPU
    from tests.mock_cuda.installation import installed
except ImportError as missing:
    pytest.skip(f"the mock needs CuPy and cuBLAS: {missing}", allow_module_level=True)


def card_or_skip():
    if platform.machine() != "x86_64":
        pytest.skip("the mock patches x86-64 machine code")
    if why := missing_tool():
        pytest.skip(why)
    if cuda_device.cache_info().currsize:
        pytest.skip("this process is using a real GPU")
    return installed()


@pytest.fixture
def card():
    with card_or_skip() as mock:
        yield mock


@pytest.fixture(params=["only what is awaited runs", "later work overtakes"])
def either_order(request, card):
    card.streams.overtaking = request.param == "later work overtakes"


@pytest.fixture
def gpu(card):
    with contextlib.closing(open_device(f"cuda:{GPU}")) as device:
        yield device
        card.running.set()


@pytest.fixture
def lab(card, tmp_path):
    """A server on the card, with the tenants ann, bob and cat, once a test has started it."""
    with contextlib.ExitStack() as stack:
        lab = Lab(stack, tmp_path)
        lab.start = functools.partial(lab.start, device=f"cuda:{GPU}")
        yield lab
        card.running.set()


@pytest.fixture
def whole_turns(monkeypatch):
    """A slow host would end turns by its own clock. Only the device's time is to count."""
    monkeypatch.setattr(launcher, "time", types.SimpleNamespace(monotonic=lambda: 1.0))

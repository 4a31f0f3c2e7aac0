"""Puts a card under CuPy."""

import contextlib

from tests.mock_cuda import api
from tests.mock_cuda.card import Card
from tests.mock_cuda.cublas import Cublas
from tests.mock_cuda.entry_points import redirected

_LIBRARIES = (api.Devices, api.Allocations, api.StreamsAndEvents, api.Driver, Cublas)


@contextlib.contextmanager
def installed():
    """Yields the `Card`. Leaving fails if the libraries were misused."""
    card = Card()
    try:
        with redirected([library(card) for library in _LIBRARIES], card.mistakes.append):
            yield card
    finally:
        assert not card.mistakes, card.mistakes[0]

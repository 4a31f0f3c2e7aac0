"""Puts a card under CuPy."""

import contextlib

from tests.mock_cuda import api, jpeg
from tests.mock_cuda.card import GPU, Card
from tests.mock_cuda.cublas import Cublas
from tests.mock_cuda.entry_points import redirected

# isort: split
import cupy

_LIBRARIES = (api.Devices, api.Allocations, api.StreamsAndEvents, api.Driver, Cublas)


@contextlib.contextmanager
def installed():
    """Yields the `Card`. Leaving fails if the libraries were misused."""
    card = Card()
    libraries = [library(card) for library in _LIBRARIES]
    try:
        with (
            redirected(libraries, card.mistakes.append),
            jpeg.decoding_on(card),
            _without_cub(),
            _own_pinned_pool(card),
        ):
            yield card
    finally:
        assert not card.mistakes, card.mistakes[0]


@contextlib.contextmanager
def _without_cub():
    """CuPy's CUB has its own copy of the runtime, so reductions use CuPy's plain kernels here.

    Sorting has no such other way, and does not run on the mock.
    """
    core = cupy._core
    routines, reductions = core.get_routine_accelerators(), core.get_reduction_accelerators()
    core.set_routine_accelerators([])
    core.set_reduction_accelerators([])
    try:
        yield
    finally:
        core.set_routine_accelerators(routines)
        core.set_reduction_accelerators(reductions)


@contextlib.contextmanager
def _own_pinned_pool(card):
    """`cupy.asarray` leaves an event and a pinned block behind, which must go with their card."""
    try:
        yield
    finally:
        if card.allows_pageable:
            card.thread.device = GPU
            cupy.cuda.alloc_pinned_memory(0)  # Lets go of the blocks whose copies are done.
            cupy.get_default_pinned_memory_pool().free_all_blocks()

"""Matrix products on the CPU, in steps that are short whatever the values are.

Denormal numbers can make a product 200 times as slow. So the operands are scanned first: blocks are
small if denormals could arise, and large (which is faster) otherwise. Measured time must not choose
the size, since the size changes how sums are rounded.
"""

import math
from collections.abc import Generator

import numpy as np

from opwire_kernels.devices.blocks import Sizes, blocks
from opwire_kernels.devices.cpu.device import Steps
from opwire_kernels.devices.cpu.jit import kernel
from opwire_kernels.tensors import FLOAT32, Array

_SMALL_BLOCK, _LARGE_BLOCK = 1 << 23, 1 << 29
_VECTOR_BLOCK = 1 << 26  # A matrix times a vector: fewer multiply-adds than in a small block.
_SCANNED_AT_ONCE = 1 << 22
_LEAST_NORMAL = 2.0**-126
# Even the lowest bit of a product this large is above _LEAST_NORMAL, so sums cannot be denormal.
_LEAST_SAFE_PRODUCT = 2.0**-78


class Operand:
    """Matrices, as [batch, rows, columns]: a dense array, or its transpose."""

    def __init__(self, matrices: Array) -> None:
        self.matrices = matrices
        self._least: float | None = None

    def least(self) -> Generator[None, None, float]:
        """The least magnitude other than 0. It is cached, so the values must not change."""
        if self._least is None:
            bits, least = self.matrices.ravel("K").view(np.uint32), math.inf
            for first in range(0, bits.size, _SCANNED_AT_ONCE):
                least = min(least, _least_magnitude(bits[first : first + _SCANNED_AT_ONCE]))
                yield
            self._least = least
        return self._least


@kernel
def _least_magnitude(bits: Array) -> float:
    """Without their signs, the bits of floats order as their magnitudes do."""
    below = np.uint32(0x7F7FFFFF)  # The bits of infinity, less one.
    for i in range(bits.size):  # Subtracting 1 wraps 0 round, so zeros never win.
        below = min(below, np.uint32(np.uint32(bits[i] & 0x7FFFFFFF) - np.uint32(1)))
    return float(np.uint32(below + 1).view(np.float32))


def multiply(a: Operand, b: Operand, out: Array) -> Steps:
    """out = a @ b, all of one dtype. Only float32 ever gets the large blocks."""
    whole, most_cost = Sizes(*out.shape, a.matrices.shape[2]), _SMALL_BLOCK  # type: ignore[call-arg]
    if whole.batch == 1 and 1 in (whole.m, whole.n):
        most_cost = _VECTOR_BLOCK
    # A thin product mostly moves its operands, so scanning them would cost more than it saves.
    elif out.dtype == FLOAT32 and whole.cost > most_cost and not whole.is_thin:
        least_a = yield from a.least()
        least_b = yield from b.least()
        if min(least_a, least_b) >= _LEAST_NORMAL and least_a * least_b >= _LEAST_SAFE_PRODUCT:
            most_cost = _LARGE_BLOCK
    for batch, m, n, k in blocks(whole, most_cost):
        # NumPy takes a slow path for a matrix product whose inner length is 1.
        product = np.multiply if k.stop - k.start == 1 else np.matmul
        factors = a.matrices[batch, m, k], b.matrices[batch, k, n]
        if k.start == 0:
            product(*factors, out=out[batch, m, n])
        else:  # Only the longest side is cut, so the temporary has a few MiB at most.
            out[batch, m, n] += product(*factors)
        yield

"""How far an algorithm's result may lie from the reference's."""

from dataclasses import dataclass

import numpy as np

from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, as_bits


@dataclass(frozen=True)
class Tolerance:
    """Allows `absolute + relative * (|expected| + rms(expected))`; both zero means equal bits.

    The rms term allows for sums whose terms cancel: the result is then small, but its error is not.
    """

    relative: float = 0.0
    absolute: float = 0.0

    def mismatch(self, result: Array, expected: Array) -> str | None:
        """Describes the first wrong element, if there is one."""
        if (result.shape, result.dtype) != (expected.shape, expected.dtype):
            return f"got {result.dtype} {result.shape}, expected {expected.dtype} {expected.shape}"
        wrong = self._wrong_elements(result, expected)
        if not wrong.any():
            return None
        first = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
        return (
            f"{wrong.sum()} of {wrong.size} elements are wrong; "
            f"at {first} got {result[first]}, expected {expected[first]}"
        )

    def _wrong_elements(self, result: Array, expected: Array) -> Array:
        if self == EXACT:
            return np.asarray(as_bits(result) != as_bits(expected))
        with np.errstate(all="ignore"):
            got, wanted = result.astype(np.float64), expected.astype(np.float64)
            finite = np.isfinite(wanted)
            rms = np.sqrt(np.mean(wanted[finite] ** 2)) if finite.any() else 0.0
            close = np.abs(got - wanted) <= self.absolute + self.relative * (np.abs(wanted) + rms)
            same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        return ~np.where(finite, close, same)


EXACT = Tolerance()
OFF_BY_ONE = Tolerance(absolute=1)
# For a sum that is added up in any order, and then rounded once to the dtype.
FLOAT_SUM = {
    FLOAT64: Tolerance(1e-13),
    FLOAT32: Tolerance(1e-5),
    FLOAT16: Tolerance(1e-3),
    BFLOAT16: Tolerance(8e-3),
}

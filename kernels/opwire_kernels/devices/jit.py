"""numba, as the CPU kernels use it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from opwire_kernels.caches import cache_folder

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}

KERNELS: list[Any] = []


def _compile(function: _Function, *, fastmath: set[str] | bool) -> _Function:
    # numba reads its cache folder here, at decoration; other users of numba keep their own.
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder() / "numba")
    try:
        compiled = numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=fastmath)(
            function
        )
    finally:
        numba.config.CACHE_DIR = previous
    KERNELS.append(compiled)
    return cast(_Function, compiled)


def kernel(function: _Function) -> _Function:
    """Compiles a function that Python calls. Float arithmetic stays as written."""
    return _compile(function, fastmath=False)


def summing_kernel(function: _Function) -> _Function:
    """Like `kernel`, for sums whose order is free."""
    return _compile(function, fastmath=_REORDER)


def helper(function: _Function) -> _Function:
    """Compiles a function that only kernels call, inlined.

    It takes the float rules of its first caller, so one whose rounding matters must not also serve
    a `summing_kernel`.
    """
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # They are slow to compile.
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy", **wrappers)(function))

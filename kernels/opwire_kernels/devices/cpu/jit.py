"""numba, as the CPU kernels use it."""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba import extending
from numba.core import compiler, serialize

from opwire_kernels import caches
from opwire_kernels.sources import python_digest

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}

KERNELS: list[Any] = []

# numba's own decorator, with a type that mypy can follow.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class _KernelCache:
    """Replaces numba's cache, which misses changes in the files that a kernel imports."""

    cache_path = None  # numba's statistics ask for it.

    def __init__(self, function: Callable[..., Any]) -> None:
        if function.__closure__:
            raise TypeError(f"{function.__qualname__} is a closure: its values cannot be cached")
        code = function.__code__
        # Hashed at import, since an upgrade may replace the files under a running process.
        sources = python_digest(Path(function.__globals__["__file__"]))
        self._function = function.__module__, function.__qualname__, code.co_firstlineno, sources

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        content = caches.load(self._identity(signature, context.codegen()))
        if content is None:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # Addresses that no other process can use.
            content = serialize.dumps(compiled._reduce())
            caches.save(self._identity(signature, compiled.codegen), content)

    def _identity(self, signature: Any, codegen: Any) -> str:
        versions = sys.version_info[:2], numba.__version__, llvmlite.__version__, np.__version__
        processor = codegen.magic_tuple()  # Its name and features.
        return repr((self._function, signature, versions, processor, numba.config.BOUNDSCHECK))


def _compile(function: _Function, *, fastmath: set[str] | bool) -> _Function:
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    compiled._cache = _KernelCache(function)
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

    It inherits the float rules of the first kernel that calls it. So a helper whose rounding
    matters must not also be called from a `summing_kernel`.
    """
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # They are slow to compile.
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy", **wrappers)(function))

"""Sends the C functions that CuPy calls to Python, within this process, and undoes that again.

A library of our own cannot stand in for them, because CuPy links the CUDA runtime statically. So
the first bytes of each function are overwritten with a jump. CuPy reaches the driver through
pointers, which are simply set. This needs x86-64, and `nm` to read CuPy's symbols.
"""

import atexit
import contextlib
import ctypes
import functools
import inspect
import mmap
import re
import struct
import subprocess
import traceback

import opwire_kernels.devices.cuda.nvrtc  # noqa: F401 - readies CuPy's import

# isort: split
from cupy_backends.cuda.api import driver, runtime
from cupy_backends.cuda.libs import cublas

_LIBC = ctypes.CDLL(None, use_errno=True)
_UNKNOWN_ERROR = 999
_DRIVER_POINTER = re.compile(r"_ZL\d+__pyx_v_\w+_6driver_(cu\w+|_L)")
_RETURN_SUCCESS = b"\x31\xc0\xc3"  # xor eax, eax; ret


class StatusError(Exception):
    """Makes the C function return this status."""

    def __init__(self, status):
        super().__init__(status)
        self.status = status


@contextlib.contextmanager
def redirected(libraries, on_mistake):
    """Each public method takes over the C function of its name. Its annotations are its C types.

    An exception cannot cross C, so any but a `StatusError` goes to `on_mistake` as text.
    """
    with contextlib.ExitStack() as undo:
        # CuPy loads the driver, and sets its pointers, for as long as this variable is None.
        undo.enter_context(_patched(_driver_pointers()["_L"], struct.pack("Q", id(driver))))
        _ignore_unloading_at_exit()
        callbacks = []  # They must outlive the jumps to them.
        for library in libraries:
            for name, method in inspect.getmembers(library, inspect.ismethod):
                if not name.startswith("_"):
                    callbacks.append(_callback(method, on_mistake))
                    undo.enter_context(_leading_to(name, _address_of(callbacks[-1])))
        yield


@contextlib.contextmanager
def doing_nothing(names, device):
    """These functions succeed at once, without Python, so that their callers can be timed."""
    set_result = b"\xc7\x07" + struct.pack("i", device)  # mov dword [rdi], device
    with contextlib.ExitStack() as undo:
        undo.enter_context(_patched(_function("cudaGetDevice"), set_result + _RETURN_SUCCESS))
        undo.enter_context(_patched(_function("cudaSetDevice"), _RETURN_SUCCESS))
        for name in names:
            undo.enter_context(_leading_to(name, _function("cudaSetDevice")))
        yield


@functools.cache
def _ignore_unloading_at_exit():
    """CuPy unloads the kernels that it has compiled only then, and would look for a real driver."""
    pointers = _driver_pointers()
    succeeds = _address_of(_LIBC.sched_yield)  # Any C function that returns 0 would do.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(driver))  # `_L` owns a reference.
    for name, value in (("_L", id(driver)), ("cuModuleUnload", succeeds)):
        atexit.register(ctypes.memmove, pointers[name], struct.pack("Q", value), 8)


def _callback(method, on_mistake):
    def call(*arguments):
        try:
            return method(*arguments) or 0
        except StatusError as error:
            return error.status
        except BaseException:
            on_mistake(traceback.format_exc())
            return _UNKNOWN_ERROR

    types = [parameter.annotation for parameter in inspect.signature(method).parameters.values()]
    return ctypes.CFUNCTYPE(ctypes.c_int, *types)(call)


def _leading_to(name, target):
    address = struct.pack("Q", target)
    if name.startswith(("cuda", "cublas")):
        return _patched(_function(name), b"\x49\xbb" + address + b"\x41\xff\xe3")  # jmp via r11
    return _patched(_driver_pointers()[name], address)


@contextlib.contextmanager
def _patched(address, new_bytes):
    page = address - address % mmap.PAGESIZE
    size = address + len(new_bytes) - page
    everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    if _LIBC.mprotect(ctypes.c_void_p(page), ctypes.c_size_t(size), everything):
        raise OSError(ctypes.get_errno(), "machine code cannot be made writable")
    old_bytes = ctypes.string_at(address, len(new_bytes))
    ctypes.memmove(address, new_bytes, len(new_bytes))
    try:
        yield
    finally:
        ctypes.memmove(address, old_bytes, len(old_bytes))


def _function(name):
    if name.startswith("cublas"):
        return _address_of(ctypes.CDLL(cublas.__file__)[name])
    return _symbols(runtime)[name]


@functools.cache
def _driver_pointers():
    matches = ((_DRIVER_POINTER.fullmatch(name), at) for name, at in _symbols(driver).items())
    return {match[1]: address for match, address in matches if match}


@functools.cache
def _symbols(module):
    """The addresses of an extension module's symbols, the private ones too."""
    listing = subprocess.check_output(["nm", "--defined-only", module.__file__], text=True)
    offsets = {name: int(offset, 16) for offset, _, name in map(str.split, listing.splitlines())}
    exported = f"PyInit_{module.__name__.rpartition('.')[2]}"
    start = _address_of(ctypes.CDLL(module.__file__)[exported]) - offsets[exported]
    return {name: start + offset for name, offset in offsets.items()}


def _address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value

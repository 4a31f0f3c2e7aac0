"""Tunes glibc's allocator for a process that handles many large messages."""

import ctypes

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8
_MALLOC_OPTIONS = {
    _M_TRIM_THRESHOLD: 128 << 20,
    _M_TOP_PAD: 16 << 20,
    _M_MMAP_THRESHOLD: 32 << 20,
}
_libc = ctypes.CDLL(None)


def reuse_freed_memory(arenas: int) -> None:
    """So that message buffers are not mapped anew each time. Threads share the `arenas`."""
    if mallopt := getattr(_libc, "mallopt", None):
        for option, value in {**_MALLOC_OPTIONS, _M_ARENA_MAX: arenas}.items():
            mallopt(option, value)


def return_freed_memory() -> None:
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)

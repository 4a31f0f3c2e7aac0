"""Loads, stores, atomics and asynchronous copies."""

from typing import NamedTuple

import numpy as np

from tests.sass.instructions.rounding import flushed
from tests.sass.instructions.table import instruction, pick
from tests.sass.instructions.warps import require_whole_warps, transposed
from tests.sass.memory import POISON
from tests.sass.operands import F32, F64, I32, I64, TRUE, U32, U64, ZERO
from tests.sass.threads import WARP

_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_WIDTHS = " ".join(_SIZES)
# E is a 64-bit address. The others are hints for caches, or order accesses.
_HINTS = "E CONSTANT EF EL EU LU NA LTC64B LTC128B LTC256B STRONG SM CTA GPU SYS"

_UPDATES = {
    "ADD": np.add,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}
_ATOMIC_TYPES = {  # (element, bytes of the access)
    "S32": (I32, 4),
    "64": (U64, 8),
    "S64": (I64, 8),
    "F32": (F32, 4),
    "F32x2": (F32, 8),
    "F32x4": (F32, 16),
    "F64": (F64, 8),
}
_ATOMICS = " ".join([*_UPDATES, *_ATOMIC_TYPES, _HINTS, "FTZ RN"])


def _to_registers(threads, modifiers, first, cells):
    if cells.itemsize > 4:
        words = cells.view(U32).reshape(len(cells), -1).T.copy()
        for register, word in zip(first.span(len(words)), words, strict=True):
            register.write(threads, word)
    elif "S8" in modifiers or "S16" in modifiers:
        first.write(threads, cells.view(f"i{cells.itemsize}"))
    else:
        first.write(threads, cells)


def _from_registers(threads, first, dtype):
    if dtype.itemsize <= 4:
        return threads.each(first.bits(threads).astype(dtype, copy=False))
    words = np.empty((threads.count, dtype.itemsize // 4), U32)
    for column, register in enumerate(first.span(words.shape[1])):
        words[:, column] = register.bits(threads)
    return words.view(dtype).ravel()


def _in_global(threads, address, size, action):
    return threads.machine.global_memory.locate(threads, address.wide(threads), size, action)


def _in_shared(threads, address, size, action):
    return threads.machine.shared_memory.locate(threads, address.narrow(threads), size, action)


@instruction("LDC", _WIDTHS)
def load_constant(threads, modifiers, target, address):
    cells = threads.machine.constants.read(threads, address, pick(modifiers, _SIZES, 4))
    _to_registers(threads, modifiers, target, cells)


@instruction("LDG", f"{_WIDTHS} {_HINTS}")
def load_global(threads, modifiers, target, address):
    for some, cells, indices in _in_global(threads, address, pick(modifiers, _SIZES, 4), "read"):
        _to_registers(some, modifiers, target, cells[indices])


@instruction("STG", f"{_WIDTHS} {_HINTS}")
def store_global(threads, modifiers, address, source):
    for some, cells, indices in _in_global(threads, address, pick(modifiers, _SIZES, 4), "wrote"):
        cells[some.each(indices)] = _from_registers(some, source, cells.dtype)


@instruction("LDS", _WIDTHS)
def load_shared(threads, modifiers, target, address):
    cells, indices = _in_shared(threads, address, pick(modifiers, _SIZES, 4), "read")
    _to_registers(threads, modifiers, target, cells[indices])


@instruction("STS", _WIDTHS)
def store_shared(threads, modifiers, address, source):
    cells, indices = _in_shared(threads, address, pick(modifiers, _SIZES, 4), "wrote")
    cells[indices] = _from_registers(threads, source, cells.dtype)


def _matrix_rows(threads, modifiers, address, action):
    """Each eight lanes, from the first, give the addresses of the 16-byte rows of one matrix."""
    require_whole_warps(threads)
    count = pick(modifiers, {"2": 2, "4": 4}, 1)
    return count, *_in_shared(threads.where(threads.lanes < 8 * count), address, 16, action)


@instruction("LDSM", "16 M88 MT88 2 4")
def load_matrices(threads, modifiers, target, address):
    count, cells, indices = _matrix_rows(threads, modifiers, address, "read")
    matrices = cells[indices].view(U32).reshape(-1, count, WARP)
    for number, register in enumerate(target.span(count)):
        words = matrices[:, number].ravel()
        register.write(threads, transposed(words) if "MT88" in modifiers else words)


@instruction("STSM", "16 M88 MT88 2 4")
def store_matrices(threads, modifiers, address, source):
    count, cells, indices = _matrix_rows(threads, modifiers, address, "wrote")
    matrices = [threads.each(register.bits(threads)) for register in source.span(count)]
    if "MT88" in modifiers:
        matrices = map(transposed, matrices)
    rows = np.stack([words.reshape(-1, WARP) for words in matrices], axis=1)
    cells[indices] = rows.ravel().view(cells.dtype)


@instruction("REDG", _ATOMICS)
def update_global(threads, modifiers, address, source):
    """An atomic whose result nobody reads."""
    dtype, size = pick(modifiers, _ATOMIC_TYPES, (U32, 4))
    count = size // dtype.itemsize
    for some, cells, indices in _in_global(threads, address, size, "updated"):
        values = _from_registers(some, source, cells.dtype).view(dtype)
        elements = (some.each(indices)[:, None] * count + np.arange(count)).ravel()
        values = flushed(values) if "FTZ" in modifiers else values
        pick(modifiers, _UPDATES).at(cells.view(dtype), elements, values)


def _update_in_turn(threads, modifiers, target, cells, indices, sources):
    """One thread after another, since each must see what the last one left."""
    dtype, _ = pick(modifiers, _ATOMIC_TYPES, (U32, 4))
    operands = [_from_registers(threads, source, cells.dtype).view(dtype) for source in sources]
    cells, update = cells.view(dtype), pick(modifiers, _UPDATES)
    before = np.empty(threads.count, dtype)
    for turn, (index, *values) in enumerate(zip(threads.each(indices), *operands, strict=True)):
        before[turn] = cells[index]
        if update:
            cells[index] = update(before[turn], *values)
        elif "INC" in modifiers:
            cells[index] += 1
        elif "EXCH" in modifiers or before[turn] == values[0]:
            cells[index] = values[-1]
    if "CAST" in modifiers:  # It tells only whether it swapped.
        target.write(threads, before == operands[0])
    else:
        _to_registers(threads, modifiers, target, before)


@instruction("ATOMG", " ".join([*_UPDATES, _HINTS, "S32 64 S64 F32 F64 FTZ RN EXCH CAS"]))
def exchange_global(threads, modifiers, _, target, address, *sources):
    _, size = pick(modifiers, _ATOMIC_TYPES, (U32, 4))
    for some, cells, indices in _in_global(threads, address, size, "updated"):
        _update_in_turn(some, modifiers, target, cells, indices, sources)


@instruction("ATOMS", " ".join([*_UPDATES, "S32 32 64 EXCH CAS CAST SPIN POPC INC"]))
def exchange_shared(threads, modifiers, target, address, *sources):
    _, size = pick(modifiers, _ATOMIC_TYPES, (U32, 4))
    # CAST ends a loop that starts with a plain load, and that load is no race.
    action = "read" if "CAST" in modifiers else "updated"
    _update_in_turn(
        threads, modifiers, target, *_in_shared(threads, address, size, action), sources
    )


class _Copy(NamedTuple):
    """What one cp.async has read, for each thread that still waits for it."""

    numbers: np.ndarray
    groups: np.ndarray
    addresses: np.ndarray
    cells: np.ndarray


def _groups(threads):
    """How many groups of copies each thread has committed, counted from any start."""
    return threads.each(threads["groups"])


@instruction("LDGSTS", f"64 128 BYPASS ZFILL {_HINTS}")
def start_copy(threads, modifiers, target, source, reads=TRUE):
    """The target holds poison until the thread waits for the copy, so a missing wait shows."""
    size, machine = pick(modifiers, _SIZES, 4), threads.machine
    cells, indices = _in_shared(threads, target, size, "wrote")
    cells[indices] = np.full(size, POISON, np.uint8).view(cells.dtype)
    addresses, reading = threads.each(source.wide(threads)), threads.each(reads.flags(threads))
    # With ZFILL, the low bits of the address say how many of the last bytes are zeros.
    zeros = addresses % size if "ZFILL" in modifiers else ZERO.bits(threads)
    data = np.zeros((threads.count, size), np.uint8)
    for count in np.unique(zeros).tolist():
        flags = reading & (zeros == count)
        if (readers := threads.where(flags)) is None:
            continue
        piece = 1 if count else size
        for offset in range(0, size - count, piece):
            pieces = addresses[flags] - count + offset
            for some, found, at in machine.global_memory.locate(readers, pieces, piece, "read"):
                rows = np.searchsorted(threads.numbers, some.numbers)
                data[rows, offset : offset + piece] = found[at][:, None].view(np.uint8)
    places, data = threads.each(target.narrow(threads)), data.view(cells.dtype).ravel()
    machine.shared_memory.copies_in_flight.append(
        _Copy(threads.numbers, _groups(threads), places, data)
    )


@instruction("LDGDEPBAR")
def commit_copies(threads, modifiers):
    threads["groups"] = threads["groups"] + 1


@instruction("DEPBAR", "LE")
def wait_for_copies(threads, modifiers, scoreboard, groups_left):
    """Completes the copies of all but the newest groups."""
    if scoreboard != "SB0":  # The others wait for instructions that finish at once here.
        return
    shared = threads.machine.shared_memory
    first_left = np.zeros(len(threads.machine.alive), U32)  # By thread number.
    first_left[threads.numbers] = _groups(threads) - groups_left.value
    copies, shared.copies_in_flight = shared.copies_in_flight, []
    for copy in copies:
        due = copy.groups < first_left[copy.numbers]
        if due.any():
            owners = threads.at(np.searchsorted(threads.numbers, copy.numbers[due]))
            size = copy.cells.itemsize
            cells, at = shared.locate(owners, copy.addresses[due], size, "wrote", counted=False)
            cells[at] = copy.cells[due]
        if not due.all():
            shared.copies_in_flight.append(_Copy(*(field[~due] for field in copy)))

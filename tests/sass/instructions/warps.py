"""Instructions in which the lanes of a warp work together, tensor cores among them."""

import numpy as np

from tests.sass.errors import SassError
from tests.sass.instructions.table import instruction, pick
from tests.sass.memory import POISON
from tests.sass.operands import F32, I32, I64, U32, Predicate
from tests.sass.threads import WARP

_REDUCTIONS = {
    "SUM": np.add,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}
_MMA_SHAPES = {"8816": (8, 16), "16816": (16, 16), "16832": (16, 32)}  # (rows, inner length)


def _over_warp(threads, function, values):
    """Gives each thread the reduction over the lanes of its warp that are here."""
    starts = np.flatnonzero(np.diff(threads.warps, prepend=-1))
    results = function.reduceat(threads.each(values), starts, dtype=values.dtype)
    return results.repeat(np.diff(starts, append=threads.count))


def _ballot(threads, flags):
    return _over_warp(threads, np.bitwise_or, flags.astype(U32) << threads.lanes.astype(U32))


def require_lanes(threads, mask=None):
    """Every lane that `mask` names (by default all) must be here, unless it has ended."""
    if threads.count == threads.warp_count * WARP:
        return
    elsewhere = threads.machine.alive.copy()
    elsewhere[threads.numbers] = False
    missing = np.packbits(elsewhere, bitorder="little").view(U32)[threads.warps]
    if (missing & mask.unsigned(threads) if mask else missing).any():
        raise SassError("divergent warp: lanes that must take part are elsewhere")


def require_whole_warps(threads):
    if threads.count != threads.warp_count * WARP:
        raise SassError("divergent warp: all 32 lanes must take part")


@instruction("WARPSYNC", "ALL")
def synchronize(threads, modifiers, mask=None):
    require_lanes(threads, mask)


@instruction("VOTE VOTEU", "ANY ALL")
def vote(threads, modifiers, *operands):
    """A register gets each lane's vote, and a predicate the verdict."""
    *targets, choice = operands
    flags = choice.flags(threads)
    ballot = _ballot(threads, flags)
    verdict = _ballot(threads, ~flags) == 0 if "ALL" in modifiers else ballot != 0
    for target in targets:
        target.write(threads, verdict if isinstance(target, Predicate) else ballot)


@instruction("REDUX", " ".join([*_REDUCTIONS, "S32"]))
def reduce(threads, modifiers, target, source):
    values = source.signed(threads) if "S32" in modifiers else source.unsigned(threads)
    target.write(threads, _over_warp(threads, pick(modifiers, _REDUCTIONS, np.bitwise_and), values))


@instruction("MATCH", "ANY")
def match(threads, modifiers, target, source):
    """The lanes that hold the same value."""
    _, groups = np.unique(threads.warps << 32 | source.bits(threads), return_inverse=True)
    target.write(threads, np.bincount(groups, 1 << threads.lanes).astype(U32)[groups])


@instruction("SHFL", "IDX UP DOWN BFLY")
def shuffle(threads, modifiers, in_range, target, source, choice, layout):
    """As PTX defines shfl.sync. A lane that is not here gives poison."""
    lane, choice, layout = threads.lanes, choice.bits(threads) & 31, layout.signed(threads)
    segment_bits = layout >> 8 & 31
    first = lane & segment_bits
    limit = first | layout & 31 & ~segment_bits
    (mode,) = modifiers
    if mode == "IDX":
        wanted = first | choice & ~segment_bits
    else:
        wanted = {"UP": np.subtract, "DOWN": np.add, "BFLY": np.bitwise_xor}[mode](lane, choice)
    valid = wanted >= limit if mode == "UP" else wanted <= limit
    by_number = np.full(len(threads.machine.alive), POISON * 0x01010101, U32)
    by_number[threads.numbers] = source.bits(threads)
    target.write(threads, by_number[threads.numbers + (wanted - lane) * valid])
    in_range.write(threads, valid)


def transposed(words):
    """Each warp's words are an 8 by 8 matrix of 16-bit elements, with four lanes to a row."""
    return words.view(np.uint16).reshape(-1, 8, 8).swapaxes(1, 2).ravel().view(U32)


@instruction("MOVM", "16 MT88")
def transpose_matrix(threads, modifiers, target, source):
    require_whole_warps(threads)
    target.write(threads, transposed(threads.each(source.bits(threads))))


def _matrix(threads, first, rows, length, signedness):
    """[warp, row, byte]. A register holds 16 bytes of eight rows, with four lanes to a row.

    The registers go down the rows first, and then along them.
    """
    down, along = rows // 8, length // 16
    words = np.stack([threads.each(r.bits(threads)) for r in first.span(down * along)])
    tiles = words.view(np.int8 if signedness == "S8" else np.uint8).reshape(along, down, -1, 8, 16)
    # Floats multiply faster, and hold these sums exactly.
    return tiles.transpose(2, 1, 3, 0, 4).astype(F32, order="C").reshape(-1, rows, length)


@instruction("IMMA", " ".join([*_MMA_SHAPES, "S8 U8 SAT"]))
def multiply_matrices(threads, modifiers, target, a, b, c):
    """PTX's mma.sync on bytes. Lane 4g + t has columns 2t and 2t + 1 of the rows g and g + 8."""
    require_whole_warps(threads)
    rows, length = _MMA_SHAPES[modifiers[0]]
    a = _matrix(threads, a, rows, length, modifiers[1])
    b = _matrix(threads, b, 8, length, modifiers[2])
    products = (a @ b.swapaxes(1, 2)).astype(I32).reshape(-1, rows // 8, WARP, 2)
    addends = [register.signed(threads) for register in c.span(rows // 4)]
    for number, register in enumerate(target.span(rows // 4)):
        product = products[:, number // 2, :, number % 2].ravel()
        if "SAT" in modifiers:
            register.write(
                threads, (product.astype(I64) + addends[number]).clip(-(2**31), 2**31 - 1)
            )
        else:
            register.write(threads, product + addends[number])

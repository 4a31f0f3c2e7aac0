"""Branches, calls and barriers.

A handler that steers gets the flags of the threads whose guard is true (`taken`) and the place of
the next instruction (`following`). It returns a `Move` for each way that threads go on.
"""

from typing import NamedTuple

import numpy as np

from tests.sass.cubin import INSTRUCTION_BYTES
from tests.sass.errors import SassError
from tests.sass.instructions.table import instruction
from tests.sass.instructions.warps import require_lanes
from tests.sass.operands import TRUE, Number


class Place(NamedTuple):
    """Ordered so that the least runs first."""

    level: int  # One less inside each call.
    line: int


class Move(NamedTuple):
    place: Place
    flags: np.ndarray | None = None  # Which threads go there. None is all.
    waits: bool = False  # At a barrier, until no other thread can run.


@instruction("NOP YIELD ERRBAR CGAERRBAR")
# They rejoin a warp's threads, which our order of running does anyway.
@instruction("BSSY BSYNC BREAK")
@instruction("MEMBAR", "SC ALL CTA GPU SYS")
@instruction("CCTL", "E IVALL PF1 PF2")
def do_nothing(threads, modifiers, *operands):
    """Threads see each other's writes at once, and there are no caches."""


@instruction("BRA", "DIV", steers=True)
def branch(threads, modifiers, *operands, taken, following):
    *conditions, target = operands
    if "DIV" in modifiers:  # To a slower copy of the code, if these lanes are not all here.
        require_lanes(threads, *conditions)
        return [Move(following, TRUE.flags(threads))]
    for condition in conditions:
        taken = taken & condition.flags(threads)
    return [Move(Place(following.level, target.value), taken), Move(following, ~taken)]


@instruction("BRX BRXU", steers=True)
def branch_by_table(threads, modifiers, distance, offset, *, taken, following):
    lines = following.line + (distance.signed(threads) + offset.value) // INSTRUCTION_BYTES
    return _scatter(following.level, lines, taken, following)


@instruction("CALL", "REL NOINC", steers=True)
def call(threads, modifiers, target, *, taken, following):
    """The caller has put the address to return to in a register."""
    if not isinstance(target, Number):
        raise SassError("unknown instruction: a call through a pointer")
    return [Move(Place(following.level - 1, target.value), taken), Move(following, ~taken)]


@instruction("RET", "REL NODEC", steers=True)
def return_from_call(threads, modifiers, address, base, *, taken, following):
    lines = base.value + address.bits(threads) // INSTRUCTION_BYTES
    return _scatter(following.level + 1, lines, taken, following)


def _scatter(level, lines, taken, following):
    moves = [Move(Place(level, int(line)), taken & (lines == line)) for line in np.unique(lines)]
    return [*moves, Move(following, ~taken)]


@instruction("EXIT", steers=True)
def end(threads, modifiers, condition=TRUE, *, taken, following):
    taken = taken & condition.flags(threads)
    threads.machine.alive[threads.numbers[threads.each(taken)]] = False
    return [Move(following, ~taken)]


@instruction("BPT", "TRAP")
def trap(threads, modifiers, code):
    raise SassError("the kernel trapped")


@instruction("BAR", "SYNC DEFER_BLOCKING RED AND OR POPC", steers=True)
def barrier(threads, modifiers, number, vote=None, *, taken, following):
    if number.value != 0 or isinstance(vote, Number):
        raise SassError("unknown instruction: a barrier for part of a block")
    if vote:  # __syncthreads_or and the like. B2R counts the votes, once all have been cast.
        votes = vote.flags(threads)
        threads["vote"] = (~votes if "AND" in modifiers else votes).astype(np.uint32)
        threads["unanimous"] = np.array(["AND" in modifiers], np.uint32)
    return [Move(following, taken, waits=True), Move(following, ~taken)]


@instruction("B2R", "RESULT")
def barrier_result(threads, modifiers, count, verdict=TRUE):
    votes = np.bincount(threads.blocks, threads.each(threads["vote"])).astype(np.uint32)
    count.write(threads, votes[threads.blocks])
    verdict.write(threads, (votes[threads.blocks] != 0) ^ (threads["unanimous"] == 1))

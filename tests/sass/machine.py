"""Runs a launch: many blocks at a time, with each thread an element of NumPy arrays.

The threads that are furthest behind in the code run first, and those inside a call before the
rest. So threads that a branch has parted meet again where its paths do, as they would on a GPU.
"""

import collections
import math

import numpy as np

from tests.sass.cubin import INSTRUCTION_BYTES
from tests.sass.decoding import decode
from tests.sass.errors import SassError
from tests.sass.instructions.control import Move, Place
from tests.sass.memory import ConstantMemory, GlobalMemory, SharedMemory
from tests.sass.operands import TRUE, U32
from tests.sass.threads import WARP, Threads

MAX_STEPS = 5_000_000  # Blocks that run together and take more instructions are in an endless loop.

_THREADS_AT_ONCE = 1 << 14  # Enough to hide Python's overhead, and few enough for the CPU's cache.
_NOWHERE = Place(math.inf, math.inf)


def launch(function, grid, block, arguments, shared, memory, *, blocks=None, counts=None):
    """See the package's docstring. `blocks` has the numbers of those to run, if not all.

    `counts` is a Counter. It gains warp "instructions", the same for each opcode, the sectors of
    global memory that each warp "read", "wrote" or "updated", and "replays" in shared memory.
    """
    if math.prod(block) > function.max_threads:
        raise SassError(f"{function.symbol} allows {function.max_threads} threads, not {block}")
    constants = ConstantMemory(function, grid, block, arguments, shared)
    blocks = np.arange(math.prod(grid)) if blocks is None else blocks
    step = _THREADS_AT_ONCE // math.prod(block)
    with np.errstate(all="ignore"):
        for first in range(0, len(blocks), step):
            some = blocks[first : first + step]
            shared_memory = SharedMemory(len(some), function.static_shared + shared, counts)
            machine = Machine(function, constants, GlobalMemory(memory, counts), shared_memory)
            machine.run(grid, block, some)
            if counts is not None:
                counts.update(machine.instruction_counts())


class Machine:
    def __init__(self, function, constants, global_memory, shared_memory):
        self.constants = constants
        self.global_memory = global_memory
        self.shared_memory = shared_memory
        self._function = function
        self._issued = [0] * len(function.lines)  # Warps, for each line.
        self._steps = 0
        # Place -> the positions of the threads that go on from there.
        self._ready, self._at_barrier = {}, {}

    def run(self, grid, block, blocks):
        everyone = self._start(grid, block, blocks)
        self._ready[Place(0, 0)] = np.arange(everyone.count)
        while self._ready or self._at_barrier:
            if not self._ready:
                self._ready, self._at_barrier = self._at_barrier, {}
                self.shared_memory.pass_barrier()
            place = min(self._ready)
            positions = self._ready.pop(place)
            threads = everyone.at(positions)
            moves = self._run_together(threads, place)
            if moves:
                threads.rejoin(everyone)
            for move in moves:
                self._queue(move, positions)

    def instruction_counts(self):
        counts = collections.Counter(instructions=sum(self._issued))
        for line, warps in zip(self._function.lines, self._issued, strict=True):
            if warps:
                counts[decode(line).opcode] += warps
        return counts

    def _start(self, grid, block, blocks):
        size = math.prod(block)
        self.block_stride = math.ceil(size / WARP) * WARP
        which, thread = np.divmod(np.arange(len(blocks) * size), size)
        everyone = Threads(self, which * self.block_stride + thread)
        self.alive = np.zeros(len(blocks) * self.block_stride, bool)  # By thread number.
        self.alive[everyone.numbers] = True
        for name, index, extents in (("TID", thread, block), ("CTAID", blocks[which], grid)):
            for axis, extent in zip("XYZ", extents, strict=True):
                index, coordinate = np.divmod(index, extent) if extent > 1 else (index, [0])
                everyone[f"SR_{name}.{axis}"] = np.asarray(coordinate).astype(U32)
        return everyone

    def _run_together(self, threads, place):
        """Runs until the threads diverge, wait, end or meet others. Returns where they go next."""
        others = min(self._ready, default=_NOWHERE)
        while True:
            moves = self._run_to_branch(threads, place, others)
            if len(moves) != 1:
                return moves
            place, flags, waits = moves[0]
            if flags is not None or waits or place >= others:
                return moves

    def _run_to_branch(self, threads, place, others):
        lines, issued, warps = self._function.lines, self._issued, threads.warp_count
        level, line = place
        meeting = others.line if others.level == level else None
        try:
            if self._steps > MAX_STEPS:
                raise SassError(f"endless loop: still running after {MAX_STEPS} instructions")
            while line != meeting:
                instruction = decode(lines[line])
                issued[line] += warps  # Also where the guard is false: it still takes its turn.
                guard = instruction.guard
                if instruction.steers:
                    self._steps += line + 1 - place.line
                    return self._steer(threads, instruction, Place(level, line + 1))
                if guard is None:
                    instruction.handler(threads, *instruction.arguments)
                elif (chosen := threads.where(guard.flags(threads))) is not None:
                    instruction.handler(chosen, *instruction.arguments)
                    chosen.rejoin(threads)
                line += 1
        except (SassError, AttributeError, LookupError, ValueError) as error:
            # The others come from a handler that was given operands which it does not expect.
            what = error if isinstance(error, SassError) else f"unknown instruction ({error!r})"
            where = f"{line * INSTRUCTION_BYTES:#06x} of {self._function.symbol}"
            raise SassError(f"{what}: `{lines[line]}` at {where}") from error
        return [Move(others)]

    def _steer(self, threads, instruction, following):
        taken = (instruction.guard or TRUE).flags(threads)
        moves = []
        for place, flags, waits in instruction.handler(
            threads, *instruction.arguments, taken=taken, following=following
        ):
            if count := np.count_nonzero(flags):
                moves.append(Move(place, None if count == len(flags) else flags, waits))
        return moves

    def _queue(self, move, positions):
        queue = self._at_barrier if move.waits else self._ready
        if move.flags is not None:
            positions = positions[move.flags]
        if move.place in queue:
            positions = np.sort(np.concatenate([queue[move.place], positions]), kind="stable")
        queue[move.place] = positions

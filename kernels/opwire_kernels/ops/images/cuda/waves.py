"""The algorithm `nvimgcodec`: JPEG files go straight into device memory, and are resized there.

Planning cannot see how many pixels a file has, so the workspace has a fixed size, and files go
through it in *waves*. In each wave the pool's threads decode as many files as fit, and then the
launcher queues their resizes. Files that the library cannot take use the algorithm `host`.
"""

import collections
import math
import threading
from typing import cast

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cuda import nvimgcodec
from opwire_kernels.devices.cuda.gpu import Gpu, GpuTensor
from opwire_kernels.ops.images import host, placement
from opwire_kernels.ops.images.cuda import decoding, framing
from opwire_kernels.ops.images.files import File, Files
from opwire_kernels.ops.images.spec import Decode
from opwire_kernels.pooled import Piece, PooledRun
from opwire_kernels.tensors import UINT8, TensorSpec, round_up

_ALIGNMENT = 256
# A photograph has about 12 bytes of pixels for each byte of its file, and needs two copies of them.
_ROOM_PER_FILE_BYTE = 128


class _Waves:
    def __init__(self, run: PooledRun, problem: Decode) -> None:
        self._run, self._gpu, self._framing = run, cast(Gpu, run.device), problem.framing
        self.y = self._gpu.allocate(problem.outputs[0])
        self._room = self._gpu.allocate(*_workspace(problem, run.target))
        self._lock = threading.Lock()
        self._used = 0
        self._decoded: list[tuple[int, framing.Recipe, list[GpuTensor]]] = []
        # (file number, bytes needed) for the files that must wait for a later wave.
        self._put_off: collections.deque[tuple[int, int]] = collections.deque()

    def take(self, file: File) -> Piece:
        header = file.header
        if decoding.is_suitable(header):
            both = placement.spans(header.size, file.box, self._framing)
            recipe = framing.recipe(header.stored_size, header.orientation, both, self._framing)
            nbytes = sum(round_up(tensor.nbytes, _ALIGNMENT) for tensor in recipe.tensors)
            if nbytes <= self._room.nbytes:
                if (start := self._claim(nbytes)) is None:
                    self._put_off.append((file.number, nbytes))
                    return
                tensors = self._carve(start, recipe.tensors)
                if decoding.decode(self._gpu, file.content, tensors[0]):
                    self._decoded.append((file.number, recipe, tensors))
                    return
        yield from host.decode_into(self._run, self._framing, self.y, file)

    def finish(self) -> list[int]:
        """Queues the rest of this wave's work. Returns the numbers of the next wave's files."""
        image_bytes = math.prod(self.y.shape[1:])
        with self._gpu.running(self._run.target, self._run.checkpoint) as gpu:
            for number, recipe, tensors in self._decoded:
                recipe.queue(gpu, tensors, self.y.at(number * image_bytes).first(image_bytes))
        self._decoded, self._used = [], 0
        numbers, left = [], self._room.nbytes
        while self._put_off and (left := left - self._put_off[0][1]) >= 0:
            numbers.append(self._put_off.popleft()[0])
        return numbers

    def _claim(self, nbytes: int) -> int | None:
        with self._lock:
            if self._used + nbytes > self._room.nbytes:
                return None
            self._used += nbytes
            return self._used - nbytes

    def _carve(self, start: int, specs: tuple[TensorSpec, ...]) -> list[GpuTensor]:
        tensors, offset = [], self._room.offset + start
        for spec in specs:
            tensors.append(GpuTensor(spec.shape, spec.dtype, self._room.allocation, offset))
            offset += round_up(spec.nbytes, _ALIGNMENT)
        return tensors


def _decode(
    run: PooledRun, problem: Decode, data: GpuTensor, lengths: GpuTensor, boxes: GpuTensor | None
) -> tuple[GpuTensor]:
    waves, files = _Waves(run, problem), Files(run, data, lengths, boxes)
    numbers: range | list[int] = range(problem.count)
    while numbers:
        files.for_each(waves.take, numbers)
        numbers = waves.finish()
    files.refuse_bad_ones()
    return (waves.y,)


def _objection(problem: Decode, target: Target) -> str | None:
    if nvimgcodec.folder() is None:
        return "needs nvImageCodec, which comes with opwire[cuda12] and opwire[cuda13]"
    return None if problem.framing.channels == framing.CHANNELS else "needs channels=3"


def _workspace(problem: Decode, target: Target) -> tuple[TensorSpec, ...]:
    wanted = _ROOM_PER_FILE_BYTE * problem.data_bytes + problem.outputs[0].nbytes
    return (TensorSpec(min(wanted, target.workspace_budget), UINT8),)


# It is not deterministic, since a file falls back to the host if the library is short of memory.
ALGORITHM = Algorithm("nvimgcodec", _decode, False, _objection, _workspace, decoding.trial)

"""The files of one call, and the one error that names the bad ones."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.errors import OutOfMemoryError, RejectedError
from opwire_kernels.ops.images.headers import BadFileError, Header, read_header
from opwire_kernels.pooled import Piece, PooledRun
from opwire_kernels.tensors import Array

Box = tuple[float, float, float, float]
WHOLE: Box = 0, 0, 1, 1

_MOST_NAMED = 10
_COPIES_OF_A_FILE = 3  # Our copy, and those that Pillow makes while it reads the header.


class File(NamedTuple):
    number: int
    content: bytes
    header: Header
    box: Box


def file_ends(lengths: Array, data_bytes: int) -> Array:
    """Where each file ends in `data`."""
    if lengths.size and not 0 <= lengths.min() <= lengths.max() <= data_bytes:
        raise RejectedError(f"lengths must be 0 to {data_bytes}, the length of data")
    if (total := lengths.sum(dtype=np.float64)) != data_bytes:
        raise RejectedError(f"lengths add up to {total:.0f}, but data has {data_bytes} bytes")
    return np.cumsum(lengths, dtype=np.int64)


def checked_boxes(boxes: Array) -> Array:
    boxes = boxes.astype(np.float64).reshape(-1, 4)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    wrong = ~((starts >= 0) & (starts < ends) & (ends <= 1)).all(axis=1)
    if wrong.any():
        number = int(wrong.argmax())
        raise RejectedError(
            f"boxes[{number}] is {tuple(boxes[number].tolist())}; it must be (left, top, right, "
            "bottom) as fractions of the image: 0 <= left < right <= 1, and 0 <= top < bottom <= 1"
        )
    return boxes


def refuse_bad_files(faults: dict[int, str]) -> None:
    """Raises an error that names the bad files. Clients find "files[N]" in it, and add the path."""
    if faults:
        named = [f"files[{number}] {faults[number]}" for number in sorted(faults)[:_MOST_NAMED]]
        raise RejectedError(". ".join(named) + ". There are more" * (len(faults) > _MOST_NAMED))


class Files:
    """A call's files. The pool's threads read them from the device, since a GPU's reads block."""

    def __init__(self, run: PooledRun, data: Any, lengths: Any, boxes: Any = None) -> None:
        self._run = run
        self._data, self._lengths, self._boxes = data, lengths, boxes
        self._index: tuple[Array, Array | None] | None = None
        self._lock = threading.Lock()
        self._faults: dict[int, str] = {}
        if not lengths.shape[0]:
            file_ends(np.empty(0, np.int64), data.shape[0])

    def for_each(self, task: Callable[[File], Piece], numbers: Sequence[int]) -> None:
        """Runs `task` on these files. It may raise BadFileError, for `refuse_bad_ones`."""
        self._run.spread(lambda place: self._piece(task, numbers[place]), len(numbers))

    def refuse_bad_ones(self) -> None:
        refuse_bad_files(self._faults)

    def _piece(self, task: Callable[[File], Piece], number: int) -> Piece:
        if len(self._faults) > _MOST_NAMED:
            return
        ends, boxes = self._read_index()
        start = int(ends[number - 1]) if number else 0
        length = int(ends[number]) - start
        try:
            yield self._affordable(_COPIES_OF_A_FILE * length)
            content = bytes(self._run.device.read(self._data, start, length)) if length else b""
            header = read_header(content, self._run.limits.pixels)
            box = WHOLE if boxes is None else tuple(boxes[number].tolist())
            for nbytes in task(File(number, content[: header.length], header, box)):
                yield self._affordable(length + nbytes)
        except BadFileError as fault:
            self._faults[number] = str(fault)
        except MemoryError as error:
            raise OutOfMemoryError(f"the host ran out of memory for files[{number}]") from error

    def _read_index(self) -> tuple[Array, Array | None]:
        with self._lock:
            if self._index is None:
                to_host = self._run.device.to_host
                self._index = (
                    file_ends(to_host(self._lengths), self._data.shape[0]),
                    None if self._boxes is None else checked_boxes(to_host(self._boxes)),
                )
            return self._index

    def _affordable(self, nbytes: int) -> int:
        if nbytes > (limit := self._run.limits.memory_bytes):
            raise BadFileError(
                f"needs {nbytes >> 20} MiB to decode; --codec-memory-limit leaves a file "
                f"{limit >> 20} MiB"
            )
        return nbytes

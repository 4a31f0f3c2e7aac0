"""Image files as a call's input and as its result. The client never looks inside one."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opwire._errors import InvalidArgument
from opwire._wire.tensors import Array

File: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Array

ENCODER = "encode_images"  # It gives the caller one list of files, but two tensors on the wire.

_MOST_NAMED = 10
_MENTION = re.compile(r"files\[(\d+)\]")


class Files:
    """A batch of files. Paths are read each time that a call is made, as arrays are."""

    def __init__(self, operator: str, files: Iterable[File]) -> None:
        if _is_one_file(files):
            raise InvalidArgument(f"{operator}: files is one file; put it in a list")
        if isinstance(files, Mapping | Set) or not isinstance(files, Iterable):
            raise InvalidArgument(
                f"{operator}: files is a {type(files).__name__}; it must be a list of paths or "
                "of bytes"
            )
        self._sources = [_source(operator, number, file) for number, file in enumerate(files)]
        self._operator = operator
        # Nodes that are given the same files share one upload.
        self.key = tuple(each if isinstance(each, str) else id(each) for each in self._sources)

    def read(self) -> dict[str, Array]:
        """Reads the files into the tensors `data` and `lengths`."""
        faults: list[str] = []
        sizes = [0] * len(self._sources)
        for number, source in enumerate(self._sources):
            with self._noting_failure(number, faults):
                sizes[number] = _size(source)
        data, end = np.empty(sum(sizes), np.uint8), 0
        for number, source in enumerate(() if faults else self._sources):
            with self._noting_failure(number, faults):
                sizes[number] = _read_into(data[end : end + sizes[number]], source)
                end += sizes[number]
        if faults:
            more = ". There are more" * (len(faults) > _MOST_NAMED)
            raise InvalidArgument(f"{self._operator}: {'. '.join(faults[:_MOST_NAMED])}{more}")
        return {"data": data[:end], "lengths": np.array(sizes, np.int64)}

    def add_paths(self, message: str) -> str:
        """Adds paths to an error from the server, which knows the files only by number."""
        return _MENTION.sub(lambda found: self._name(int(found[1])), message)

    def _name(self, number: int) -> str:
        source = self._sources[number] if number < len(self._sources) else None
        return f"files[{number}]" + (f" ({source!r})" if isinstance(source, str) else "")

    @contextlib.contextmanager
    def _noting_failure(self, number: int, faults: list[str]) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", None) or error
            faults.append(f"{self._name(number)} cannot be read: {why}")


class FilesTensor(NamedTuple):
    """Stands for one of the tensors of `Files.read`, among a node's inputs."""

    files: Files
    name: str


def split(data: Array, lengths: Array) -> list[bytes]:
    ends = np.cumsum(lengths)
    return [data[end - length : end].tobytes() for end, length in zip(ends, lengths, strict=True)]


def _is_one_file(files: object) -> bool:
    if isinstance(files, np.ndarray):
        return files.dtype == np.uint8 and files.ndim == 1
    return isinstance(files, str | os.PathLike | bytes | bytearray | memoryview)


def _source(operator: str, number: int, file: Any) -> Any:
    """A path as a string, or an object that has a buffer of bytes."""
    if isinstance(file, str | os.PathLike):
        return os.fsdecode(file)
    with contextlib.suppress(TypeError, ValueError):
        if (view := memoryview(file)).ndim == 1 and view.itemsize == 1:
            return file
    advice = ""
    if hasattr(file, "read"):
        advice = ". For an open file, pass file.read()"
    elif hasattr(file, "__array_interface__"):
        advice = ". For pixels that are decoded already, use resize"
    raise InvalidArgument(
        f"{operator}: files[{number}] is a {type(file).__name__}; it must be a path or a file's "
        f"bytes{advice}"
    )


def _size(source: Any) -> int:
    if not isinstance(source, str):
        return len(source)
    status = Path(source).stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is a folder, a pipe or a device")
    return status.st_size


def _read_into(room: Array, source: Any) -> int:
    if isinstance(source, str):
        with Path(source).open("rb") as file:
            return file.readinto(room.data)
    room[:] = np.asarray(memoryview(source)).view(np.uint8)
    return len(source)

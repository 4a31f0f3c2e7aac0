"""Reads a kernel out of a cubin: its instructions from nvdisasm, and the rest from the ELF file."""

import collections
import functools
import hashlib
import importlib.metadata
import re
import shutil
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from opwire_kernels.caches import cache_folder
from tests.sass.errors import SassError

INSTRUCTION_BYTES = 16
RESERVED_SHARED = 1024  # The first bytes of each block's shared memory belong to the system.

# Kinds of record in the .nv.info sections. nvdisasm prints them as EIATTR_MAX_THREADS and so on.
_MAX_THREADS, _KPARAM_INFO, _REGCOUNT = 0x05, 0x17, 0x2F

_Section = collections.namedtuple("_Section", "data size info")


@dataclass(frozen=True, eq=False)
class Function:
    symbol: str
    lines: list[str]  # One instruction each. The target of a branch is its position in this list.
    parameters: list[tuple[int, int]]  # (offset, bytes)
    constant_banks: dict[int, bytes]
    registers: int
    static_shared: int  # With the reserved bytes.
    max_threads: int  # In a block.

    @property
    def parameter_sizes(self):
        return [size for _, size in self.parameters]


@functools.cache
def load(cubin, symbol):
    sections = _sections(cubin)
    if f".text.{symbol}" not in sections:
        raise SassError(f"the cubin has no function {symbol}")
    code, facts = sections[f".text.{symbol}"], _records(sections[f".nv.info.{symbol}"])
    parameters = sorted(struct.unpack("<4xHHI", record) for record in facts[_KPARAM_INFO])
    registers = dict(struct.unpack("<II", r) for r in _records(sections[".nv.info"])[_REGCOUNT])
    bounds = [struct.unpack("<III", record) for record in facts[_MAX_THREADS]]
    shared = sections.get(f".nv.shared.{symbol}")
    return Function(
        symbol,
        lines=_lines(disassemble(cubin)[symbol], code.data),
        parameters=[(offset, flags >> 18) for _, offset, flags in parameters],
        constant_banks={
            int(found[1]): section.data
            for name, section in sections.items()
            if (found := re.fullmatch(r"\.nv\.constant(\d+)(?:\.(.*))?", name))
            and found[2] in (None, symbol)
        },
        registers=registers[code.info & 0xFFFFFF],  # Those bits are the symbol's number.
        static_shared=shared.size if shared else RESERVED_SHARED,
        max_threads=min((x * y * z for x, y, z in bounds), default=1024),
    )


@functools.cache
def find_nvdisasm():
    """Its path, or None."""
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        return shutil.which("nvdisasm")
    return next(file.locate() for file in files if file.name == "nvdisasm")


@functools.cache
def disassemble(cubin):
    """Symbol -> its code as nvdisasm prints it, for any architecture."""
    path = cache_folder() / "sass" / f"{hashlib.sha256(cubin).hexdigest()[:32]}.txt"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            source, draft = Path(folder, "cubin"), Path(folder, "text")
            source.write_bytes(cubin)
            draft.write_bytes(subprocess.check_output([find_nvdisasm(), "--print-code", source]))
            draft.replace(path)  # Other processes share the folder, and must not see half a file.
    heading = re.compile(r"\t\.section\t\.text\.([^,\s]+).*")
    _, *parts = heading.split(path.read_text())
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _lines(listing, code):
    lines, labels = [], {}
    for line in listing.splitlines():
        if line.endswith(":"):
            labels[line.strip(" \t:")] = len(lines)
        elif found := re.match(r"\s+/\*[0-9a-f]+\*/\s+([^;]*);", line):
            lines.append(found[1].partition("(*")[0].strip())  # (* starts a remark.
    for position, line in enumerate(lines):
        if "`" in line:
            lines[position] = re.sub(r"`\((.*)\)", lambda to: hex(labels.get(to[1], -1)), line)
        elif re.search(r"\bFSEL\b.*[QS]NAN", line):
            # FSEL also moves integers, and nvdisasm prints many bit patterns as the same NaN.
            (bits,) = struct.unpack_from("<I", code, position * INSTRUCTION_BYTES + 4)
            lines[position] = re.sub(r"[-+][QS]NAN", hex(bits), line)
    return lines


@functools.cache
def _sections(cubin):
    table, header_size, count, names_at = struct.unpack_from("<40xQ10xHHH", cubin)
    headers = [
        struct.unpack_from("<I20xQQ4xI", cubin, table + number * header_size)
        for number in range(count)
    ]
    names = headers[names_at][1]
    sections = {}
    for name_offset, start, size, info in headers:
        name = cubin[names + name_offset : cubin.index(0, names + name_offset)].decode()
        sections[name] = _Section(cubin[start : start + size], size, info)
    return sections


def _records(section):
    """Kind -> the contents of each such record in an .nv.info section."""
    records, position = collections.defaultdict(list), 0
    while position < section.size:
        form, kind, size = struct.unpack_from("<BBH", section.data, position)
        position += 4
        if form == 4:  # Only this form has a size and a body. The others hold a short value.
            records[kind].append(section.data[position : position + size])
            position += size
    return records

"""Finds the files of this package that a kernel is compiled from."""

import functools
import hashlib
import importlib.util
import re
from collections.abc import Callable, Iterable
from pathlib import Path

SOURCE_ROOT = Path(__file__).parent

# Regular expressions are quicker than parsing. A false match only hashes one more file.
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|.*)", re.MULTILINE)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include +"(.+?)"', re.MULTILINE)


def cuda_sources(path: Path) -> list[Path]:
    """The file, and then all that it includes, directly or not."""
    return _reachable(path, _includes)


@functools.cache
def python_digest(path: Path) -> str:
    """A hash of the file, and of all in this package that it imports, directly or not."""
    texts = [_python_text(source) for source in _reachable(path, _imports)]
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def _reachable(first: Path, neighbours: Callable[[Path], Iterable[Path]]) -> list[Path]:
    found = [first]
    for path in found:  # The loop also visits what it appends.
        found.extend(other for other in neighbours(path) if other not in found)
    return found


def _includes(path: Path) -> list[Path]:
    names = _INCLUDE.findall(path.read_text(encoding="utf-8"))
    places = [folder / name for name in names for folder in (path.parent, SOURCE_ROOT)]
    return [place.resolve() for place in places if place.is_file()]


@functools.cache
def _imports(path: Path) -> list[Path]:
    modules = []
    for origin, names in _IMPORT.findall(re.sub("#.*", "", _python_text(path))):
        # An imported name may itself be a module.
        prefix = f"{origin}." if origin.strip(".") else origin
        modules += [origin, *(prefix + name for name in re.findall(r"[\w.]+", names))]
    return [file for module in modules for file in _module_files(module, path)]


def _module_files(module: str, importer: Path) -> list[Path]:
    if module.startswith(".") and importer.is_relative_to(SOURCE_ROOT):
        package = ".".join(importer.parent.relative_to(SOURCE_ROOT.parent).parts)
        module = importlib.util.resolve_name(module, package)
    top, *parts = module.split(".")
    if top != __package__:
        return []
    stem = SOURCE_ROOT.joinpath(*parts)
    return [file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()]


@functools.cache
def _python_text(path: Path) -> str:
    return path.read_text(encoding="utf-8")

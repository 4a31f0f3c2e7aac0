"""Imports the modules and files that an administrator names, and finds their operators."""

import importlib
import importlib.util
import itertools
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from opwire_kernels.errors import PluginError
from opwire_kernels.plugins import definition
from opwire_kernels.plugins.definition import Plugin
from opwire_kernels.plugins.failures import describe

_numbers = itertools.count()


def load_plugins(sources: Iterable[str]) -> list[Plugin]:
    """Each source is a module's name, or the path of a .py file. Raises PluginError."""
    found: dict[str, Plugin] = {}
    for source in sources:
        for plugin in _operators_of(source):
            first = found.setdefault(plugin.name, plugin)
            if _place(first) != _place(plugin):  # One file may be reached in two ways.
                raise PluginError(
                    f"the plug-in {source} cannot be loaded: two operators are named "
                    f"{plugin.name!r}, at {_place(first)} and at {_place(plugin)}"
                )
    return list(found.values())


def _operators_of(source: str) -> list[Plugin]:
    file = source
    try:
        if source.endswith(".py") or "/" in source:
            file = str(Path(source).expanduser().absolute())
            module = _import_file(Path(file))
        else:
            _search_last(Path.cwd())
            found = importlib.util.find_spec(source)
            file = (found and found.origin) or source
            module = importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"the plug-in {file} cannot be loaded: {describe(error, file)}"
        ) from error
    # Take the plug-ins that the module or its submodules define, and those that it imports by name.
    imported = [value for value in vars(module).values() if isinstance(value, Plugin)]
    plugins = [
        plugin
        for plugin in definition.defined
        if plugin in imported or f"{plugin.__module__}.".startswith(f"{module.__name__}.")
    ]
    if not plugins:
        raise PluginError(
            f"the plug-in {file} has no function that is marked with @opwire_kernels.operator"
        )
    return plugins


def _import_file(path: Path) -> ModuleType:
    # Not under the file's own name: a file called select.py must not replace Python's module.
    name = f"opwire_plugin_{next(_numbers)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it must be a module's name, or the path of a .py file")
    _search_last(path.parent)  # So that it can import the modules beside it.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_last(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _place(plugin: Plugin) -> str:
    return f"{Path(plugin.source).resolve()}:{plugin.line}"

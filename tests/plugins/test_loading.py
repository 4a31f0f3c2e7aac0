"""What stops a server's start, and the ways to name a plug-in."""

import sys
import textwrap

import numpy as np
import pytest

import opwire
from opwire_server._errors import StartError
from tests.support.servers import ServerProcess, running

HEADER = "from __future__ import annotations\nimport opwire_kernels as kernels\n"


def plugin(name="acme.twice", signature="xp, x", shapes="lambda x: x"):
    return f'@kernels.operator("{name}", shapes={shapes})\ndef f({signature}): return 2 * x\n'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(text), newline="\r\n")
        return path

    return write_file


def served(plugins):
    with running(plugins=plugins) as server:
        return [name for name in server.pipeline.engine.operators if "." in name]


def test_the_command_takes_modules_in_its_folder_and_files(write):
    write("first.py", plugin("acme.first"))
    second = write("else where/select.py", plugin("acme.second"))
    third = write("third.py", plugin("acme.third"))
    flags = "--plugins", f" first, {second},", "--plugins", third
    with ServerProcess(*flags, quick=True) as server, opwire.Client(server.address) as gpu:
        for name in ("acme.first", "acme.second", "acme.third"):
            assert gpu.call(name, np.int8([1, 2])).tolist() == [2, 4]


def test_the_variable_a_path_and_a_list_name_them_too(write, monkeypatch):
    path = write("named.py", plugin())
    assert served(path) == served([path, "named.py", "named"]) == ["acme.twice"]
    assert served(None) == served("") == []
    monkeypatch.setenv("OPWIRE_PLUGINS", "named.py")
    with running() as server:
        assert "acme.twice" in server.pipeline.engine.operators


def test_a_package_serves_its_submodules_and_a_file_can_import_its_neighbours(write):
    write("bundle/__init__.py", "from bundle import inner")
    write("bundle/inner.py", plugin("acme.one") + plugin("acme.two"))
    write("folder/neighbour.py", plugin("acme.three"))
    main = write("folder/main.py", "from neighbour import f")
    assert served(["bundle", main]) == ["acme.one", "acme.two", "acme.three"]


def test_a_tensors_annotation_is_not_read(write):
    assert served(write("typed.py", plugin(signature="xp, x: only.for_checkers"))) == ["acme.twice"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("import no_such_package", "ModuleNotFoundError at bad.py:3: .*no_such_package"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit at bad.py:3"),
        ("", "no function that is marked"),
        (plugin() + plugin(), r"two operators are named 'acme.twice', at .*:3 and at .*:5"),
        (plugin("resize"), "'resize': a name is words joined by dots"),
        (plugin("acme.a b"), "a name is words joined by dots"),
        (plugin(signature=""), "first parameter must be the array module"),
        (plugin(signature="xp, *xs"), r"it takes \*xs"),
        (plugin(signature="xp, x, level=1"), r"write `\*, level=1`"),
        (plugin(signature="xp, x, level: float"), r"write `\*, level"),
        (plugin(signature="xp, x, *, level=1"), "level has no annotation"),
        (
            plugin(signature="xp, x, *, table: dict[str, int]"),
            "table is annotated .* cannot travel",
        ),
        (plugin(signature="xp, x, *, sizes: list"), r"sizes is annotated .* Sequence\[int\]"),
        (plugin(signature="xp, x, *, sizes: list[complex]"), "cannot travel"),
        (plugin(signature="xp, x, *, size: Unknown"), "cannot travel"),
        (plugin(signature="xp, x, *, outputs: int"), "cannot be named outputs"),
        (plugin(shapes="lambda x, y: x"), r"shapes cannot be called as shapes\(x\)"),
        (plugin(shapes="None"), "shapes is None; it must be a function"),
    ],
)
def test_a_bad_one_stops_the_start_with_its_file_and_the_reason(write, text, reason):
    path = write("bad.py", text)
    with pytest.raises(StartError, match=f"the plug-in {path} .*{reason}"):
        served(path)


def test_missing_ones_and_a_clash_between_files(write):
    with pytest.raises(StartError, match=r"absent .*No module named 'absent'"):
        served("absent")
    with pytest.raises(StartError, match=r"absent\.py .*No such file"):
        served("absent.py")
    with pytest.raises(StartError, match=r"at .*a.py:3 and at .*b.py:3"):
        served([write("a.py", plugin()), write("b.py", plugin())])


def test_the_command_exits_with_one_line(write):
    write("failing.py", "1 / 0")
    server = ServerProcess("--plugins=failing", quick=True)
    try:
        assert server.process.wait(120) == 1
        assert server.log.endswith(
            "failing.py cannot be loaded: ZeroDivisionError at failing.py:3: division by zero\n"
        )
    finally:
        server.close()

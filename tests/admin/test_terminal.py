"""What the commands print, into pipes and onto a real terminal."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios

import numpy as np
import pytest

import opwire
from tests.support.servers import child_environment, running, wait_until
from tests.tenancy.certificates import Authority
from tests.tenancy.team import replace_file, token
from tests.tenancy.wire import MIB, echo

HOSTILE = "e\x1b[2J\x9b1m\nv\u202ee\x7f"
SPELLED_OUT = r"e\x1b[2J\x9b1m\nv\u202ee\x7f"


def is_plain(text):
    return text.replace("\n", "").isprintable()


def test_a_name_from_a_certificate_stays_text(shell, tmp_path, monkeypatch):
    authority = Authority("ours")
    ours, theirs = authority.issue("localhost"), authority.issue("eve", common_name=HOSTILE)
    files = {"tls_cert": ours.cert, "tls_key": ours.key, "tls_client_ca": authority.cert}
    settings = {name: replace_file(tmp_path / name, pem) for name, pem in files.items()}
    variables = {"CA": authority.cert, "CLIENT_CERT": theirs.cert, "CLIENT_KEY": theirs.key}
    for name, value in (variables | {"SERVER_NAME": b"localhost"}).items():
        monkeypatch.setenv(f"OPWIRE_TLS_{name}", value.decode())
    printed = []

    def look_and_cancel(done, total):
        if not printed:
            printed.append(shell.text(None, "calls"))
            printed.append(shell.text(None, "top", "--count=1"))
            printed.append(shell.text(None, "cancel", shell.json(None, "calls")[0]["call_id"]))

    with running(**settings) as server, opwire.Client(server.address) as eve:
        shell.address = server.address
        with pytest.raises(opwire.Cancelled):
            eve.with_options(progress=look_and_cancel).put(np.zeros(4 * MIB, np.uint8))
        # `cancel` may still be printing, on the upload's thread, and all output is captured as one.
        wait_until(lambda: len(printed) == 3)
        for command in (["tenants"], ["free", HOSTILE], ["status"]):
            printed.append(shell.text(None, *command))
        printed.append(shell.error(None, "free", "\x1b[2J\udcff"))
        as_json = shell.text(None, "tenants", "--json")
    assert all(map(is_plain, [*printed, as_json]))
    assert all(SPELLED_OUT in text for text in printed)
    assert [(row["tenant"], row["admin"]) for row in json.loads(as_json)] == [(HOSTILE, False)]


def test_the_tables(lab, shell, start):
    start(ann='memory = "4MiB"')
    assert shell.text("bob", "calls") == "no calls in flight\n"
    lab.wire("ann").start(echo(MIB)).go_ahead()

    def first_row(command):
        heading, row = shell.text("bob", command).splitlines()[:2]
        return dict(zip(re.split("  +", heading), re.split("  +", row), strict=True))

    call = {"TENANT": "ann", "OPERATOR": "transfer", "STATE": "receiving", "MEMORY": "1 MiB"}
    assert call.items() <= first_row("calls").items()
    tenant = {"TENANT": "ann", "MEMORY": "1 MiB of 4 MiB", "RUNNING": "1", "WAITING": "0"}
    assert tenant.items() <= first_row("tenants").items()


def test_top_gives_a_script_one_line_for_each_look(lab, shell, start):
    start()
    lab.client("ann").pad([1], [(0, 1)])
    printed = shell.text("bob", "top", "--json", "--count=2", "--interval=0.1")
    first, second = map(json.loads, printed.splitlines())
    assert [row["device_share"] for row in first["tenants"]] == [None] * 3
    assert [row["device_share"] for row in second["tenants"]] == [0] * 3
    assert second["calls"] == []


@pytest.mark.parametrize("flags", [["--interval=0"], ["--interval=nan"], ["--count=0"], ["a", "b"]])
def test_a_wrong_argument_is_named(shell, capsys, flags):
    shell.address = "127.0.0.1:1"
    with pytest.raises(SystemExit, match="2"):
        shell.run(None, "top", *flags)
    assert re.search("--interval: |--count: |arguments: b", capsys.readouterr().err)


@contextlib.contextmanager
def top_process(lab, stdout):
    command = [sys.executable, "-m", "opwire", "top", "--interval=0.1", lab.server.address]
    environment = child_environment(OPWIRE_TOKEN=token("bob"), TERM="xterm", LINES="", COLUMNS="")
    with subprocess.Popen(command, env=environment, stdout=stdout, stderr=subprocess.PIPE) as top:
        try:
            yield top
        finally:
            top.kill()


def test_top_fits_its_terminal_and_ends_on_ctrl_c(lab, start):
    start()
    wire = lab.wire("ann")
    for _ in range(12):
        wire.start(echo(MIB)).go_ahead()
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (10, 60))
    with top_process(lab, terminal) as top:
        shown = b""
        while shown.count(b"\x1b[H") < 3:
            assert select.select([screen], [], [], 60)[0]
            shown += os.read(screen, 4096)
        top.send_signal(signal.SIGINT)
        assert (top.wait(30), top.stderr.read()) == (0, b"")
    os.close(screen), os.close(terminal)
    lines = re.sub("\x1b\\[[KJ]", "", shown.decode().split("\x1b[H")[2]).splitlines()
    assert (len(lines), max(map(len, lines))) == (9, 60)
    assert lines[0].endswith("calls in flight: 12")
    assert re.fullmatch(r"\.\.\. and \d+ more lines", lines[-1])


def test_top_ends_quietly_when_its_reader_leaves(lab, start):
    start()
    with top_process(lab, subprocess.PIPE) as top:
        assert b"calls in flight" in top.stdout.readline()
        top.stdout.close()
        assert (top.wait(30), top.stderr.read()) == (0, b"")

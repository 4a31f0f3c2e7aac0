"""The commands reach a server that is full or stopping, and each of several replicas."""

import json
import socket

import numpy as np
import pytest

import opwire
from opwire_server._frontend import admin, gate, ports
from tests.support.servers import running, wait_until
from tests.tenancy.team import token
from tests.tenancy.wire import MIB, Wire, echo, grow, outcome


def test_every_command_answers_when_memory_the_device_and_the_port_are_full(
    lab, shell, start, monkeypatch
):
    monkeypatch.setattr(gate, "MAX_OPEN_RPCS", 4)
    monkeypatch.setattr(ports, "MAX_RPCS", 8)
    start(memory_limit="2MiB", limits={"calls_per_tenant": 4})
    turnstile = lab.turnstile()
    wires = [lab.wire("bob"), lab.wire("ann")]
    calls = [wire.future("Execute", grow(2 * MIB - 100)) for wire in wires for _ in range(4)]
    wait_until(lambda: len(lab.server.pipeline.calls) == 8 and turnstile.lengths)
    for wire in (*wires, lab.wire("cat")):
        assert outcome(wire.future("GetInfo", b"")) == "OVERLOADED"

    waiting = [call for call in shell.json("bob", "calls") if call["state"] == "waiting"]
    assert len(waiting) == 7
    assert sum(row["waiting_calls"] for row in shell.json("bob", "tenants")) == 7
    assert "calls in flight: 8" in shell.text("bob", "top", "--count=1")
    assert shell.json("ann", "free", "ann")["freed_tensors"] == 0
    shell.text("bob", "cancel", waiting[-1]["call_id"])
    turnstile.open.set()
    assert sorted(map(outcome, calls)) == ["CANCELLED"] + ["OK"] * 7


def test_one_tenant_cannot_use_up_the_room_for_administration(lab, shell, start):
    start()
    ann, method = lab.wire("ann"), "/opwire.v1.AdminService/ListCalls"
    silent = [ann.stream(method) for _ in range(gate.MAX_OPEN_ADMIN_RPCS + 1)]
    refused = wait_until(lambda: [stream for stream in silent if stream.call.done()])
    assert [stream.outcome() for stream in refused] == ["OVERLOADED"]
    assert shell.json("bob", "calls") == []


def test_a_call_that_holds_up_a_drain_can_be_cancelled(lab, shell, start):
    start()
    stream = lab.wire("ann").start(echo(MIB)).go_ahead()
    lab.server.stop()  # The event loop notices at its next beat.
    wait_until(lambda: lab.server.pipeline.refusing)
    shell.text("bob", "cancel", shell.find_call("bob", tenant="ann")["call_id"])
    assert stream.outcome() == "CANCELLED"


def test_a_list_that_is_cut_short_says_so(lab, shell, start, monkeypatch):
    monkeypatch.setattr(admin, "MAX_LISTED", 2)
    start()
    for name in ("ann", "cat", "bob"):
        lab.wire(name).start(echo(MIB)).go_ahead()
    for command in ("calls", "tenants"):
        status, printed, complaint = shell.run("bob", command, "--json")
        assert (status, len(json.loads(printed))) == (1, 2)
        assert "leaves out 1 more" in complaint


def test_each_replica_is_asked(lab, shell, start):
    start()
    with running(tenants=lab.file) as second, Wire(second, "ann") as wire:
        addresses = [lab.server.address, second.address]
        shell.address = f"ipv4:{','.join(addresses)}"
        with opwire.Client(second.address, token("ann")) as there:
            kept = [each.put(np.zeros(100, np.uint8)) for each in (there, lab.client("ann"))]
            assert shell.json("bob", "free", "ann")["freed_tensors"] == len(kept)
        streams = [each.start(echo(MIB)).go_ahead() for each in (lab.wire("ann"), wire)]
        calls = {call["replica"]: call["call_id"] for call in shell.json("bob", "calls")}
        assert all(address in shell.text("bob", "tenants") for address in addresses)
        for address, stream in zip(addresses, streams, strict=True):
            assert shell.json("bob", "cancel", calls[address])["replica"] == address
            assert stream.outcome() == "CANCELLED"


def test_a_replica_that_is_down_is_named_and_the_others_are_shown(lab, shell, start):
    start()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = f"127.0.0.1:{deaf.getsockname()[1]}"
        shell.address = f"ipv4:{down},{lab.server.address}"
        status, printed, complaint = shell.run("bob", "tenants", "--json")
        assert (status, len(json.loads(printed))) == (1, 3)
        assert complaint.startswith(f"opwire: {down}: no answer")
        shell.address = down
        assert "no answer" in shell.error("bob", "top")


def test_a_name_is_looked_up(lab, shell, start):
    start()
    shell.address = f"dns:///localhost:{lab.server.addresses['listen'].port}"
    assert shell.tenants("ann")["ann"]["replica"] == lab.server.address
    shell.address = f"dns://{lab.server.address}/localhost"
    assert "names a DNS server" in shell.error("ann", "calls")


@pytest.mark.parametrize("command", ["calls", "top"])
def test_a_port_without_the_service_is_not_called_an_old_server(lab, shell, start, command):
    start(health_listen="127.0.0.1:0")
    shell.address = str(lab.server.addresses["health_listen"])
    assert "is not an opwire server" in shell.error("bob", command)

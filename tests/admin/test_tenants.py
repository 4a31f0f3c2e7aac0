"""What `tenants` and `free` show and do, and to whom."""

import datetime
import re

import numpy as np
import pytest

import opwire
from opwire_server._scheduling import ledger
from tests.support.servers import running, wait_until
from tests.tenancy.team import digest, replace_file, tenants_file, token
from tests.tenancy.wire import MIB, chunk, echo


def test_a_tenants_use_outlasts_its_account(lab, shell, start):
    start(ann='memory = "1MiB"')
    with opwire.Client(lab.server.address, token("ann")) as ann:
        kept = ann.put(np.zeros(1000, np.uint8))
        ann.pad(kept, [(0, 1)])
        during = shell.tenants("bob")["ann"]
    expected = {"memory_used": 1000, "memory_limit": MIB, "stored_tensors": 1, "finished_calls": 2}
    assert expected.items() <= during.items()
    wait_until(lambda: "ann" not in lab.ledger.accounts)
    after = shell.tenants("bob")
    assert {name: row["admin"] for name, row in after.items()} == {"ann": 0, "bob": 1, "cat": 0}
    assert next(iter(after)) == "ann"
    assert after["ann"]["device_seconds"] == during["device_seconds"] > 0
    assert (after["ann"]["memory_used"], after["bob"]["finished_calls"]) == (0, 0)


def test_it_shows_which_token_is_still_in_use(lab, shell, start):
    start()
    lab.client("ann").pad([1], [(0, 1)])
    old, new = digest(token("ann")), digest("next")
    rotated = f"[tenants.ann]\ntoken_sha256 = {[old, new]}\n{tenants_file(bob='admin = true')}"
    replace_file(lab.file, rotated)
    wait_until(lambda: len(shell.tenants("bob")["ann"]["tokens"]) == 2)
    used, unused = shell.tenants("bob")["ann"]["tokens"]
    assert unused == {"token": new[:8], "last_used": None, "idle_seconds": None}
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(used["last_used"])
    assert 0 < used["idle_seconds"] <= age.total_seconds() + 0.01 < 60
    assert re.search(rf"{old[:8]} [\d.]+ m?s ago, {new[:8]} unused", shell.text("bob", "tenants"))


def test_free_takes_one_tenants_tensors_and_lets_it_go_on(lab, shell, start):
    start()
    ann, cat = lab.client("ann"), lab.client("cat")
    gone = [client.put(np.zeros(1024, np.uint8)) for client in (ann, ann, lab.client("ann"))]
    spared = cat.put(np.arange(3))
    assert shell.text("bob", "free", "ann") == "freed 3 remote tensors of ann: 3 KiB\n"
    assert lab.device.live_tensors == 1
    with pytest.raises(opwire.NotFound, match="opwire free"):
        gone[0].numpy()
    gone[1].free()
    assert ann.put(np.arange(2)).numpy().tolist() == [0, 1]
    assert spared.numpy().tolist() == [0, 1, 2]
    assert shell.json("bob", "free", "bob")["freed_tensors"] == 0


def test_a_call_keeps_the_tensor_that_it_is_using(lab, shell, start):
    start()
    ann, turnstile = lab.client("ann"), lab.turnstile()
    used, idle = ann.put(np.ones(10, np.uint8)), ann.put(np.ones(200, np.uint8))
    caller = lab.pool.submit(ann.pad, used, [(0, 1)])
    wait_until(lambda: turnstile.lengths)
    expected = {"tenant": "ann", "freed_tensors": 2, "freed_bytes": idle.nbytes, "held_bytes": 10}
    assert shell.json("bob", "free", "ann") == expected
    turnstile.open.set()
    assert caller.result(30).tolist() == [1] * 10 + [0]
    lab.assert_nothing_held()


def test_to_a_tenant_without_admin_the_others_do_not_exist(lab, shell, start):
    start()
    kept = lab.client("cat").put(np.arange(3))
    streams = [lab.wire(name).start(echo(MIB)).go_ahead() for name in ("cat", "ann")]
    theirs, own = shell.json("bob", "calls")
    assert [call["call_id"] for call in shell.json("ann", "calls")] == [own["call_id"]]
    assert list(shell.tenants("ann")) == ["ann"]
    assert not re.search("cat|bob", shell.text("ann", "top", "--count=1"))

    def refusal(command, subject):
        return re.sub(rf"'{subject}'|\(call \w+\)", "", shell.error("ann", command, subject))

    assert refusal("cancel", theirs["call_id"]) == refusal("cancel", "0" * 12)
    assert refusal("free", "cat") == refusal("free", "nobody")
    assert kept.numpy().tolist() == [0, 1, 2]
    assert [each.send(chunk(bytes(MIB))).finish().outcome() for each in streams] == ["OK", "OK"]


def test_a_reload_gives_and_takes_the_right(lab, shell, start):
    start()
    assert len(shell.tenants("bob")) == 3
    replace_file(lab.file, tenants_file(ann="admin = true", bob=""))
    wait_until(lambda: list(shell.tenants("bob")) == ["bob"])
    assert {"ann", "bob"} <= shell.tenants("ann").keys()


def test_without_a_tenants_file_all_are_one_tenant_and_none_is_an_admin(shell):
    with running() as server, opwire.Client(server.address) as client:
        shell.address = server.address
        kept = client.put(np.zeros(8, np.uint8))
        (row,) = shell.json(None, "tenants")
        assert (row["tenant"], row["admin"], row["tokens"]) == ("anonymous", False, [])
        assert shell.json(None, "free", "anonymous")["freed_bytes"] == kept.nbytes


def test_actions_are_logged_with_who_took_them(lab, shell, start, caplog):
    start()
    caplog.set_level("INFO", "opwire")
    kept = lab.client("ann").put(np.zeros(8, np.uint8))
    lab.wire("ann").start(echo(MIB)).go_ahead()
    call_id = shell.find_call("bob", tenant="ann")["call_id"]
    shell.error("cat", "cancel", call_id)
    shell.text("bob", "cancel", call_id)
    shell.text("bob", "free", "ann")

    def lines(message, **fields):
        logged = (record.fields for record in caplog.records if record.getMessage() == message)
        return [line for line in logged if fields.items() <= line.items()]

    actor = {"by": "bob", "by_token": digest(token("bob"))[:8]}
    (line,) = lines("cancelled a call", call_id=call_id, tenant="ann", **actor)
    assert line["by_peer"].startswith("127.0.0.1:")
    assert lines("freed remote tensors", tenant="ann", freed_bytes=kept.nbytes, **actor)
    assert lines("call", method="ListCalls", tenant="bob")
    assert lines("call", method="CancelCall", tenant="cat", reason="UNKNOWN_CALL", code="NOT_FOUND")
    wait_until(lambda: lines("call", call_id=call_id, reason="CANCELLED"))


def test_the_server_remembers_only_so_many_tenants(lab, shell, start, monkeypatch):
    monkeypatch.setattr(ledger, "_MAX_HISTORIES", 2)
    start()
    kept = lab.client("ann").put(np.zeros(8, np.uint8))
    for name in ("bob", "cat"):
        lab.client(name).info()
    wait_until(lambda: list(lab.ledger.histories) == ["ann", "cat"])
    assert shell.tenants("ann")["ann"]["memory_used"] == kept.nbytes

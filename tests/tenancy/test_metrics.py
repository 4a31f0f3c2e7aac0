import threading
import time

import numpy as np
import pytest

import opwire
from opwire_server._telemetry import metrics
from tests.support.servers import wait_until
from tests.tenancy.scraping import Scrape
from tests.tenancy.team import replace_file
from tests.tenancy.wire import MIB, echo, grow, outcome


@pytest.fixture
def scrape(lab):
    lab.start(ann='memory = "20MiB"', metrics_listen="127.0.0.1:0", memory_limit="64MiB")
    return lambda: Scrape(lab.server.addresses["metrics_listen"])


def test_calls_errors_times_and_bytes_by_tenant_and_operator(lab, scrape):
    ann = lab.client("ann")
    ann.pad(np.zeros(4 * MIB, np.uint8), [(0, 5)])
    lab.client("bob").cast(np.zeros(3, np.float32), np.uint8)
    with pytest.raises(opwire.InvalidArgument):  # Last: a failure is counted before its reply.
        ann.pad([1], [(2, 0)], mode="reflect")
    seen, pad = scrape(), {"tenant": "ann", "operator": "pad"}
    assert seen.total("opwire_calls_total", **pad, code="OK", method="ExecuteStream") == 1
    assert seen.total("opwire_errors_total", **pad, reason="BAD_ARGUMENT") == 1
    assert seen.total("opwire_errors_total") == 1
    assert seen.total("opwire_call_seconds_count", **pad) == 2
    assert seen.total("opwire_received_bytes_total", **pad) == 4 * MIB
    assert seen.total("opwire_sent_bytes_total", **pad) == 4 * MIB + 5
    assert seen.total("opwire_sent_bytes_total", tenant="bob", operator="cast") == 3
    for stage in ("queue", "transfer", "device"):
        assert seen.total(f"opwire_{stage}_seconds_total", **pad) > 0


def test_a_call_shows_what_it_has_used_before_it_ends(lab, scrape):
    def used():
        seen, names = scrape(), ("device_seconds", "received_bytes")
        return [seen.total(f"opwire_{name}_total", tenant="ann", operator="pad") for name in names]

    unread = lab.wire("ann").start(grow(16 * MIB)).finish().go_ahead()
    wait_until(lambda: all(used()))
    before = used()
    assert scrape().total("opwire_calls_total") == 0
    assert unread.outcome() == "OK"
    wait_until(lambda: scrape().total("opwire_calls_total"))
    assert used() == before


def test_device_time_shows_while_the_operator_is_still_running(lab, scrape):
    def used():
        return scrape().total("opwire_device_seconds_total", tenant="ann", operator="pad")

    def endless(plan, inputs, checkpoint, *rest):
        while not finish.wait(0.005):
            checkpoint()
        return queue(plan, inputs, checkpoint, *rest)

    engine, finish = lab.server.pipeline.engine, threading.Event()
    queue, engine.queue = engine.queue, endless
    start = time.monotonic()
    call = lab.pool.submit(lab.client("ann").pad, [1], [(1, 0)])
    try:
        early = wait_until(used)
        wait_until(lambda: used() > early)
    finally:
        finish.set()
    assert call.result().tolist() == [0, 1]
    wait_until(lambda: scrape().total("opwire_calls_total"))
    assert early < used() < time.monotonic() - start


def test_gauges_follow_the_ledger_back_to_zero(lab, scrape):
    def gauges():
        seen = scrape()
        names = "stored_bytes", "stored_tensors", "reserved_bytes", "running_calls", "waiting_calls"
        return [seen.total(f"opwire_{name}", tenant="ann") for name in names]

    kept, ann = lab.client("ann").put(np.zeros(100, np.uint8)), lab.wire("ann")
    ann.start(echo(15 * MIB)).go_ahead()
    ann.start(echo(15 * MIB))
    lab.wait_for("ann", waiting=1)
    assert gauges() == [100, 1, 15 * MIB, 1, 1]
    assert scrape().total("opwire_memory_limit_bytes") == 64 * MIB
    ann.close()
    kept.free()
    wait_until(lambda: gauges() == [0] * 5)


def test_no_label_takes_a_clients_text(lab, scrape):
    request = grow(10)
    request.program.nodes[0].name = request.program.nodes[0].options.algorithm = "mine"
    assert outcome(lab.wire("ann").future("Execute", request)) == "BAD_ARGUMENT"
    assert outcome(lab.wire("mine").future("Execute", request)) == "BAD_CREDENTIALS"
    assert outcome(lab.wire("ann").future("mine", b"")) == "UNIMPLEMENTED"
    assert "mine" not in scrape().text
    assert scrape().values("tenant") == {"ann", "(unknown)"}


def test_tenants_beyond_the_bound_share_a_label(lab, scrape, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_TENANT_LABELS", 1)
    for name in ("ann", "bob", "cat"):
        lab.client(name).info()
    wait_until(lambda: scrape().total("opwire_calls_total") == 3)
    assert scrape().values("tenant") == {"ann", "(other)"}
    assert scrape().total("opwire_calls_total", tenant="(other)") == 2


def test_a_broken_file_shows(lab, scrape):
    assert (scrape().total("opwire_ready"), scrape().total("opwire_broken_files")) == (1, 0)
    replace_file(lab.file, "[")
    wait_until(lambda: scrape().total("opwire_broken_files") == 1)

"""A plug-in is planned, charged, scheduled and logged, and its faults stay in its own call."""

import logging

import numpy as np
import pytest

import opwire
from tests.plugins import acme
from tests.support.servers import wait_until
from tests.tenancy.scraping import Scrape

X = np.float32([41, 2, 3])


@pytest.fixture
def ann(lab):
    lab.start(
        plugins=acme.__name__, memory_limit="64MiB", hang_limit=1, metrics_listen="127.0.0.1:0"
    )
    yield lab.client("ann")
    acme.let_go.set()


def metrics(lab):
    return Scrape(str(lab.server.addresses["metrics_listen"]))


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", r"it raised KeyError at acme.py:\d+: 'secret 41.0'"),
        ("exit", "it raised SystemExit"),
        ("write", "it raised ValueError .* read-only"),
        ("none", "its result is of type NoneType; it must be an array"),
        ("list", "its result is of type list"),
        ("longer", r"its result is float32 of shape \(4,\), but shapes declared .* \(3,\)"),
        ("wider", "its result is float64 .* but shapes declared float32"),
        ("two", "the number of its results is 2, but shapes declared 1"),
    ],
)
def test_a_faulty_function_fails_its_call_alone(lab, ann, how, message):
    with ann.put(X) as remote:
        with pytest.raises(opwire.Internal, match=f"acme.faulty: {message}"):
            ann.call("acme.faulty", remote, how=how)
        assert ann.call("acme.affine", remote).tolist() == X.tolist()
    lab.assert_nothing_held()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("shape", "must return a TensorSpec"),
        ("nothing", "must return a TensorSpec"),
        ("negative", "lengths must be integers"),
        ("fraction", "lengths must be integers"),
        ("complex", "the dtype complex128"),
        ("scalar", "no axis that could be shorter"),
        ("unknown", r"raised KeyError at acme.py:\d+"),
    ],
)
def test_faulty_shapes_fail_the_call_alone(gpu, how, message):
    with pytest.raises(opwire.Internal, match=f"acme.unplannable: shapes .*{message}"):
        gpu.call("acme.unplannable", X, how=how)


def test_the_function_can_refuse_its_data(gpu):
    with pytest.raises(opwire.InvalidArgument, match=r"acme\.faulty: x must be sorted"):
        gpu.call("acme.faulty", X, how="reject")


def test_the_log_has_the_place_of_an_exception_but_not_its_text(ann, caplog):
    with caplog.at_level(logging.INFO, "opwire"):
        with pytest.raises(opwire.Internal):
            ann.call("acme.faulty", X, how="raise")
        wait_until(lambda: any(record.msg == "call" for record in caplog.records))
    lines = {record.msg: getattr(record, "fields", {}) for record in caplog.records}
    assert lines["a plug-in raised"]["traceback"][-1].startswith(acme.__file__)
    assert (lines["call"]["operator"], lines["call"]["reason"]) == ("acme.faulty", "PLUGIN_FAILED")
    assert "secret" not in str(lines)


def test_declared_work_and_workspace_meet_the_limits(ann):
    graph = ann.graph()
    plan = graph.plan(graph.call("acme.costly", X, work=1e6, workspace=5000))
    assert (plan.work, plan.peak_memory) == (10**6, 5000 + 2 * X.nbytes)
    with pytest.raises(opwire.ResourceExhausted, match="--work-limit"):
        ann.call("acme.costly", X, work=1e15)
    with pytest.raises(opwire.ResourceExhausted, match="64"):
        ann.call("acme.costly", X, workspace=65 << 20)
    with pytest.raises(opwire.Internal, match="work returned -1"):
        ann.call("acme.costly", X, work=-1)


def test_a_slow_one_holds_up_no_other_call_and_is_no_hang(lab, ann):
    slow = lab.pool.submit(ann.call, "acme.slow", X)
    assert acme.started.wait(30)
    for client in (ann, lab.client("bob")):
        assert client.call("acme.affine", X).tolist() == client.cast(X, "int8").tolist()
    assert ann.call("acme.slow", X, seconds=2.5).tolist() == X.tolist()  # Past --hang-limit.
    assert not slow.done()
    acme.let_go.set()
    assert slow.result().tolist() == X.tolist()
    assert lab.server.fault is None


def test_its_time_is_charged_under_its_name(lab, ann):
    ann.call("acme.slow", X, seconds=0.3)
    with pytest.raises(opwire.Unimplemented):
        ann.call('made.up"name', X)
    name = "opwire_device_seconds_total"
    wait_until(lambda: metrics(lab).total(name, tenant="ann", operator="acme.slow") >= 0.29)
    assert lab.ledger.accounts["ann"].device_clock >= 0.29
    assert metrics(lab).total("opwire_calls_total", operator='made.up"name') == 0


def test_a_timeout_stops_it(lab, ann):
    with pytest.raises(opwire.DeadlineExceeded):
        ann.with_options(timeout=0.5).call("acme.slow", X)
    lab.assert_nothing_held()

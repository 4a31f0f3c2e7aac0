"""Long work leaves room for the event loop, whether it runs on the loop or beside it."""

import io
import types

import numpy as np
import pytest
from PIL import Image

from opwire._wire import framing, messages
from opwire_kernels.devices import resting
from opwire_kernels.devices.cpu import device as cpu_device
from opwire_server import _stints
from opwire_server._scheduling import codec_pool, launcher
from tests.support.servers import wait_until
from tests.tenancy.team import replace_file, tenants_file
from tests.tenancy.wire import echo, grow, outcome

TENSORS = 40


@pytest.fixture
def pause_at_every_step(monkeypatch):
    def begin(seconds=0.01):
        monkeypatch.setattr(_stints, "_STINT_SECONDS", -1)
        monkeypatch.setattr(_stints, "_PAUSE_SECONDS", seconds)

    return begin


def chain(nodes):
    request = grow(2)
    program = request.program
    for number in range(nodes - 1):
        node = program.nodes.add(inputs={"x": program.results[0].name}, outputs=[f"y{number}"])
        node.pad.pad_width.add(back=1)
        program.results[0].name = node.outputs[0]
    return request


def test_a_graph_is_planned_and_run_while_a_longer_one_is_being_planned(lab, pause_at_every_step):
    pause_at_every_step()
    lab.start()
    longer = lab.wire("ann").future("Execute", chain(1024))
    lab.wait_for("ann", calls=1)
    assert outcome(lab.wire("bob").future("Execute", chain(70))) == "OK"
    assert not longer.done()
    longer.cancel()
    lab.wait_for("ann", calls=0)


def test_others_are_served_while_a_long_plan_is_described(lab, pause_at_every_step):
    lab.start()
    ann, request = lab.wire("ann"), messages.PlanRequest(program=chain(1024).program)
    assert len(messages.PlanResponse.FromString(ann.future("Plan", request).result()).nodes) == 1024
    lab.wait_for("ann", calls=0)
    pause_at_every_step()
    again = ann.future("Plan", request)  # The plan is cached, so only its description takes time.
    lab.wait_for("ann", calls=1)
    assert outcome(lab.wire("bob").future("Execute", grow(2))) == "OK"
    assert not again.done()
    again.cancel()
    lab.wait_for("ann", calls=0)


class Kept:
    """Ann's remote tensors, and each way in which they all go at once."""

    def __init__(self, lab):
        self._lab, self._ann = lab, lab.wire("ann")
        self._lease, self._handles = self._ann.lease(), []
        for number in range(TENSORS):
            request = echo(1, keep=True, lease=self._lease)
            request.data.append(b"\1")
            request.request_id = str(number)
            reply = self._ann.future("Execute", request).result()
            self._handles.append(messages.ExecuteResponse.FromString(reply).outputs[0].handle)
        self._account = lab.ledger.accounts["ann"]

    def release(self):
        return self._ann.future("ReleaseLease", messages.ReleaseLeaseRequest(lease=self._lease))

    def free(self):
        return self._renew(free_handles=self._handles)

    def free_unknown(self):
        return self._renew(free_handles=["unknown"] * 1000)

    def abandon(self):
        return self._renew(abandoned_request_ids=map(str, range(TENSORS)))

    def free_by_command(self):
        method = f"/{framing.ADMIN_SERVICE}/FreeTensors"
        return self._ann.future(method, messages.FreeTensorsRequest(tenant="ann"))

    def expire(self):
        self._lab.server.pipeline.store._leases[self._lease].expires = 0

    def remove_tenant(self):
        self._lab.server.pipeline.store.lease_seconds = 0
        replace_file(self._lab.file, tenants_file(bob=""))

    def wait_until_some_are_freed(self):
        wait_until(lambda: self.left < TENSORS)

    @property
    def left(self):
        return self._account.remote_bytes  # Each has one byte.

    def _renew(self, **fields):
        request = messages.RenewLeaseRequest(lease=self._lease, **fields)
        return self._ann.future("RenewLease", request)


@pytest.mark.parametrize(
    "way", ["release", "free", "abandon", "free_by_command", "expire", "remove_tenant"]
)
def test_others_are_served_while_many_tensors_are_freed(lab, pause_at_every_step, way):
    lab.start()
    kept, bob = Kept(lab), lab.wire("bob")
    assert outcome(bob.future("Execute", grow(2))) == "OK"
    pause_at_every_step(seconds=0.5)
    call = getattr(kept, way)()
    kept.wait_until_some_are_freed()
    assert outcome(bob.future("Execute", grow(2))) == "OK"
    assert kept.left
    pause_at_every_step(seconds=0)
    assert call is None or outcome(call) == "OK"
    lab.assert_nothing_held()


@pytest.mark.parametrize("way", ["release", "free_by_command"])
def test_freeing_goes_on_when_its_caller_leaves(lab, pause_at_every_step, caplog, way):
    lab.start()
    kept = Kept(lab)
    pause_at_every_step(seconds=0.5)
    call = getattr(kept, way)()
    kept.wait_until_some_are_freed()
    assert call.cancel()
    lab.wait_for("ann", calls=0)
    pause_at_every_step(seconds=0)
    lab.assert_nothing_held()
    if way == "release":
        lab.wait_for("ann", leases=0)
    else:
        wait_until(lambda: "freed remote tensors" in caplog.text)


def test_renewals_and_chores_do_not_wait_while_tensors_are_freed(lab, pause_at_every_step):
    lab.start()
    expiring, living = Kept(lab), Kept(lab)
    pause_at_every_step(seconds=0.5)
    expiring.expire()
    wait_until(lambda: living.left < 2 * TENSORS)
    assert outcome(living.free_unknown()) == "OK"
    living.expire()
    lab.wait_for("ann", leases=0)
    assert living.left > TENSORS
    pause_at_every_step(seconds=0)
    lab.assert_nothing_held()


def test_a_server_that_stops_finishes_freeing(lab, pause_at_every_step):
    lab.start()
    kept = Kept(lab)
    pause_at_every_step(seconds=0.03)
    kept.expire()
    kept.wait_until_some_are_freed()
    lab.close()
    assert not kept.left


def test_a_failure_to_free_is_logged(lab, caplog):
    lab.start()
    kept = Kept(lab)
    lab.server.pipeline.store._handles.clear()
    kept.expire()
    wait_until(lambda: "freeing remote tensors failed" in caplog.text)


@pytest.mark.parametrize(
    ("now", "rests"), [(7.0002, [0.0008]), (7.0109, [0.0001]), (7.0011, []), (7.0099, [])]
)
def test_threads_rest_until_the_same_moment(monkeypatch, now, rests):
    slept = []
    clock = types.SimpleNamespace(monotonic=lambda: now, sleep=slept.append)
    monkeypatch.setattr(resting, "time", clock)
    resting.rest_if_due()
    assert slept == pytest.approx(rests)


def test_the_codec_pool_may_rest_between_files(lab, monkeypatch):
    chances, file = [], io.BytesIO()
    monkeypatch.setattr(codec_pool, "rest_if_due", lambda: chances.append(None))
    Image.new("RGB", (8, 8)).save(file, "png")
    lab.start()
    assert lab.client("ann").image_sizes([file.getvalue()] * 20).tolist() == [[8, 8]] * 20
    wait_until(lambda: len(chances) == 20)


@pytest.mark.parametrize(
    ("steps", "seconds", "may_rest"), [(100, 30e-6, True), (10, 30e-6, False), (100, 250e-6, False)]
)
def test_a_kernel_rests_only_in_many_tiny_steps(monkeypatch, steps, seconds, may_rest):
    def task(worker, item):
        spent.append(seconds)
        yield

    chances, spent = [], []
    clock = types.SimpleNamespace(monotonic=lambda: 0, thread_time=lambda: sum(spent))
    monkeypatch.setattr(cpu_device, "time", clock)
    monkeypatch.setattr(cpu_device, "rest_if_due", lambda: chances.append(None))
    with cpu_device.CpuDevice(1).running(None, lambda: None) as cpu:
        cpu.stepwise(task, steps, work=steps)
    assert (len(spent), bool(chances)) == (steps, may_rest)


@pytest.mark.parametrize("slice_seconds", [np.inf, -1], ids=["one turn", "a turn for each node"])
@pytest.mark.parametrize(("nodes", "may_rest"), [(10, False), (100, True)])
def test_the_launcher_rests_only_in_long_graphs(lab, monkeypatch, nodes, may_rest, slice_seconds):
    chances = []
    monkeypatch.setattr(launcher, "rest_if_due", lambda: chances.append(None))
    monkeypatch.setattr(launcher, "SLICE_SECONDS", slice_seconds)
    lab.start()
    assert outcome(lab.wire("ann").future("Execute", chain(nodes))) == "OK"
    assert bool(chances) == may_rest

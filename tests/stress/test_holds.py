"""The `holds` trial fails when it should, and can send whatever it finds."""

import itertools
import sys
import time

import numpy as np
import pytest

from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.devices.cuda.gpu import GpuRun
from opwire_kernels.tensors import FLOAT32, spec
from tests.stress import hard_calls, hold_search, holds, odd_calls
from tests.stress.harness import Report
from tests.stress.odd_calls import OddCall
from tests.support.servers import running
from tests.tenancy.team import replace_file, tenants_file


def layer(batch):
    shapes = {"x": (batch, 256, 64, 64), "weight": (512, 256, 5, 5), "offset": (batch, 50, 64, 64)}
    tensors = {name: spec(shape, FLOAT32) for name, shape in shapes.items()}
    return OddCall("deform_conv2d", {**tensors, "padding": 2})


def search_without_pauses():
    CpuRun.pause_if_due = GpuRun.account = lambda *_: None
    return [*hold_search.finds_on_cpu(layer(4)), *hold_search.finds_on_gpu(layer(4096))]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads another thread's clock")
def test_the_search_reports_calls_that_never_pause():
    report = Report("")
    with holds.other_process() as process:
        holds.judge_search(report, process.submit(search_without_pauses).result())
    assert any(hold_search.HOLD in failure for failure in report.failures)
    assert any("launches between checkpoints" in failure for failure in report.failures)


def floats(*shape):
    return spec(shape, FLOAT32)


WRITING_COLUMNS = [
    OddCall("top_k", {"x": floats(128, 1 << 17), "k": 128, "axis": 0}),
    OddCall("concat", {"arrays": [floats(4096, 32)] * 256, "axis": 1}),
    OddCall("relayout", {"x": floats(1, 1024, 512, 64), "source": "NHWC", "target": "NCHW"}),
    OddCall("resize", {"x": floats(1, 1, 2, 2), "size": (64, 1 << 19), "mode": "linear"}),
]


def new_memory(*, in_one_step):
    """The most for each call of WRITING_COLUMNS."""
    if in_one_step:
        CpuRun.prepare = lambda _, tensors: [tensor.fill(0) for tensor in tensors]
    finds = (hold_search.worst(hold_search.finds_on_cpu(call)) for call in WRITING_COLUMNS)
    return [find for worst in finds for find in worst if find.measure == hold_search.NEW_MEMORY]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_step_is_the_first_on_many_pages():
    with holds.other_process() as process:
        finds = process.submit(new_memory, in_one_step=False).result()
        hasty = process.submit(new_memory, in_one_step=True).result()
    assert [find.is_over for find in finds] == [False] * len(WRITING_COLUMNS)
    assert [find.is_over for find in hasty] == [True] * len(WRITING_COLUMNS)


@pytest.mark.slow
def test_a_call_that_holds_a_server_is_reported(tmp_path):
    def load(client):
        return lambda client: client.cast(np.ones(1), "float32")

    def queue_and_hold(plan, *arguments):
        time.sleep(holds.SECONDS if plan.operator.name == "cast" else 0)
        return queue(plan, *arguments)

    report, file = Report(""), replace_file(tmp_path / "tenants", tenants_file(ann="", bob=""))
    with running(tenants=file) as server, holds.other_process() as process:
        queue, server.pipeline.engine.queue = server.pipeline.engine.queue, queue_and_hold
        holds.judge_waits(report, [holds.measure(server, process, "it", load)], timed=True)
    stopped, slow = report.failures
    assert stopped == "small calls stopped beside it"
    assert slow.startswith("a small call took")


@pytest.mark.parametrize("operator", odd_calls.OPERATORS)
def test_what_the_search_finds_can_be_sent_to_a_server(client, operator):
    reports = []
    for odd in itertools.islice(odd_calls.odd_calls(operator, 0, 1 << 12, 1 << 20), 3):
        hard_calls.single(odd)(client)(client.with_options(report=reports.append))
    assert [node.operator for report in reports for node in report.nodes] == [operator] * 3

"""Two bytes of input can ask for a filter of a billion weights. Others are served meanwhile."""

import threading

import numpy as np
import pytest

import opwire
from tests.tenancy.wire import grow, outcome


def convolve(client, dtype, image, side, padding):
    """The server makes the filter, and it is all ones."""
    graph, one = client.graph(), np.ones((1, 1, 1, 1, 1), dtype)
    weight = graph.pad(one, [(0, 0)] * 3 + [(0, side - 1)] * 2, value=1)
    scales = dict.fromkeys(("x_scale", "weight_scale", "out_scale") if dtype == np.int8 else (), 1)
    x = np.ones((1, 1, image, image), dtype)
    return graph.run(graph.batch_conv_bias(x, weight, stride=side, padding=padding, **scales))


@pytest.fixture(autouse=True)
def compiled_kernels(client):
    """Compiling would outlast the hang limit."""
    for dtype in (np.int8, np.float32):
        convolve(client, dtype, image=1, side=64, padding=32)


def serve_bob_during_a_convolution(lab, ann, *arguments, **sizes):
    """Returns the future of ann's call."""
    engine, started, ended = lab.server.pipeline.engine, threading.Event(), threading.Event()
    queue, bob = engine.queue, lab.wire("bob")

    def watched_queue(plan, *others):
        if plan.operator.name != "batch_conv_bias":
            return queue(plan, *others)
        started.set()
        try:
            return queue(plan, *others)
        finally:
            ended.set()

    assert outcome(bob.future("Execute", grow(100))) == "OK"
    engine.queue = watched_queue
    call = lab.pool.submit(convolve, ann, *arguments, **sizes)
    assert started.wait(60)
    for _ in range(3):
        assert outcome(bob.future("Execute", grow(100))) == "OK"
    assert not ended.is_set()
    return call


@pytest.mark.slow
def test_a_billion_weights_outlast_the_hang_limit_and_end_at_the_callers_timeout(lab):
    lab.start(hang_limit=8, memory_limit="2GiB")
    ann = lab.client("ann", timeout=15)
    call = serve_bob_during_a_convolution(lab, ann, np.int8, image=1, side=2**15, padding=2**14)
    with pytest.raises(opwire.DeadlineExceeded):
        call.result()
    lab.assert_nothing_held()
    assert not lab.server.fault


def test_a_float_filter_that_is_nearly_all_in_the_padding_pauses_and_is_right(lab):
    lab.start()
    ann = lab.client("ann")
    call = serve_bob_during_a_convolution(lab, ann, np.float32, image=8, side=4096, padding=6000)
    assert call.result().tolist() == [[[[0, 0], [0, 64]]]]

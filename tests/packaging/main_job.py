"""What a user does first. It runs in environments that hold only an installed opwire."""

import sys

import numpy as np

import opwire

assert opwire.__file__.startswith(sys.prefix)

with opwire.Client(sys.argv[1]) as client:
    assert not any(operator.withdrawn for operator in client.info().operators.values())

    x = np.random.default_rng(0).random((1, 2, 1024, 1024), np.float32)  # Several chunks.
    widths = [(0, 0), (0, 0), (1, 2), (2, 1)]
    assert np.array_equal(client.pad(x, widths, mode="reflect"), np.pad(x, widths, "reflect"))

    graph = client.graph()
    small = graph.resize(client.put(x), 4, mode="nearest")
    weight, offset = np.ones((1, 2, 1, 1), np.float32), np.zeros((1, 2, 4, 4), np.float32)
    summed = graph.run(graph.deform_conv2d(small, weight, offset))
    np.testing.assert_allclose(summed, x[..., ::256, ::256].sum(1, keepdims=True), rtol=1e-6)

    try:
        client.resize(x, 0)
    except opwire.InvalidArgument as error:
        print(error)

"""A whole job, from a client through a server's CUDA path, against the same on the CPU."""

import numpy as np
import pytest
import skimage.data

import opwire

SIZE = (96, 128)


def run_job(client):
    photograph = skimage.data.coffee()[None]  # 400x600, by Rachel Michetti, CC0.
    chance = np.random.default_rng(0)
    weight = chance.standard_normal((8, 3, 3, 3), np.float32) / 5
    offset = chance.standard_normal((1, 18, *SIZE), np.float32) * 2
    graph = client.graph()
    small = graph.resize(photograph, SIZE, layout="NHWC", antialias=True)
    planes = graph.cast(graph.relayout(small, "NHWC", "NCHW"), "float32", scale=1 / 255)
    features = graph.deform_conv2d(planes, weight, offset, padding=1)
    return (*graph.run((small, planes, features)), weight, offset)


def assert_matches_the_cpu(gpu, cpu):
    assert gpu.info().device.startswith("cuda")
    small, planes, features, weight, offset = run_job(gpu)
    cpu_small, _, cpu_features, _, _ = run_job(cpu)
    # A pixel near a half may round either way. Each such step moves a feature by weight / 255.
    assert np.abs(np.int16(small) - cpu_small).max() <= 1
    assert np.mean(small != cpu_small) < 1e-3
    np.testing.assert_allclose(features, cpu_features, atol=2 * np.abs(weight).max() / 255)
    # From the same pixels on, the rest must agree as closely as the operators promise.
    expected = cpu.cast(cpu.relayout(small, "NHWC", "NCHW"), "float32", scale=1 / 255)
    np.testing.assert_array_equal(planes, expected)
    expected = cpu.deform_conv2d(planes, weight, offset, padding=1)
    np.testing.assert_allclose(features, expected, rtol=1e-5, atol=1e-5)


def test_through_cupy_and_the_machine_code(card, lab, client, either_order):
    lab.start()
    assert_matches_the_cpu(lab.client("ann"), client)
    assert card.counts["cublasGemm"]
    assert card.counts["cuLaunchKernel"] >= 4


@pytest.mark.gpu
def test_on_a_gpu(cuda_server, client):
    with opwire.Client(cuda_server.address) as gpu:
        assert_matches_the_cpu(gpu, client)

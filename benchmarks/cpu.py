"""The CPU kernels, with no server between."""

import contextlib
from collections.abc import Iterator

import cv2
import torch

from benchmarks import cases
from benchmarks.contest import Arena, Contest
from benchmarks.report import Report, Target
from benchmarks.settings import Settings, Sizes
from benchmarks.workloads import deform_conv
from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_kernels.engine import Engine
from opwire_kernels.tensors import FLOAT32

TARGETS = (
    DEFORM_FORWARD := Target("CPU deformable forward / torchvision", 5),
    DEFORM_GRADIENTS := Target("CPU deformable gradients / torchvision", 20),
    TORCH_MEAN := Target("CPU resize, pad, one-hot / torch", 1.2, rule="geometric mean at least"),
    TORCH_WORST := Target("CPU resize, pad, one-hot / torch", 0.7),
    OPENCV_MEAN := Target("CPU resize / OpenCV", 0.7, rule="geometric mean at least"),
    CONVERSIONS := Target("CPU cast, relayout / torch", 0.7),
    BATCH_CONV := Target("CPU int8 batch convolution / torch float32", 0.8),
    GOOD_DEFAULT := Target("CPU default algorithm's time / the best's", 1.1, rule="at most"),
)


def run(settings: Settings, report: Report) -> None:
    report.facts["OpenCV"] = cv2.__version__
    with contextlib.closing(CpuDevice()) as device:
        torch.set_num_threads(device.threads)
        arena = Arena(Engine(device), "cpu")
        contest = Contest(arena, settings, settings.effort, report, "CPU algorithms", GOOD_DEFAULT)
        contest.run("CPU kernels", _cases(settings.sizes))


def _cases(sizes: Sizes) -> Iterator[cases.Case]:
    for name, workload, target in (
        ("deformable forward", deform_conv.forward, DEFORM_FORWARD),
        ("deformable gradients", deform_conv.gradients, DEFORM_GRADIENTS),
    ):
        for shape in sizes.deformable:
            case = cases.on_floats(name, workload, shape, FLOAT32)
            yield case.towards({deform_conv.PEER: [target]})
    for case in (
        *cases.frame_cases(sizes, opencv=True),
        *cases.forward_cases(sizes, FLOAT32, opencv=True),
        *cases.gradient_cases(sizes, FLOAT32),
    ):
        opencv = {"OpenCV": [OPENCV_MEAN]} if case.name.startswith("resize") else {}
        yield case.towards({"torch": [TORCH_MEAN, TORCH_WORST], **opencv})
    for case in cases.conversion_cases(sizes):
        yield case.towards({"torch": [CONVERSIONS]})
    for case in cases.batch_conv_cases(sizes, FLOAT32):
        yield case.towards({"torch": [BATCH_CONV]})

"""The CUDA kernels on resident tensors, with no server between."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

from benchmarks import cases, gpu_images
from benchmarks.contest import COPY, Arena, Contest
from benchmarks.report import Report, Target
from benchmarks.settings import Settings, Sizes
from benchmarks.workloads import deform_conv, padding, resize
from opwire_kernels.devices.selection import open_device
from opwire_kernels.tensors import FLOAT16, FLOAT32

TARGETS = (
    DEFORM_FLOAT32 := Target("GPU deformable forward and gradients, float32 / torchvision", 1.5),
    DEFORM_FLOAT16 := Target("GPU deformable forward and gradients, float16 / torchvision", 3),
    BANDWIDTH := Target("GPU pad and upsampling bandwidth / a device copy", 0.7),
    TORCH_WORST := Target("GPU resize, pad, one-hot / torch", 1),
    FLOAT16_GRADIENTS := Target("GPU float16 resize, pad, one-hot gradients / torch", 2),
    CONVERSIONS := Target("GPU cast, relayout / torch", 1),
    BATCH_CONV := Target("GPU int8 batch convolution / torch float16", 2),
    GOOD_DEFAULT := Target("GPU default algorithm's time / the best's", 1.1, rule="at most"),
    gpu_images.TARGET,
)


def run(settings: Settings, report: Report) -> None:
    with _open_arena() as arena:
        report.facts["GPU"] = arena.engine.device.description
        contest = Contest(
            arena, settings, settings.gpu_effort, report, "GPU algorithms", GOOD_DEFAULT
        )
        contest.run("GPU kernels", _kernel_cases(settings.sizes))
        contest.run("GPU bandwidth", _bandwidth_cases(settings.sizes))
    gpu_images.run(settings, report, arena.peer_device)


def _open_arena() -> AbstractContextManager[Arena]:
    open_device("cuda").close()  # Without a GPU, or without CuPy, this says what is missing.
    from benchmarks import gpu_hardware

    return gpu_hardware.open_arena()


def _kernel_cases(sizes: Sizes) -> Iterator[cases.Case]:
    for dtype, target in (FLOAT32, DEFORM_FLOAT32), (FLOAT16, DEFORM_FLOAT16):
        for shape in sizes.deformable:
            name, workload = "deformable forward and gradients", deform_conv.forward_and_gradients
            case = cases.on_floats(name, workload, shape, dtype)
            yield case.towards({deform_conv.PEER: [target]})
    for case in (
        *cases.frame_cases(sizes, opencv=False),
        *cases.forward_cases(sizes, FLOAT32, opencv=False),
        *cases.forward_cases(sizes, FLOAT16, opencv=False),
        *cases.gradient_cases(sizes, FLOAT32),
    ):
        yield case.towards({"torch": [TORCH_WORST]})
    for case in cases.gradient_cases(sizes, FLOAT16):
        yield case.towards({"torch": [TORCH_WORST, FLOAT16_GRADIENTS]})
    for case in cases.conversion_cases(sizes):
        yield case.towards({"torch": [CONVERSIONS]})
    for case in cases.batch_conv_cases(sizes, FLOAT16):
        yield case.towards({"torch": [BATCH_CONV]})


def _bandwidth_cases(sizes: Sizes) -> Iterator[cases.Case]:
    for name, workload, modes in (
        ("pad", padding.pad_planes, padding.MODES),
        ("pad gradient", padding.gradient, padding.MODES),
        ("resize 2x", resize.upsample, ("nearest", "linear")),
        ("resize 2x gradient", resize.upsample_gradient, ("nearest", "linear")),
    ):
        for mode in modes:
            case = cases.on_floats(name, workload, sizes.beyond_cache, FLOAT32, mode)
            yield case.towards({COPY: [BANDWIDTH]})

"""JPEG straight into device memory. Without a GPU, the library's CPU back end decodes."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cuda import nvimgcodec
from opwire_kernels.engine import Engine
from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.images import host
from opwire_kernels.ops.images.spec import DECODED
from opwire_kernels.selfcheck import withdraw_wrong_algorithms
from opwire_kernels.tolerance import OFF_BY_ONE
from tests.support.backends import reference
from tests.support.images import file_of, photograph, picture, tensors_of
from tests.support.servers import child_environment

PIXELS = picture(70, 93)
JPEG = file_of(PIXELS, "jpeg")


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def other_way(monkeypatch):
    """The numbers of the files that went the way of `host`."""
    numbers, decode_into = [], host.decode_into

    def noting(run, framing, y, file):
        numbers.append(file.number)
        return decode_into(run, framing, y, file)

    monkeypatch.setattr(host, "decode_into", noting)
    return numbers


def assert_right(gpu, files, workspace_limit=None, **call):
    call |= tensors_of(files)
    result = gpu.run("decode_images", Options("nvimgcodec", workspace_limit), **call)
    tolerance = DECODED if gpu.name == "cuda" else OFF_BY_ONE  # The CPU back end is libjpeg.
    assert tolerance.mismatch(result, reference("decode_images", **call)) is None


def test_it_is_the_default_for_rgb(gpu):
    def chosen(options=None, **call):
        return gpu.plan("decode_images", options, **tensors_of([JPEG]), size=8, **call)

    assert chosen().algorithm_name == "nvimgcodec"
    assert chosen(channels=4).algorithm_name == "host"
    assert chosen(Options(deterministic=True)).algorithm_name == "host"


def test_without_the_library_the_host_decodes(emulated, monkeypatch):
    monkeypatch.setattr(nvimgcodec, "folder", lambda: None)
    assert emulated.algorithms("decode_images", **tensors_of([JPEG]), size=8) == ["host"]


@pytest.mark.parametrize(
    "call",
    [
        {"size": (21, 17)},
        {"size": (30, 50), "fit": "contain", "fill": (1, 2, 3), "mode": "nearest"},
        {"size": (3, 60), "fit": "stretch", "mode": "cubic"},
        {"size": 19, "boxes": np.tile([0.2, 0.1, 0.9, 0.6], (8, 1))},
        {"size": (70, 70)},  # Only a crop.
    ],
    ids=str,
)
def test_every_orientation_is_framed_on_the_device(gpu, other_way, call):
    assert_right(gpu, [file_of(PIXELS, "jpeg", turn) for turn in range(1, 9)], **call)
    assert other_way == []


def test_files_that_it_cannot_take_go_the_other_way(gpu, other_way):
    taken = [JPEG, file_of(PIXELS[..., :1], "jpeg"), file_of(PIXELS, "jpeg", subsampling=0)]
    left = [
        file_of(PIXELS, "png"),
        file_of(PIXELS, "jpeg", progressive=True),
        file_of(PIXELS, "jpeg", keep_rgb=True),
        file_of(Image.fromarray(PIXELS).convert("CMYK"), "jpeg"),
        file_of(np.full_like(PIXELS, 128), "jpeg"),  # It looks cut short.
        file_of(photograph(), "jpeg"),  # It does not fit the workspace.
    ]
    assert_right(gpu, taken + left, workspace_limit=200_000, size=(300, 8), fit="contain")
    assert sorted(other_way) == list(range(3, 9))


def test_the_library_decodes_no_other_size_or_format_than_it_was_told(emulated):
    start = JPEG.index(b"\xff\xc0")
    other_size = bytearray(JPEG[start : start + 19])
    other_size[6] += 8
    pixels = emulated.device.from_host(PIXELS)
    assert not emulated.device.decode_jpeg(JPEG[:start] + other_size + JPEG[start:], pixels)
    assert not emulated.device.decode_jpeg(file_of(PIXELS, "bmp"), pixels)


def test_a_batch_larger_than_the_workspace_goes_in_waves(gpu, other_way):
    files = [file_of(picture(40 + 3 * n, 60, seed=n) // 3, "jpeg") for n in range(11)]
    assert_right(gpu, files, workspace_limit=50_000, size=9)
    assert other_way == []


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"restart_marker_blocks": 3}], ids=str)
def test_a_file_that_is_cut_and_closed_gives_no_grey_pixels(gpu, options):
    file = file_of(picture(65, 97), "jpeg", **options)
    for length in range(file.index(b"\xff\xda") + 14, len(file) - 60, 97):
        with pytest.raises(RejectedError, match=r"^files\[1\] is .*cut short"):
            gpu.run("decode_images", **tensors_of([JPEG, file[:length] + file[-2:]]), size=4)


def check_at_start_up(device):
    engine = Engine(device)
    engine.operators = {"decode_images": engine.operators["decode_images"]}
    withdraw_wrong_algorithms(engine)
    return engine


def test_it_passes_the_check_at_start_up(gpu):
    engine = check_at_start_up(gpu.device)
    assert engine.withdrawn == {}
    plan = engine.plan_arrays("decode_images", tensors_of([JPEG]) | {"size": 4}, Options())
    assert plan.algorithm_name == "nvimgcodec"


def swap_colours(pixels):
    pixels[:] = pixels[..., ::-1]
    return True


def paint_over_grey(pixels):
    pixels[(pixels == 128).all(axis=2)] = 131
    return True


def fail(pixels):
    raise OSError("libnvjpeg is missing")


@pytest.mark.parametrize(
    ("bug", "why"),
    [
        (swap_colours, "is off by"),
        (paint_over_grey, "cut short"),
        (lambda pixels: False, "does not take"),
        (fail, "libnvjpeg is missing"),
    ],
)
def test_a_wrong_library_is_withdrawn(emulated, monkeypatch, bug, why):
    decode = nvimgcodec.JpegDecoder.decode

    def wrong(self, file, size, pixels):
        return decode(self, file, size, pixels) and bug(pixels)

    monkeypatch.setattr(nvimgcodec.JpegDecoder, "decode", wrong)
    engine = check_at_start_up(emulated.device)
    assert why in engine.withdrawn["decode_images", "nvimgcodec"]
    plan = engine.plan_arrays("decode_images", tensors_of([JPEG]) | {"size": 4}, Options())
    assert plan.algorithm_name == "host"


LOADED = """
from opwire_kernels.devices.cuda.nvimgcodec import JpegDecoder
JpegDecoder(None)
print(*sorted({line.split("/")[-1].split(".")[0] for line in open("/proc/self/maps")
               if "nvimgcodec/extensions" in line}))
"""


@pytest.mark.slow
def test_the_library_loads_no_other_codec_and_prints_nothing():
    command = [sys.executable, "-c", LOADED]
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("libjpeg_turbo_ext libnvjpeg_ext\n", "")

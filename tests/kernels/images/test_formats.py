"""Files as cameras, phones and editors write them, and files that are wrong."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.images.spec import check_encode
from opwire_kernels.tensors import TensorSpec
from tests.support.backends import problem_of
from tests.support.images import (
    claiming_size,
    file_of,
    mean_error,
    noise,
    picture,
    png_chunk,
    tensors_of,
    viewed,
)

PIXELS = picture(40, 56)
IMAGE = Image.fromarray(PIXELS)
OTHER = Image.fromarray(255 - PIXELS)
JPEG, PNG, WEBP = (file_of(PIXELS, kind) for kind in ("jpeg", "png", "webp"))
PROGRESSIVE = file_of(PIXELS, "jpeg", progressive=True)


def decode(backend, file, size=(40, 56), **parameters):
    return backend.run("decode_images", **tensors_of([file]), size=size, **parameters)[0]


def as_ycck():
    """Adobe's marker says how four channels are stored."""
    file = bytearray(file_of(IMAGE.convert("CMYK"), "jpeg"))
    file[file.index(b"Adobe") + 11] = 2
    return bytes(file)


def png_of(rows, width, depth, colour_type, hidden):
    header = struct.pack(">IIBBBBB", width, len(rows), depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = (b"IHDR", header), (b"tRNS", hidden), (b"IDAT", pixels), (b"IEND", b"")
    return PNG[:8] + b"".join(png_chunk(*chunk) for chunk in chunks)


ORDINARY = {
    "grey": file_of(IMAGE.convert("L"), "jpeg"),
    "cmyk": file_of(IMAGE.convert("CMYK"), "jpeg"),
    "ycck": as_ycck(),
    "rgb": file_of(IMAGE, "jpeg", keep_rgb=True),
    "4:2:2": file_of(IMAGE, "jpeg", subsampling=1),
    "progressive": PROGRESSIVE,
    "restart markers": file_of(IMAGE, "jpeg", restart_marker_blocks=2),
    "trailing bytes": JPEG + noise(5000).tobytes(),
    "a video behind it": PROGRESSIVE + b"\0\0\0\x18ftypmp42" + b"\xff\xda" * 500,
    "padding before the end": JPEG[:-2] + b"\0" * 30 + JPEG[-2:],
    "multi-picture": file_of(IMAGE, "mpo", save_all=True, append_images=[OTHER]),
    "palette": file_of(IMAGE.quantize(16)),
    "palette with alpha": file_of(Image.fromarray(picture(40, 56, 4)).quantize(16)),
    "one bit": file_of(IMAGE.convert("1")),
    "grey with alpha": file_of(picture(40, 56, 2)),
    "png with notes": PNG[:33] + png_chunk(b"tEXt", b"Title\0A cat") + PNG[33:],
    "png with trailing bytes": PNG + b"more",
    "animated png": file_of(IMAGE, save_all=True, append_images=[OTHER]),
    "lossy webp": WEBP,
    "lossless webp": file_of(picture(40, 56, 4), "webp", lossless=True),
    "animated webp": file_of(IMAGE, "webp", save_all=True, append_images=[OTHER]),
    "webp with trailing bytes": WEBP + b"more",
}


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize(("channels", "mode"), [(3, "RGB"), (4, "RGBA")])
@pytest.mark.filterwarnings("error")
def test_an_ordinary_file_gives_what_a_viewer_shows(cpu, name, channels, mode):
    result = decode(cpu, ORDINARY[name], channels=channels)
    np.testing.assert_array_equal(result, viewed(ORDINARY[name], "RGBA")[..., :channels])


@pytest.mark.parametrize("name", ORDINARY)
def test_one_channel_is_luma(cpu, name):
    luma = viewed(ORDINARY[name], "RGBA")[..., :3] @ [0.299, 0.587, 0.114]
    assert np.abs(decode(cpu, ORDINARY[name], channels=1)[..., 0] - luma).max() <= 0.51


def test_an_animation_gives_its_first_frame_and_not_its_stand_in(cpu):
    file = file_of(OTHER, save_all=True, default_image=True, append_images=[IMAGE, OTHER])
    np.testing.assert_array_equal(decode(cpu, file), PIXELS)


def test_sixteen_bits_are_scaled(cpu):
    file = file_of(np.uint16([[0, 255, 257 * 100, 65535]]))
    assert decode(cpu, file, (1, 4), channels=1).ravel().tolist() == [0, 1, 100, 255]


@pytest.mark.parametrize(
    ("row", "depth", "colour_type", "hidden"),
    [
        (bytes([0b01_10_0000]), 2, 0, b"\0\1"),
        (b"\1\2\1\3", 16, 0, b"\1\2"),
        (b"\1\2\3\4\5\6\1\2\3\4\5\7", 16, 2, b"\1\2\3\4\5\6"),
    ],
)
def test_only_the_transparent_colour_is_hidden(cpu, row, depth, colour_type, hidden):
    file = png_of([row], 2, depth, colour_type, hidden)
    assert decode(cpu, file, (1, 2), channels=4)[0, :, 3].tolist() == [0, 255]


@pytest.mark.parametrize("grey", [91, 166])
def test_a_corner_may_have_any_colour(cpu, grey):
    assert (decode(cpu, file_of(np.full((4, 4), grey, np.uint8))) == grey).all()


@pytest.mark.parametrize(
    "exif", [b"Exif\0\0", b"Exif\0\0MM\0*\xff\xff\xff\xff", b"Exif\0\0junk" * 9]
)
@pytest.mark.filterwarnings("error")
def test_damaged_exif_data_is_ignored(cpu, exif):
    np.testing.assert_array_equal(decode(cpu, file_of(PIXELS, "jpeg", exif=exif)), viewed(JPEG))


def with_many_scans():
    last = PROGRESSIVE.rindex(b"\xff\xda")
    return PROGRESSIVE[:-2] + PROGRESSIVE[last:-2] * 200 + PROGRESSIVE[-2:]


BAD = {
    "empty": (b"", "is empty"),
    "text": (b"hello", "is of no known image format; it must be JPEG, PNG or WebP"),
    "web page": (b"<!DOCTYPE html>", "is in SVG, HTML or XML format"),
    "heic": (b"\0\0\0\x18ftypheic", "is in HEIC format"),
    **{kind: (file_of(IMAGE, kind), f"is in {kind} format") for kind in ("GIF", "BMP", "TIFF")},
    "jpeg that is closed early": (JPEG[:-100] + JPEG[-2:], "is cut short"),
    "png with rows missing": (claiming_size(PNG, 41, 56), "is cut short"),
    "png with a flipped bit": (PNG[:99] + bytes([PNG[99] ^ 1]) + PNG[100:], "is damaged"),
    "many scans": (with_many_scans(), "has over 100 scans"),
    "many markers": (JPEG[:2] + b"\xff\xfe\0\2" * 50_000 + JPEG[2:], "too many tiny parts"),
    "many chunks": (PNG[:33] + png_chunk(b"abCd", b"") * 50_000 + PNG[33:], "too many tiny parts"),
    "too wide": (claiming_size(PNG, 1, 2_000_000), "a side may have 1000000"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_cause(cpu, name):
    file, cause = BAD[name]
    with pytest.raises(RejectedError, match=rf"^files\[0\] .*{cause}"):
        decode(cpu, file)


@pytest.mark.parametrize("file", [JPEG, PROGRESSIVE, PNG, WEBP, ORDINARY["cmyk"]], ids=len)
def test_a_file_that_is_cut_anywhere_is_refused(cpu, file):
    for length in range(12, len(file) - 4, 23):
        with pytest.raises(RejectedError, match="cut short"):
            decode(cpu, file[:length])


def encode(backend, x, **parameters):
    data, lengths = backend.run("encode_images", x=x, **parameters)
    return [part.tobytes() for part in np.split(data, np.cumsum(lengths)[:-1])]


@pytest.mark.parametrize(
    ("kind", "channels", "error"),
    [("png", c, 0) for c in (1, 3, 4)]
    + [("jpeg", c, 3) for c in (1, 3)]
    + [("webp", c, 3) for c in (1, 3, 4)],
)
def test_pillow_reads_what_is_encoded(cpu, kind, channels, error):
    x = np.stack([picture(90, 130, channels, seed) for seed in range(3)])
    for image, file in zip(x, encode(cpu, x, format=kind), strict=True):
        assert Image.open(io.BytesIO(file)).format == kind.upper()
        assert mean_error(viewed(file, {1: "L", 3: "RGB", 4: "RGBA"}[channels]), image) <= error


@pytest.mark.parametrize("kind", ["jpeg", "webp"])
def test_lower_quality_gives_a_smaller_file(cpu, kind):
    low, high = (encode(cpu, PIXELS[None], format=kind, quality=q)[0] for q in (20, 95))
    assert len(low) < len(high)


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (3000, 1), (128, 128)])
def test_noise_stays_within_the_planned_size(cpu, kind, shape):
    for channels in (1, 3) if kind == "jpeg" else (1, 3, 4):
        for x in noise(1, *shape, channels), noise(1, *shape, channels) // 128 * 255:
            bound = check_encode(TensorSpec.of(x), format=kind).file_bytes
            assert len(encode(cpu, x, format=kind, quality=100)[0]) <= bound


@pytest.mark.parametrize(
    ("x", "parameters", "message"),
    [
        (np.zeros((1, 4, 4, 3), np.float32), {}, "x has dtype float32; it must be uint8"),
        (noise(4, 5, 3), {}, r"x\[None\]"),
        (noise(1, 5, 6), {"format": "png"}, r"x\[..., None\]"),
        (noise(1, 3, 8, 8), {}, "relayout"),
        (noise(1, 8, 8, 4), {}, "To keep alpha"),
        (noise(1, 0, 8, 3), {}, "axis 1 must have length 1 or more"),
        (noise(1, 1, 16384, 3), {"format": "webp"}, "at most 16383"),
        (noise(1, 8, 8, 3), {"quality": 0}, "quality is 0; it must be 1 to 100"),
    ],
)
def test_what_cannot_be_encoded_is_refused(x, parameters, message):
    with pytest.raises(RejectedError, match=message):
        problem_of("encode_images", x=x, **parameters)

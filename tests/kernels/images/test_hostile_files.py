"""Files that are built, or damaged, to hurt a decoder."""

import contextlib
import random
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin, _webp

from opwire_kernels.algorithms import Options
from opwire_kernels.engine import Engine
from opwire_kernels.errors import RejectedError
from opwire_kernels.pooled import FileLimits
from tests.kernels.images.test_formats import IMAGE, JPEG, ORDINARY, OTHER, PIXELS, PNG, WEBP
from tests.support.images import claiming_size, file_of, picture, png_chunk, tensors_of

SEEDS = ORDINARY | {
    "turned jpeg": file_of(PIXELS, "jpeg", orientation=6),
    "turned png": file_of(PIXELS, "png", orientation=3),
    "16 bits": file_of(np.uint16(PIXELS[..., 0]) * 257),
    "a jpeg that is shrunk": file_of(picture(150, 170), "jpeg"),
}
JPEGS = [name for name, file in SEEDS.items() if file.startswith(JPEG[:3])]
MUTATIONS = 40  # Of each.


def call(backend, operator, file, **parameters):
    """With a limit of a million pixels."""
    engine = Engine(backend.device, file_limits=FileLimits(pixels=10**6))
    arguments = tensors_of([file]) | parameters
    return engine.run_arrays(engine.plan_arrays(operator, arguments, Options()), arguments)[0]


def mutated(file, chance):
    file = bytearray(file)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(min(len(file), chance.choice([40, 200, 700, len(file)])))
        length, other = chance.choice([1, 2, 4, 30]), chance.randrange(len(file))
        match chance.randrange(5):
            case 0:
                file[at] ^= 1 << chance.randrange(8)
            case 1:
                file[at : at + length] = chance.choice([b"\0", b"\xff", b"\x7f"]) * length
            case 2:
                file[at : at + length] = chance.randbytes(length)
            case 3:
                del file[at : at + length]
            case 4:
                file[at:at] = file[other : other + length]
    return with_right_checksums(file) if file.startswith(PNG[:8]) else bytes(file)


def with_right_checksums(png):
    """Or nearly every mutation would stop at one."""
    at = 8
    while (end := at + 8 + int.from_bytes(png[at : at + 4])) + 4 <= len(png):
        png[end : end + 4] = zlib.crc32(png[at + 4 : end]).to_bytes(4)
        at = end + 4
    return bytes(png)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("backend", "name"),
    [
        *(("cpu", name) for name in SEEDS),
        *(("emulated", name) for name in JPEGS),
        *(pytest.param("cuda", name, marks=pytest.mark.gpu) for name in JPEGS),
    ],
    indirect=["backend"],
)
def test_a_mutated_file_gives_an_image_or_an_error_that_names_it(backend, name):
    chance, outcomes = random.Random(name), set()
    for _ in range(MUTATIONS):
        file, channels = mutated(SEEDS[name], chance), chance.choice([1, 3, 3, 3, 4])
        try:
            outcomes.add(call(backend, "decode_images", file, size=8, channels=channels).shape[:3])
        except RejectedError as refusal:
            clear = re.fullmatch(r"files\[0\] (is|has) [ -~]{5,200}", str(refusal))
            outcomes.add("refused" if clear else str(refusal))
    assert {"refused"} <= outcomes <= {"refused", (1, 8, 8)}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Of some formats.
def test_of_all_that_pillow_can_write_only_three_formats_reach_a_decoder(cpu, monkeypatch):
    Image.init()
    files = {}
    for kind in Image.SAVE:
        with contextlib.suppress(OSError, ValueError):
            files[kind] = file_of(IMAGE, kind)
    assert len(files) > 15
    # Other formats behind the signatures of ours.
    disguised = [start[:12] + file for start in (JPEG, PNG, WEBP) for file in files.values()]
    decoders, get_decoder = set(), Image._getdecoder

    def noting(mode, name, *arguments):
        decoders.add(name)
        return get_decoder(mode, name, *arguments)

    monkeypatch.setattr(Image, "_getdecoder", noting)
    monkeypatch.setattr(Image, "open", lambda *_: decoders.add("any that claims the file"))
    decoded = set()
    for kind, file in [*files.items(), *(("disguised", file) for file in disguised)]:
        with contextlib.suppress(RejectedError):
            call(cpu, "decode_images", file, size=4)
            decoded.add(kind)
    assert {"JPEG", "PNG", "WEBP"} <= decoded <= {"JPEG", "MPO", "PNG", "WEBP", "disguised"}
    assert {"zip"} <= decoders <= {"jpeg", "zip", "raw"}  # libwebp hands Pillow raw pixels.


def huge_files(side=9000):
    jpeg, webp = bytearray(JPEG), bytearray(WEBP)
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    struct.pack_into("<HH", webp, 26, side, side)
    canvas = bytearray(ORDINARY["animated webp"])
    canvas[24:30] = (side - 1).to_bytes(3, "little") * 2
    cleared = file_of(IMAGE, save_all=True, append_images=[OTHER], disposal=1)
    return {
        "jpeg": bytes(jpeg),
        "png": claiming_size(PNG, side, side),
        "animated png": claiming_size(cleared, side, side),
        "webp": bytes(webp),
        "animated webp": bytes(canvas),
    }


@contextlib.contextmanager
def allocating_little(most=1 << 20):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", huge_files())
@pytest.mark.parametrize("operator", ["decode_images", "image_sizes"])
def test_a_header_above_the_pixel_limit_is_refused_before_any_allocation(
    cpu, monkeypatch, name, operator
):
    file, size = huge_files()[name], {"size": 8} if operator == "decode_images" else {}
    images = Image.core.get_stats()["new_count"]
    monkeypatch.delattr(_webp, "WebPAnimDecoder")  # It allocates where nothing here can see.
    with allocating_little(), pytest.raises(RejectedError, match="9000x9000 pixels; --pixel-limit"):
        call(cpu, operator, file, **size)
    assert Image.core.get_stats()["new_count"] == images


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    ("kind", "start"), [(b"zTXt", b"a\0\0"), (b"iTXt", b"a\0\1\0\0\0"), (b"iCCP", b"a\0\0")]
)
def test_texts_and_profiles_are_not_inflated(cpu, kind, start, at):
    chunk = png_chunk(kind, start + zlib.compress(bytes(2 * PngImagePlugin.MAX_TEXT_CHUNK)))
    call(cpu, "decode_images", PNG, size=(40, 56))  # It makes what is kept between calls.
    with allocating_little():
        result = call(cpu, "decode_images", PNG[:at] + chunk * 9 + PNG[at:], size=(40, 56))
    np.testing.assert_array_equal(result[0], PIXELS)

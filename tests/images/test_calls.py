"""Image files through the clients."""

import asyncio
import io

import numpy as np
import pytest
from PIL import Image

import opwire
from tests.support.images import file_of, noise, picture, viewed
from tests.support.servers import running

PIXELS = noise(3, 6, 8, 3)
FILES = [file_of(image) for image in PIXELS]


@pytest.fixture
def paths(tmp_path):
    made = [tmp_path / f"fóto {number}.jpg" for number in range(len(FILES))]  # The name lies.
    for path, file in zip(made, FILES, strict=True):
        path.write_bytes(file)
    return made


def test_files_come_in_many_forms(client, paths):
    spaced = np.repeat(np.frombuffer(FILES[2], np.uint8), 2)
    for files in (
        paths,
        tuple(map(str, paths)),
        np.array(list(map(str, paths))),
        iter(paths),
        [paths[0], bytearray(FILES[1]), memoryview(FILES[2])],
        [FILES[0], np.frombuffer(FILES[1], np.uint8), spaced[::2]],
    ):
        np.testing.assert_array_equal(client.decode_images(files, (6, 8)), PIXELS, strict=True)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("cat.jpg", "files is one file; put it in a list"),
        (FILES[0], "files is one file; put it in a list"),
        (set(FILES), "files is a set"),
        ([io.BytesIO()], r"files\[0\] is a BytesIO; .* file.read\(\)"),
        ([FILES[0], PIXELS[0]], r"files\[1\] is a ndarray; .* use resize"),
        ([Image.fromarray(PIXELS[0])], "use resize"),
    ],
)
def test_what_is_no_list_of_files_is_refused(client, files, message):
    with pytest.raises(opwire.InvalidArgument, match=f"decode_images: .*{message}"):
        client.decode_images(files, 8)


def test_paths_that_cannot_be_read_are_named(client, paths, tmp_path):
    with pytest.raises(opwire.InvalidArgument) as refusal:
        client.image_sizes([paths[0], "gone.png", tmp_path])
    assert "files[1] ('gone.png') cannot be read: No such file" in str(refusal.value)
    assert f"files[2] ('{tmp_path}') cannot be read: it is a folder" in str(refusal.value)


def test_one_error_names_every_bad_file(any_client, paths):
    jpeg = file_of(picture(64, 64), "jpeg")
    paths[1].write_bytes(jpeg[:-99] + jpeg[-2:])  # Only decoding shows this one.
    with pytest.raises(opwire.InvalidArgument) as refusal:
        any_client.with_options(deterministic=True).decode_images([*paths, b"", b"GIF89a"], 4)
    assert str(refusal.value).startswith(
        f"decode_images: files[1] ('{paths[1]}') is cut short. files[3] is empty. "
        "files[4] is in GIF format; it must be JPEG, PNG or WebP"
    )


def test_an_error_names_the_first_ten(client):
    with pytest.raises(opwire.InvalidArgument, match=r"files\[18\] is empty. There are more"):
        client.decode_images([b"", FILES[0]] * 50, 4)


def test_an_error_in_a_graph_has_the_paths_of_its_own_node(client, paths, tmp_path):
    (bad := tmp_path / "bad.png").touch()
    g = client.graph()
    values = [g.decode_images(paths, 4), g.decode_images([bad], 4), g.image_sizes(paths)]
    with pytest.raises(opwire.InvalidArgument, match=r"node 1 .*files\[0\] \('.*bad.png'\) is"):
        g.run(values)


def test_a_graph_reads_its_paths_at_each_run_and_sends_them_once(client, paths):
    totals = []
    g = client.with_options(progress=lambda done, total: totals.append(total)).graph()
    values = [g.decode_images(paths, (6, 8)), g.image_sizes(paths)]
    batch, sizes = g.run(values)
    assert totals[-1] == sum(map(len, FILES)) + 3 * 8 + batch.nbytes + sizes.nbytes
    paths[0].write_bytes(file_of(noise(2, 5, 3)))
    assert g.run(values)[1].tolist() == [[2, 5], [6, 8], [6, 8]]


def test_encoded_files_come_back_as_lists_among_other_results(any_client):
    g = any_client.graph()
    x = g.decode_images(FILES, (6, 8))
    pngs, kept, jpegs, batch = g.run(
        [g.encode_images(x, format="PNG"), opwire.keep(x), g.encode_images(x, format="jpg"), x]
    )
    assert [type(file) for file in pngs + jpegs] == [bytes] * 6
    np.testing.assert_array_equal([viewed(file) for file in pngs], batch)
    assert any_client.encode_images(kept) == jpegs


def test_encoded_files_can_only_be_returned(client):
    g = client.graph()
    files = g.encode_images(PIXELS)
    for wanted in opwire.keep(files), g.cast(files, "int32"):
        with pytest.raises(opwire.InvalidArgument, match="cannot be kept, or feed another node"):
            g.run(wanted)


def test_the_async_client(cpu_server, paths):
    async def job():
        async with opwire.AsyncClient(cpu_server.address) as gpu:
            for _ in range(3):  # A call that is known to be small takes another way.
                pngs = await gpu.encode_images(PIXELS, format="png")
                assert (await gpu.image_sizes(pngs)).tolist() == [[6, 8]] * 3
            g = gpu.graph()
            assert (
                await g.run(g.encode_images(g.decode_images(paths, (6, 8)), format="png")) == pngs
            )
            paths[2].write_bytes(b"")
            with pytest.raises(opwire.InvalidArgument, match=r"2.jpg'\) is empty"):
                await gpu.decode_images(paths, 4)

    asyncio.run(job())


def test_empty_batches(any_client):
    assert any_client.decode_images([], (4, 5), boxes=[]).shape == (0, 4, 5, 3)
    assert any_client.image_sizes([]).shape == (0, 2)
    assert any_client.encode_images(PIXELS[:0]) == []


def test_4096_files_are_one_node(client):
    order = np.random.default_rng(0).integers(0, 3, 4096)
    g = client.graph()
    batch = g.decode_images([FILES[number] for number in order], (6, 8))
    assert len(g.plan(batch).nodes) == 1
    np.testing.assert_array_equal(g.run(batch), PIXELS[order])


def test_the_limits_are_settings():
    limits = {"pixel_limit": "1e6", "codec_memory_limit": "4MiB"}
    with running(**limits) as server, opwire.Client(server.address) as gpu:
        assert gpu.info().limits["pixels"] == 10**6
        blank = np.zeros((1, 1000, 1001, 3), np.uint8)
        with pytest.raises(opwire.InvalidArgument, match="1001x1000 pixels; --pixel-limit is 1000"):
            gpu.decode_images([file_of(blank[0])], 4)
        with pytest.raises(opwire.InvalidArgument, match="to decode; --codec-memory-limit"):
            gpu.decode_images([file_of(blank[0, :, 1:])], 4)
        with pytest.raises(opwire.InvalidArgument, match="to encode; --codec-memory-limit"):
            gpu.encode_images(blank)
        assert gpu.decode_images(FILES, 4).shape == (3, 4, 4, 3)

"""Starts a server, and has it turn image files into other image files, in one call.

The results are checked against the reference, and drawn side by side. `make demo` runs this.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from importlib.resources import files as package_files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import opwire

SIDE = 224
BORDER = 24
SWIRL_RADIANS = 2.0
REPEATS = 5
SHARPEN = np.float32([[0, -0.5, 0], [-0.5, 3, -0.5], [0, -0.5, 0]])
REFERENCES = {"pad": "naive", "deform_conv2d": "naive"}


@contextlib.contextmanager
def server_process():
    """Yields the address of a server of our own. It takes the GPU if there is one."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("OPWIRE_") or name in ("OPWIRE_DEVICE", "OPWIRE_CACHE_DIR")
    }
    command = [sys.executable, "-m", "opwire_server", "--listen", "127.0.0.1:0"]
    print("Starting a server. A first start compiles the kernels, for a minute or so.", flush=True)
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = wait_until_ready(server.stderr)
            threading.Thread(target=server.stderr.read).start()  # A full pipe would block it.
            yield address
        finally:
            server.terminate()


def wait_until_ready(log):
    for line in log:
        record = json.loads(line) if line.startswith("{") else {"message": line.rstrip()}
        if record["message"] == "ready":
            return record["listen"]
        print(f"  server: {record['message']}", flush=True)
    sys.exit("demo: the server did not start")


def swirl_offsets(side):
    """For each tap of a 3x3 filter, (dy, dx) that turn the middle of the image about its centre."""
    y, x = np.mgrid[:side, :side] - side / 2
    position = x + 1j * y
    closeness = np.clip(1 - np.abs(position) / (side / 2), 0, 1)
    shift = position * (np.exp(1j * SWIRL_RADIANS * closeness**2) - 1)
    return np.tile(np.float32([shift.imag, shift.real]), (1, SHARPEN.size, 1, 1))


def run_job(client, path, offsets):
    """One call: a file goes up, and a PNG file of each stage comes down, by its caption."""
    g = client.graph()
    whole = g.decode_images([path], SIDE + 2 * BORDER, fit="contain", fill=255)
    square = g.decode_images([path], SIDE, fit="cover")
    padded = g.pad(square, [(0, 0), (BORDER, BORDER), (BORDER, BORDER), (0, 0)], mode="reflect")
    planes = g.cast(g.permute_dims(padded, (0, 3, 1, 2)), "float32")
    filters = np.tile(SHARPEN, (3, 1, 1, 1))  # One for each colour.
    swirled = g.cast(g.deform_conv2d(planes, filters, offsets), "uint8")
    stages = {
        "decode_images (contain)": whole,
        "decode_images (cover)": square,
        "pad (reflect)": padded,
        "deform_conv2d (swirl, sharpen)": g.permute_dims(swirled, (0, 2, 3, 1)),
    }
    results = g.run([g.encode_images(stage, format="png") for stage in stages.values()])
    return {caption: files[0] for caption, files in zip(stages, results, strict=True)}


def transform(client, path):
    """Prints what the call costs, and returns each stage's file."""
    offsets = client.put(swirl_offsets(SIDE + 2 * BORDER - 2))  # They stay on the server.
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        stages = run_job(client, path, offsets)
        seconds.append(time.perf_counter() - start)
    up, down = path.stat().st_size / 1e3, sum(map(len, stages.values())) / 1e3
    print(
        f"\nOne call, {statistics.median(seconds) * 1e3:.1f} ms: {path.name} ({up:.0f} kB) went up,"
    )
    print(f"and {len(stages)} PNG files ({down:.0f} kB) came down.")
    check(stages, run_job(client.with_options(algorithm=REFERENCES), path, offsets))
    return stages


def check(stages, expected):
    """Exits if a pixel differs by more than its rounding can."""
    for caption, file in stages.items():
        error = np.abs(np.int16(opened(file)) - np.int16(opened(expected[caption]))).max()
        if error > 1:
            sys.exit(f"demo: {caption} is {error} grey levels from the reference")


def opened(file):
    return Image.open(io.BytesIO(file))


def draw(stages):
    side, margin = SIDE + 2 * BORDER, 24
    sheet = Image.new("RGB", (len(stages) * (side + margin) + margin, side + 3 * margin), "white")
    for column, (caption, file) in enumerate(stages.items()):
        panel = opened(file)
        middle = margin + column * (side + margin) + side // 2
        sheet.paste(panel, (middle - panel.width // 2, 2 * margin + (side - panel.height) // 2))
        ImageDraw.Draw(sheet).text((middle, margin), caption, "black", anchor="mm", font_size=16)
    return sheet


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, help="default: a cup of coffee, from scikit-image")
    parser.add_argument("--output", type=Path, default=Path("build/demo.png"))
    flags = parser.parse_args()
    path = Path(flags.image or package_files("skimage") / "data/coffee.png").expanduser()
    if not path.is_file():
        sys.exit(f"demo: {path} is not a file")
    with server_process() as address, opwire.Client(address, token="", tls=False) as client:
        info = client.info()
        print(f"The server at {address} runs on {info.device}: {info.hardware}")
        try:
            stages = transform(client, path)
        except opwire.InvalidArgument as error:
            sys.exit(f"demo: {error}")
    flags.output.parent.mkdir(parents=True, exist_ok=True)
    draw(stages).save(flags.output)
    print(f"\nPadding and convolution match the reference. The picture is in {flags.output}")


if __name__ == "__main__":
    main()

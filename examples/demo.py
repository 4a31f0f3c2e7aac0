"""Starts a server, and sends it a photograph to resize, pad and swirl.

Each result is checked against the reference, and all are drawn side by side. `make demo` runs this.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import opwire

LONGEST_SIDE = 1536  # The reference serves only small calls.
RESIZED_SIDE = 224
BORDER = 24
SWIRL_RADIANS = 2.0
REPEATS = 5
SHARPEN = np.float32([[0, -0.5, 0], [-0.5, 3, -0.5], [0, -0.5, 0]])


def load_photograph(path):
    """Upright, in 8-bit RGB, as [height, width, 3]."""
    if path is None:
        import skimage.data

        return skimage.data.coffee()
    with Image.open(path.expanduser()) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):  # Pillow would clip deep greyscale to white.
        grey = np.nan_to_num(np.asarray(image, np.float64)).clip(0)
        image = Image.fromarray(np.uint8(np.rint(grey / (grey.max() or 1) * 255)))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return np.asarray(image.convert("RGB"))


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


def run_checked(client, operator, tolerance, *inputs, **parameters):
    """Prints how long a call takes, and exits if it differs from the reference."""
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        result = getattr(client, operator)(*inputs, **parameters)
        seconds.append(time.perf_counter() - start)
    reference = client.with_options(algorithm={operator: "naive"})
    expected = getattr(reference, operator)(*inputs, **parameters)
    error = np.abs(np.float64(result) - expected).max()
    shapes = f"{list(inputs[0].shape)} -> {list(result.shape)}"
    print(f"{operator:14}{shapes:42}{statistics.median(seconds) * 1e3:7.1f} ms{error:14.2g}")
    if not error <= tolerance:
        sys.exit(f"demo: {operator} is {error} from the reference, and {tolerance} is allowed")
    return result


def swirl_offsets(height, width):
    """For each tap of a 3x3 filter, (dy, dx) that turn the middle of the image about its centre."""
    y, x = np.mgrid[:height, :width]
    position = (x - width / 2) + 1j * (y - height / 2)
    closeness = np.clip(1 - np.abs(position) / (min(height, width) / 2), 0, 1)
    shift = position * (np.exp(1j * SWIRL_RADIANS * closeness**2) - 1)
    return np.tile(np.float32([shift.imag, shift.real]), (1, SHARPEN.size, 1, 1))


def transform(client, photograph):
    """Returns each stage's picture, by its caption."""
    scale = RESIZED_SIDE / max(photograph.shape[:2])
    size = [max(round(side * scale), BORDER + 1) for side in photograph.shape[:2]]
    print(f"\n{'operator':14}{'shapes':42}{'round trip':10}{'worst error':>14}")
    resized = run_checked(
        client, "resize", 1, photograph[None], size=size, layout="NHWC", antialias=True
    )
    widths = [(0, 0), (BORDER, BORDER), (BORDER, BORDER), (0, 0)]
    padded = run_checked(client, "pad", 0, resized, pad_width=widths, mode="reflect")
    planes = np.float32(padded.transpose(0, 3, 1, 2))
    weight = np.tile(SHARPEN, (3, 1, 1, 1))  # One filter for each colour.
    offset = swirl_offsets(planes.shape[2] - 2, planes.shape[3] - 2)
    swirled = run_checked(client, "deform_conv2d", 0.05, planes, weight, offset)
    return {
        "photograph": photograph,
        "resize": resized[0],
        "pad (reflect)": padded[0],
        "deform_conv2d (swirl, sharpen)": np.uint8(swirled[0].transpose(1, 2, 0).clip(0, 255)),
    }


def draw(stages):
    side, margin = RESIZED_SIDE + 2 * BORDER, 24
    sheet = Image.new("RGB", (len(stages) * (side + margin) + margin, side + 3 * margin), "white")
    for column, (caption, pixels) in enumerate(stages.items()):
        panel = Image.fromarray(pixels)
        panel.thumbnail((side, side))
        middle = margin + column * (side + margin) + side // 2
        sheet.paste(panel, (middle - panel.width // 2, 2 * margin + (side - panel.height) // 2))
        ImageDraw.Draw(sheet).text((middle, margin), caption, "black", anchor="mm", font_size=16)
    return sheet


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, help="default: a cup of coffee, from scikit-image")
    parser.add_argument("--output", type=Path, default=Path("build/demo.png"))
    flags = parser.parse_args()
    try:
        photograph = load_photograph(flags.image)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        sys.exit(f"demo: {flags.image} cannot be read as a picture, such as a JPEG or PNG: {error}")
    with server_process() as address, opwire.Client(address, token="", tls=False) as client:
        info = client.info()
        print(f"The server at {address} runs on {info.device}: {info.hardware}")
        stages = transform(client, photograph)
    flags.output.parent.mkdir(parents=True, exist_ok=True)
    draw(stages).save(flags.output)
    print(f"\nAll three match the reference. The picture is in {flags.output}")


if __name__ == "__main__":
    main()

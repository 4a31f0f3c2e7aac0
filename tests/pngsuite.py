"""Decodes the well-formed files of PngSuite through a client and a server.

    python -m tests.pngsuite FOLDER [cpu|emulated|sass|cuda]

docs/testing.md describes the folder.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import opwire
from tests.support.servers import running

_LUMA = np.array([0.299, 0.587, 0.114])


def failures(client, path, expected):
    """Pixels may be off by 1, as 16 bits round to 8. Wholly transparent ones have no colour."""
    size, shown = expected.shape[:2], expected[..., 3] > 0
    if (found := tuple(client.image_sizes([path])[0].tolist())) != size:
        yield f"has the size {found}, not {size}"
    for wanted in expected, expected[..., :3], np.rint(expected[..., :3] @ _LUMA)[..., None]:
        channels = wanted.shape[2]
        errors = np.abs(np.int16(client.decode_images([path], size, channels=channels)[0]) - wanted)
        errors[~shown, :3] = 0
        if errors.max() > 1:
            yield f"is off by {errors.max():.0f} with channels={channels}"


def run_folder(folder, client):
    """Prints a report, and returns the number of failures."""
    pictures, failed = np.load(folder / "expected.npz"), 0
    names = sorted({path.stem for path in folder.glob("*.png")} | set(pictures))
    for name in names:
        try:
            found = list(failures(client, folder / f"{name}.png", pictures[name]))
        except (KeyError, opwire.Error) as error:
            found = [str(error)]
        for failure in found:
            print(f"FAILED {name} {failure}")
        failed += bool(found)
    print(f"{len(names) - failed} passed, {failed} failed")
    return failed if names else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    devices = ["cpu", "emulated", "sass", "cuda"]
    parser.add_argument("device", nargs="?", default="cpu", choices=devices)
    flags = parser.parse_args()
    if not (flags.folder / "expected.npz").is_file():
        parser.error(f"{flags.folder} has no expected.npz")
    with running(flags.device) as server, opwire.Client(server.address) as client:
        sys.exit(bool(run_folder(flags.folder, client)))

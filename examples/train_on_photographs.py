"""Trains a small classifier on a folder of photographs. The server decodes and crops them.

Each sub-folder is a class; so is each file that lies in the folder itself. While PyTorch trains
here, the server at OPWIRE_ADDRESS prepares the next batches. Needs torch and tqdm.
"""

import argparse
import collections
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

import opwire

SIZE = 64
BATCH = 16
IN_FLIGHT = 3
SUFFIXES = {".jpg", ".jpeg", ".png", ".webp"}
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def find_photographs(folder):
    """Their paths, and the number of each one's class. Hidden files and folders are left out."""
    names = sorted(
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES and path.is_file()
    )
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    _, labels = np.unique([name.parts[0] for name in names], return_inverse=True)
    return [folder / name for name in names], labels


def random_boxes(chance, count):
    """(left, top, right, bottom) as fractions, so the sizes of the images need not be known."""
    sides = chance.uniform(0.4, 1, (count, 2))
    corners = chance.uniform(0, 1 - sides)
    return np.hstack([corners, np.minimum(corners + sides, 1)])


def load(gpu, paths, boxes):
    """One call: files go up, and a normalised batch comes down."""
    g = gpu.graph()
    crops = g.decode_images(paths, SIZE, boxes=boxes)
    x = (g.cast(crops, "float32", scale=1 / 255) - MEAN) / STD
    return torch.from_numpy(g.run(g.permute_dims(x, (0, 3, 1, 2))))


def batches(gpu, paths, labels, steps):
    """Yields (images, labels) in order, with IN_FLIGHT calls under way behind each."""
    chance = np.random.default_rng(0)

    def prepare(picks, boxes):
        return load(gpu, [paths[pick] for pick in picks], boxes), torch.from_numpy(labels[picks])

    with ThreadPoolExecutor(IN_FLIGHT) as threads:  # Threads can share one client.
        calls = collections.deque()
        for _ in range(steps):
            picks = chance.integers(len(paths), size=BATCH)
            calls.append(threads.submit(prepare, picks, random_boxes(chance, BATCH)))
            if len(calls) > IN_FLIGHT:
                yield calls.popleft().result()
        for call in calls:
            yield call.result()


def classifier(classes):
    nn = torch.nn
    return nn.Sequential(
        nn.Conv2d(3, 16, kernel_size=5, stride=4),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, classes),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    flags = parser.parse_args()
    paths, labels = find_photographs(flags.folder)
    if not paths:
        sys.exit(f"{flags.folder} holds no JPEG, PNG or WebP files")

    torch.manual_seed(0)
    model = classifier(labels.max() + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    recent = collections.deque(maxlen=10)
    with opwire.Client() as gpu:
        progress = tqdm(batches(gpu, paths, labels, flags.steps), total=flags.steps, unit="batch")
        for images, wanted in progress:
            scores = model(images)
            loss = torch.nn.functional.cross_entropy(scores, wanted)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            recent.append((scores.argmax(1) == wanted).float().mean().item())
            progress.set_postfix(loss=loss.item(), refresh=False)
    print(f"{len(paths)} photographs in {labels.max() + 1} classes")
    print(f"accuracy on the last {len(recent)} batches: {np.mean(recent):.0%}")


if __name__ == "__main__":
    main()

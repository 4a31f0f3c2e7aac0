"""Tracks several targets at once, each with its own int8 template and its own search window.

`batch_conv_bias` has a filter for each sample, so one call matches them all. The templates stay on
the server at OPWIRE_ADDRESS, and only the windows travel. Needs scikit-image.
"""

import numpy as np
import skimage

import opwire

TARGET_SIZE = 16
WINDOW_SIZE = 64
FRAMES = 3
TARGET_CORNERS = [(92, 194), (140, 216), (350, 150), (372, 296)]  # In the astronaut's portrait.


def crop(photo, top, left, size):
    return photo[top : top + size, left : left + size]


def edges(images):
    """Whether each colour rises or falls, downward and to the right: int8, in NCHW.

    Unlike brightness, that does not change with the light.
    """
    planes = np.int16(images).transpose(0, 3, 1, 2)
    slopes = np.diff(planes, axis=2)[..., :-1], np.diff(planes, axis=3)[..., :-1, :]
    return np.sign(np.concatenate(slopes, axis=1)).astype(np.int8)


def plant(targets, scene, random):
    """Hides each target in a dim, noisy window of the scene. Returns the windows and the places."""
    corners = random.integers(min(scene.shape[:2]) - WINDOW_SIZE, size=(len(targets), 2))
    windows = np.stack([crop(scene, *corner, WINDOW_SIZE) for corner in corners])
    places = random.integers(WINDOW_SIZE - TARGET_SIZE + 1, size=(len(targets), 2))
    for window, target, place in zip(windows, targets, places, strict=True):
        crop(window, *place, TARGET_SIZE)[:] = target
    return np.uint8(random.normal(0.7 * windows, 3).clip(0, 255)), places


def find(gpu, templates, windows):
    """The (top, left) of each template's best match in its window."""
    best_possible = np.prod(templates.shape[2:])
    scores = gpu.batch_conv_bias(
        edges(windows), templates, x_scale=1, weight_scale=1, out_scale=best_possible / 127
    )
    peaks = scores.reshape(len(windows), -1).argmax(axis=1)
    return np.column_stack(np.unravel_index(peaks, scores.shape[2:]))


def main():
    portrait, scene = skimage.data.astronaut(), skimage.data.coffee()
    targets = [crop(portrait, *corner, TARGET_SIZE) for corner in TARGET_CORNERS]
    random = np.random.default_rng(0)
    # Each target has one filter: the weight is [targets, 1, channels, height, width].
    with opwire.Client() as gpu, gpu.put(edges(targets)[:, None]) as templates:
        for frame in range(FRAMES):
            windows, places = plant(targets, scene, random)
            print(f"frame {frame}: planted at {places.tolist()}")
            print(f"         found at   {find(gpu, templates, windows).tolist()}")


if __name__ == "__main__":
    main()

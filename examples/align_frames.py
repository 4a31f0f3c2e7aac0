"""Steadies a shaky video and halves its size: uint8 in, uint8 out, one call for each frame.

Several frames are in flight, so one travels while another is computed on the server at
OPWIRE_ADDRESS. The camera's motion is known, as it would be from a gyroscope. Needs scikit-image.
"""

import asyncio
import collections

import numpy as np
import skimage

import opwire

FRAMES = 12
IN_FLIGHT = 4
INPUT_SIZE = (256, 384)
OUTPUT_SIZE = (128, 192)
# A filter for each colour, which makes up for the blur of sampling between pixels.
SHARPEN = np.tile(np.float32([[0, -0.1, 0], [-0.1, 1.4, -0.1], [0, -0.1, 0]]), (3, 1, 1, 1))


def shaky_video():
    """Yields each frame, with the motion that took the scene's (x, y) to the frame's."""
    photo = skimage.data.chelsea()[20:, 30:]
    random = np.random.default_rng(0)
    for _ in range(FRAMES):
        motion = skimage.transform.EuclideanTransform(
            rotation=random.uniform(-0.015, 0.015), translation=random.uniform(-6, 6, 2)
        )
        frame = skimage.transform.warp(photo, motion.inverse, output_shape=INPUT_SIZE, mode="edge")
        yield skimage.util.img_as_ubyte(frame), motion


def corner_offsets(motion):
    """How far down and right each corner moved, in output pixels, for each of the nine taps."""
    height, width = INPUT_SIZE
    corners = np.array([(x, y) for y in (0.5, height - 1.5) for x in (0.5, width - 1.5)])
    right, down = (motion(corners) - corners).T / 2
    return np.float32([down, right] * 9).reshape(1, 18, 2, 2)


async def align(gpu, weight, frame, motion):
    graph = gpu.graph()
    # Only the corners' offsets travel: the server fills in the rest.
    offset = graph.resize(corner_offsets(motion), OUTPUT_SIZE, align_corners=True)
    image = graph.relayout(frame[None], "NHWC", "NCHW")
    image = graph.cast(image, np.float32)
    image = graph.resize(image, OUTPUT_SIZE, mode="area")
    image = graph.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)], mode="replicate")
    image = graph.deform_conv2d(image, weight, offset)
    image = graph.cast(image, np.uint8)
    image = graph.relayout(image, "NCHW", "NHWC")
    return (await graph.run(image))[0]


async def aligned_frames(gpu, video):
    """Yields the results in the order of the video."""
    in_flight = collections.deque()
    async with await gpu.put(SHARPEN) as weight:
        for frame, motion in video:
            in_flight.append(asyncio.create_task(align(gpu, weight, frame, motion)))
            if len(in_flight) == IN_FLIGHT:
                yield await in_flight.popleft()
        while in_flight:
            yield await in_flight.popleft()


def shake(frames):
    """The mean change of a pixel from one frame to the next, away from the edges."""
    centres = np.float32(frames)[:, 12:-12, 12:-12]
    return np.abs(np.diff(centres, axis=0)).mean()


async def main():
    video = list(shaky_video())
    async with opwire.AsyncClient() as gpu:
        aligned = [frame async for frame in aligned_frames(gpu, video)]
    print(f"change between frames before: {shake([frame for frame, _ in video]):.1f} levels")
    print(f"change between frames after:  {shake(aligned):.1f} levels")


if __name__ == "__main__":
    asyncio.run(main())

import numpy as np
import pytest

import opwire

skimage = pytest.importorskip("skimage")


def test_frames_are_aligned_with_one_call_each_and_several_in_flight(run_example, monkeypatch):
    run, results, in_flight = opwire.AsyncGraph.run, [], []

    async def watched(graph, values):
        place = len(results)
        results.append(None)
        in_flight.append(sum(result is None for result in results))
        results[place] = await run(graph, values)
        return results[place]

    monkeypatch.setattr(opwire.AsyncGraph, "run", watched)
    example, lines = run_example("align_frames")

    assert len(results) == example.FRAMES
    assert max(in_flight) == example.IN_FLIGHT
    before, after = (float(line.split()[-2]) for line in lines)
    assert after < before / 5
    height, width = example.INPUT_SIZE
    scene = skimage.data.chelsea()[20:, 30:][:height, :width]
    steady = skimage.transform.downscale_local_mean(scene, (2, 2, 1))
    for (frame,) in results:
        assert frame.dtype == np.uint8
        assert nearest_shift(frame, steady) == (0, 0)
        assert np.abs(frame - steady)[8:-8, 8:-8].mean() < 3


def nearest_shift(frame, steady):
    """The shift in half pixels that makes the two most alike."""

    def difference(shift):
        moved = (steady + np.roll(steady, shift, axis=(0, 1))) / 2
        return np.abs(frame - moved)[8:-8, 8:-8].mean()

    return min([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)], key=difference)

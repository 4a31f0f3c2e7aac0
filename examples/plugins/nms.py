"""Non-maximum suppression: a plug-in whose result's length depends on the data.

opwire-server --plugins examples/plugins/nms.py
kept = gpu.call("example.nms", boxes, scores, iou_threshold=0.5)
"""

import numpy as np

import opwire_kernels as kernels


def shapes(boxes, scores):
    if scores.ndim != 1 or boxes.shape != (scores.size, 4):
        raise kernels.RejectedError(
            f"boxes is {boxes.shape} and scores is {scores.shape}; they must be (N, 4) and (N,)"
        )
    return kernels.UpTo(kernels.TensorSpec(scores.shape, "int64"))


@kernels.operator(
    "example.nms",
    shapes=shapes,
    work=lambda boxes, scores: 16 * scores.size**2,
    workspace=lambda boxes, scores: 24 * scores.size**2 + 128 * scores.size,
    deterministic=True,
)
def nms(xp, boxes, scores, *, iou_threshold: float = 0.5):
    """The positions of the boxes (x1, y1, x2, y2) that no better kept box overlaps, best first."""
    # A GPU compares all pairs at once. The rest is a chain of small steps, which suits the host.
    to_host = np.asarray if xp is np else xp.asnumpy
    x1, y1, x2, y2 = boxes.astype("float32").T
    width = xp.maximum(xp.minimum(x2[:, None], x2) - xp.maximum(x1[:, None], x1), 0)
    height = xp.maximum(xp.minimum(y2[:, None], y2) - xp.maximum(y1[:, None], y1), 0)
    shared, area = width * height, (x2 - x1) * (y2 - y1)
    overlaps = to_host(shared / (area[:, None] + area - shared) > iou_threshold)

    kept, dropped = [], np.zeros(len(scores), bool)
    for box in np.argsort(-to_host(scores).astype("float64"), kind="stable"):
        if not dropped[box]:
            kept.append(box)
            dropped |= overlaps[box]
    return np.array(kept, "int64")

"""Changes of dtype and of layout, against torch.

torch's results come from NumPy's allocator, as opwire's do. At these sizes its own can take far
longer than its kernels.
"""

import numpy as np
import torch

from benchmarks.workloads import resize
from benchmarks.workloads.base import Call, Way, Workload, noise, resident
from opwire_kernels.tensors import UINT8, Array, DType, Shape

_PACK = 4
_WHITE = 255
# A view of x in the target's order, by (source, target).
_VIEWS = {
    ("NCHW", "NHWC"): lambda x: x.permute(0, 2, 3, 1),
    ("NHWC", "NCHW"): lambda x: x.permute(0, 3, 1, 2),
    ("NCHW", "NCHW4"): lambda x: x.unflatten(1, (-1, _PACK)).permute(0, 1, 3, 4, 2),
}


def cast(shape: Shape, dtype: DType, target: DType, device: str) -> Workload:
    """Pixels are scaled to and from 0..1. Floats only change their width."""
    x = _values(shape, dtype)
    theirs = resident(x, device)
    scale = 1 / _WHITE if dtype == UINT8 else _WHITE if target == UINT8 else 1

    scaled = torch.empty_like(theirs)

    def step() -> torch.Tensor:
        y = _empty(shape, target, device)
        if target == UINT8:
            return y.copy_(torch.mul(theirs, scale, out=scaled).round_().clamp_(0, _WHITE))
        return y.copy_(theirs).mul_(scale) if dtype == UINT8 else y.copy_(theirs)

    call = Call("cast", {"x": x, "dtype": target.name, "scale": scale})
    return Workload([call], [Way("torch", [step])])


def relayout(shape: Shape, dtype: DType, source: str, target: str, device: str) -> Workload:
    x = _values(shape, dtype)
    view = _VIEWS[source, target](resident(x, device))
    call = Call("relayout", {"x": x, "source": source, "target": target})
    return Workload([call], [Way("torch", [lambda: _empty(view.shape, dtype, device).copy_(view)])])


def _empty(shape: Shape, dtype: DType, device: str) -> torch.Tensor:
    if device == "cpu":
        return torch.from_numpy(np.empty(shape, dtype))
    return torch.empty(shape, dtype=getattr(torch, dtype.name), device=device)


def _values(shape: Shape, dtype: DType) -> Array:
    return resize.frames(shape) if dtype == UINT8 else noise(shape, dtype)

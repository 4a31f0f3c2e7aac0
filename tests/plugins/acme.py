"""The plug-ins that the tests serve."""

import sys
import threading
import time
from collections.abc import Sequence
from typing import Literal

import numpy as np

import opwire_kernels as kernels

started, let_go = threading.Event(), threading.Event()


def like(x):
    return x


def shrink_shapes(x, *, level):
    if level < 0:
        raise kernels.RejectedError(f"level is {level}; it must not be negative")
    return kernels.TensorSpec(x.shape, x.dtype)


@kernels.operator("acme.shrink", shapes=shrink_shapes)
def shrink(xp, x, *, level: float = 1.0):
    return xp.sign(x) * xp.maximum(xp.abs(x) - level, 0)


@kernels.operator("acme.affine", shapes=lambda x, y, shift: x, deterministic=True)
def affine(xp, x, y=None, shift=None):
    return x * (1 if y is None else y) + (0 if shift is None else shift)


def above_shapes(x):
    return kernels.UpTo(x), kernels.TensorSpec([], "int64")


@kernels.operator("acme.above", shapes=above_shapes)
def above(xp, x, *, least: float):
    kept = x[x >= least]
    return kept, xp.asarray(len(kept), "int64")


@kernels.operator("acme.head", shapes=kernels.UpTo)
def head(xp, x, *, rows: int):
    return x[:rows]


@kernels.operator("acme.echo", shapes=lambda: kernels.UpTo(kernels.TensorSpec(4096, np.uint8)))
def echo(
    xp,
    *,
    flag: bool = False,
    count: int = 0,
    real: float = 0.0,
    text: str = "",
    mode: Literal["low", "high"] = "low",
    pair: tuple[int, float] = (0, 0.0),
    sizes: Sequence[int] = (),
    names: list[str] | None = None,
    either: int | Sequence[int] | None = 1,
):
    """Returns the text of its parameters."""
    given = {name: value for name, value in locals().items() if name != "xp"}
    text = repr(given).encode()
    if names:
        names.append("changed")
    return np.frombuffer(text, np.uint8)


class RefusedError(kernels.RejectedError):
    pass


@kernels.operator("acme.faulty", shapes=like)
def faulty(xp, x, *, how: str):
    if how == "write":
        x += 1
    if how == "exit":
        sys.exit(3)
    if how == "reject":
        raise RefusedError("x must be sorted")
    if how == "raise":
        raise KeyError(f"secret {x[0]}")
    return {
        "write": x,
        "none": None,
        "list": [1.0] * len(x),
        "longer": xp.zeros(len(x) + 1, x.dtype),
        "wider": x.astype("float64"),
        "two": (x, x),
    }[how]


def wrong_shapes(x, *, how):
    return {
        "shape": x.shape,
        "negative": kernels.TensorSpec((-1,), x.dtype),
        "fraction": kernels.TensorSpec((1.5,), x.dtype),
        "complex": kernels.TensorSpec(x.shape, complex),
        "scalar": kernels.UpTo(kernels.TensorSpec((), x.dtype)),
        "nothing": (),
    }[how]


@kernels.operator("acme.unplannable", shapes=wrong_shapes)
def unplannable(xp, x, *, how: str):
    return x


@kernels.operator(
    "acme.costly",
    shapes=like,
    work=lambda x, *, work: work,
    workspace=lambda x, *, workspace: workspace,
)
def costly(xp, x, *, work: float = 0, workspace: int = 0, takes: int = 0):
    xp.empty(takes, "uint8")
    return x


@kernels.operator("acme.slow", shapes=like)
def slow(xp, x, *, seconds: float = 600):
    end = time.monotonic() + seconds
    started.set()
    while time.monotonic() < end and not let_go.is_set():
        time.sleep(0.005)
    return x

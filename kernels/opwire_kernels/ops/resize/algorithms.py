"""The three algorithms, which each device runs in its own way."""

import functools
from collections.abc import Callable

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.ops.resize import stages
from opwire_kernels.ops.resize.spec import Resize
from opwire_kernels.ops.resize.stages import Schedule
from opwire_kernels.tensors import TensorSpec

_SHORT_ROW_BYTES = 256 << 10


def listing(
    *,
    pick: Callable[..., None],
    tiled: Callable[..., None],
    direct: Callable[..., None],
    tile_capacity: int,
    scratch: Callable[[Resize, Target], tuple[TensorSpec, ...]] = lambda problem, target: (),
    workspace: Callable[[Schedule], tuple[TensorSpec, ...]] = lambda schedule: schedule.workspace,
) -> dict[str, tuple[Algorithm, ...]]:
    """A device's ALGORITHMS. Those that sum are handed `scratch` before their `workspace`."""

    def tile_objection(problem: Resize, target: Target) -> str | None:
        return _unless_sums(problem, target) or stages.tile_objection(problem.whole, tile_capacity)

    def tables(problem: Resize, target: Target) -> tuple[TensorSpec, ...]:
        return workspace(stages.fused(problem.whole, target))

    def tiled_workspace(problem: Resize, target: Target) -> tuple[TensorSpec, ...]:
        return (*scratch(problem, target), *tables(problem, target))

    def direct_workspace(problem: Resize, target: Target) -> tuple[TensorSpec, ...]:
        return (*scratch(problem, target), *workspace(stages.staged(problem.whole, target)))

    algorithm = functools.partial(Algorithm, deterministic=True, writes_in_order=_has_short_rows)
    copying = algorithm("pick", pick, objection=_unless_copies, workspace=tables)
    summing = (
        algorithm("tiled", tiled, objection=tile_objection, workspace=tiled_workspace),
        algorithm("direct", direct, objection=_unless_sums, workspace=direct_workspace),
    )
    return {"resize": (copying, *summing), "resize_backward": summing}


def _has_short_rows(problem: Resize) -> bool:
    """A step writes a part of each of many rows, which then lie close together."""
    stage = problem.whole
    return stage.columns.targets * stage.inner * problem.result.dtype.itemsize <= _SHORT_ROW_BYTES


def _unless_copies(problem: Resize, target: Target) -> str | None:
    return None if problem.copies else "needs a nearest mode"


def _unless_sums(problem: Resize, target: Target) -> str | None:
    return "cannot copy bit for bit, as the nearest modes must" if problem.copies else None

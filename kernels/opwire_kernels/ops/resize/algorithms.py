"""The three algorithms, which each device runs in its own way."""

from collections.abc import Callable

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.ops.resize import stages
from opwire_kernels.ops.resize.spec import Resize
from opwire_kernels.ops.resize.stages import Schedule
from opwire_kernels.tensors import TensorSpec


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

    copying = Algorithm("pick", pick, True, _unless_copies, tables)
    summing = (
        Algorithm("tiled", tiled, True, tile_objection, tiled_workspace),
        Algorithm("direct", direct, True, _unless_sums, direct_workspace),
    )
    return {"resize": (copying, *summing), "resize_backward": summing}


def _unless_copies(problem: Resize, target: Target) -> str | None:
    return None if problem.copies else "needs a nearest mode"


def _unless_sums(problem: Resize, target: Target) -> str | None:
    return "cannot copy bit for bit, as the nearest modes must" if problem.copies else None

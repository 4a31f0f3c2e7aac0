"""Chooses the tiles of tiled.cu."""

import numpy as np

from opwire_kernels.devices.cuda.gpu import BLOCK
from opwire_kernels.devices.cuda.kernel import Module, instance, short_divisor, struct
from opwire_kernels.ops.resize import stages
from opwire_kernels.ops.resize.cuda.passes import MOVES, Launch, geometry
from opwire_kernels.ops.resize.spec import DTYPES
from opwire_kernels.ops.resize.stages import Stage, Window
from opwire_kernels.tensors import FLOAT32, DType, ceil_div, round_up

# tiled.cu has the same numbers.
_GROUP = 8
_SHELF = 772

CAPACITY = 736  # Source elements in a line of a tile. The rest of a shelf is for rounding up.

_WIDTH = 4  # Elements in a vector, where that divides a source line.
_WARP = 32
_MOST_TARGETS = 16384  # In one tile.
_ENOUGH_BLOCKS = 512  # About four for each multiprocessor of a large card.

MODULE = Module(
    "ops/resize/cuda/tiled.cu",
    [instance("tiled", dtype, width) for dtype in DTYPES for width in (1, _WIDTH)],
    wide=[instance("tiled", FLOAT32, _WIDTH)],
)


def launch(dtype: DType, stage: Stage, rows: Window, window: Window) -> Launch:
    """The launch for a window of rows and one of columns. tiled.cu explains the fields."""
    source_line, target_line = stage.source_strides.middle, stage.target_strides.middle
    width = _WIDTH if source_line % _WIDTH == 0 else 1
    columns = _columns(stage, window)
    elements, across = columns * stage.inner, ceil_div(window.length, columns)

    # A tile starts at a whole vector, which may lie before its first source.
    staged = min(stage.columns.span(columns) * stage.inner + width - 1, source_line)
    vectors = 4 if width * dtype.itemsize <= 4 else 2  # VECTORS in tiled.cu.
    loaders = ceil_div(staged, width * vectors)
    pitch = loaders * width * vectors

    # A window of rows leaves gaps between the planes.
    runs = 1 if rows.length == stage.rows.sums else stage.outer
    run_lines = stage.lines(rows) // runs
    groups = min(  # Tall tiles are cheapest, but a small tensor must still fill the card.
        _SHELF // pitch,
        BLOCK // _GROUP,
        _MOST_TARGETS // (_GROUP * elements),
        ceil_div(stage.lines(rows) * across, _GROUP * _ENOUGH_BLOCKS),
    )
    lines = groups * _GROUP
    down = ceil_div(run_lines, lines)
    teams = min(max(BLOCK // elements, 1), groups)

    tiling = struct(
        geometry=geometry(stage, rows, window),
        run_lines=run_lines,
        across=short_divisor(across),
        down=short_divisor(down),
        lines=np.int32(lines),
        columns=np.int32(columns),
        pitch=np.int32(pitch),
        inner=short_divisor(stage.inner),
        loaders=short_divisor(loaders),
        lines_at_once=np.int32(BLOCK // loaders),
        elements=short_divisor(elements),
        teams=np.int32(teams),
        team_floats=np.int32(teams * pitch),
        team_targets=teams * _GROUP * target_line,
        short_line=np.int32(target_line if target_line < 2**28 else 0),
    )
    work = lines * (pitch * rows.taps + elements * (window.taps + MOVES))
    return Launch(MODULE.kernel("tiled", dtype, width), runs * down * across, work, tiling)


def _columns(stage: Stage, window: Window) -> int:
    """The width of a tile. A narrow one has room for more lines, which share a column's weights."""
    most = min(stages.tile_columns(stage, CAPACITY), max(BLOCK // stage.inner, _WARP))
    if window.length <= most:
        return window.length
    step = _WARP if most >= _WARP else 1  # Then each warp writes whole sectors.
    across = ceil_div(window.length, most - most % step)
    return round_up(ceil_div(window.length, across), step)

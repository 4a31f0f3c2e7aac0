import functools
import itertools

from opwire_kernels.layouts import LAYOUTS
from opwire_kernels.operators import sample
from opwire_kernels.ops.resize.spec import DTYPES, GRADIENT_DTYPES, MODES
from opwire_kernels.tensors import ALL_DTYPES, FLOAT16, FLOAT32, INT8, INT16, UINT8, UINT16
from tests.support.cases import Case

FILTERS = [{"mode": mode} for mode in MODES] + [
    {"mode": mode, flag: True}
    for mode in ("linear", "cubic")
    for flag in ("align_corners", "antialias")
]
FILTERS.append({"mode": "area", "antialias": True})


def label(options):
    return "-".join(value if isinstance(value, str) else name for name, value in options.items())


def call(operator, source, size, **options):
    """Either operator's arguments, from what it reads and the size of what it writes."""
    source_name, size_name = ("x", "size") if operator == "resize" else ("grad", "input_size")
    return {source_name: source, size_name: size, **options}


def arguments(operator, dimensions, size, dtype, layout, options):
    source = sample(LAYOUTS[layout].shape(*dimensions), dtype)
    return call(operator, source, size, layout=layout, **options)


def case(operator, dimensions, size, dtype=FLOAT32, layout="NCHW", **options):
    return Case(
        operator,
        f"{dtype}-{layout}-{dimensions}-{size}-{label(options)}",
        functools.partial(arguments, operator, dimensions, size, dtype, layout, options),
    )


def every_filter():
    for operator, options in itertools.product(("resize", "resize_backward"), FILTERS):
        yield case(operator, (2, 3, 23, 37), (41, 70), **options)
        yield case(operator, (1, 3, 41, 70), (13, 29), FLOAT16, "NHWC", **options)


def every_dtype():
    """Both vector widths, in one stage and in two."""
    for dtype, channels in itertools.product(DTYPES, (5, 48)):
        yield case("resize", (2, channels, 19, 31), (27, 22), dtype, "NHWC", mode="cubic")
        shape = (2, channels, 31, 41)
        yield case("resize", shape, (9, 11), dtype, "NHWC", mode="cubic", antialias=True)
    for dtype in (INT16, UINT16):  # Lines of whole vectors.
        yield case("resize", (2, 1, 40, 52), (61, 33), dtype)
    for dtype in ALL_DTYPES:
        yield case("resize", (2, 3, 19, 31), (27, 22), dtype, mode="nearest-exact")
    for dtype in GRADIENT_DTYPES:
        yield case("resize_backward", (2, 5, 38, 48), (19, 24), dtype)


def every_layout():
    for operator, layout in itertools.product(("resize", "resize_backward"), LAYOUTS):
        yield case(operator, (2, 16, 9, 14), (13, 11), layout=layout)
        yield case(operator, (2, 16, 9, 14), (13, 11), layout=layout, mode="nearest-exact")


def every_word():
    for channels, width in itertools.product((1, 2, 3, 4, 8, 12, 16, 48), (45, 48)):
        yield case("resize", (9, channels, 21, 19), (47, width), UINT8, "NHWC", mode="nearest")


def awkward_shapes():
    for operator, options in itertools.product(
        ("resize", "resize_backward"), ({"mode": "area"}, {"mode": "cubic", "antialias": True})
    ):
        yield case(operator, (1, 1, 11, 2500), (9, 2111), **options)  # Several tiles across.
        yield case(operator, (1, 2, 700, 301), (3, 2), **options)  # Bands in segments.
        yield case(operator, (1, 2, 3, 900), (500, 4), **options)  # One axis each way.
        yield case(operator, (1, 2100, 3, 4), (4, 3), layout="NHWC", **options)  # Wide pixels.
    for dtype in (FLOAT32, FLOAT16):  # Rows with no taps.
        yield case("resize_backward", (1, 3, 9, 11), (150, 900), dtype, "NHWC")
    yield case("resize", (1, 3, 40, 5000), (7, 9), UINT8, mode="lanczos4")  # Columns skipped.
    yield case("resize", (1, 1, 2, 9), (3, 70001), UINT8, mode="nearest")
    yield case("resize", (1, 70001, 2, 2), (1, 3), UINT8, "NHWC", mode="nearest")


def gpu_tiles():
    """A GPU's tile holds several groups of lines only where there are thousands of lines."""
    yield case("resize", (3, 211, 5, 12), (15, 20), FLOAT16)  # A team for each group.
    yield case("resize", (1, 383, 3, 92), (11, 131), UINT8, mode="cubic")  # One team for all.
    yield case("resize_backward", (1, 1237, 9, 230), (7, 101))  # Two teams for three groups.
    yield case("resize", (1, 3, 9, 404), (13, 301), INT8, "NHWC")  # A narrower last tile.
    yield case("resize", (1, 184, 3, 5), (5, 9), FLOAT16, "NHWC")  # More elements than threads.
    for mode in ("nearest", "linear"):  # Whole tiles with no taps.
        yield case("resize_backward", (1, 2, 3, 4), (5, 4001), mode=mode)


CASES = [
    *every_filter(),
    *every_dtype(),
    *every_layout(),
    *every_word(),
    *awkward_shapes(),
    *gpu_tiles(),
]

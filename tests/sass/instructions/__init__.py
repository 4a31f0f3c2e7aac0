"""What each instruction does. `table.py` says how to add one."""

from tests.sass.instructions import (  # noqa: F401 - importing them fills the table
    accesses,
    bits,
    comparisons,
    control,
    conversions,
    floats,
    integers,
    warps,
)
from tests.sass.instructions.table import DEFINITIONS

__all__ = ["DEFINITIONS"]

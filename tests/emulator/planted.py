"""The kernels of planted_bugs.cu and planted_slowness.cu."""

import re
from pathlib import Path

from opwire_kernels.devices.cuda.kernel import Module

_HERE = Path(__file__).parent
_BUGS = _HERE / "planted_bugs.cu"

BUGS = Module(_BUGS, re.findall(r"^__global__ void (\w+)", _BUGS.read_text(), re.MULTILINE))
SLOWNESS = Module(
    _HERE / "planted_slowness.cu",
    ["spill", "index_local_array"],
    wide=["copy_by_vector", "copy_by_element"],
)

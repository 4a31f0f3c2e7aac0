"""What NVRTC makes of every kernel. `pytest -s` prints the registers."""

import re

import pytest

from opwire_kernels.families import cuda_modules
from opwire_kernels.sources import SOURCE_ROOT
from tests.support import machine_code

pytestmark = [
    pytest.mark.parametrize(
        "architecture",  # Other quick tests compile for sm_90 anyway.
        [
            each if each == 90 else pytest.param(each, marks=pytest.mark.slow)
            for each in machine_code.ARCHITECTURES
        ],
    ),
    pytest.mark.parametrize(
        "module", cuda_modules(), ids=lambda module: str(module.path.relative_to(SOURCE_ROOT))
    ),
]


def test_no_kernel_spills_or_keeps_arrays_in_local_memory(module, architecture):
    resources = machine_code.resources(module, architecture)
    for name, (registers, _, _) in resources.items():
        print(f"sm_{architecture} {registers:3} registers  {name}")
    assert {name: used for name, used in resources.items() if used[1:] != (0, 0)} == {}


def test_fast_paths_move_128_bits_at_a_time(module, architecture):
    assembly = machine_code.assembly(module, architecture)
    wide_access = re.compile(r"\b(LDG|STG|LDGSTS)\.[A-Z0-9.]*128\b")
    assert [name for name in module.wide if not wide_access.search(assembly[name])] == []

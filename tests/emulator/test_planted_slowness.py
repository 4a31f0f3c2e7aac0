"""The checks of machine code fail on kernels that deserve it, and name no others."""

import pytest

from tests.emulator.planted import SLOWNESS
from tests.kernels import test_machine_code as checks
from tests.support import machine_code


@pytest.mark.parametrize("architecture", [80, 90])  # sm_75 holds too few threads for `spill`.
def test_spills_and_local_arrays_are_found(architecture):
    resources = machine_code.resources(SLOWNESS, architecture)
    assert {name for name, (_, stack, _) in resources.items() if stack} == {
        "spill",
        "index_local_array",
    }
    assert {name for name, (_, _, spilled) in resources.items() if spilled} == {"spill"}
    with pytest.raises(AssertionError):
        checks.test_no_kernel_spills_or_keeps_arrays_in_local_memory(SLOWNESS, architecture)


@pytest.mark.parametrize("architecture", machine_code.ARCHITECTURES)
def test_a_fast_path_with_narrow_accesses_is_found(architecture):
    with pytest.raises(AssertionError, match=r"\['copy_by_element'\] == \[\]"):
        checks.test_fast_paths_move_128_bits_at_a_time(SLOWNESS, architecture)

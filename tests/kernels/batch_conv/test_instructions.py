"""That the compiler emits the int8 instructions, and that both forms of `mma` are fed right."""

import re
from pathlib import Path

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cuda.kernel import Module
from opwire_kernels.ops.batch_conv.cuda import direct, tiled
from tests.kernels.batch_conv.cases import SHAPES, arguments
from tests.support import machine_code
from tests.support.backends import reference


@pytest.mark.slow
@pytest.mark.parametrize("architecture", machine_code.ARCHITECTURES)
def test_quantised_kernels_use_the_int8_instructions(architecture):
    tensor_core = "IMMA.8816.S8.S8" if architecture < 80 else "IMMA.16832.S8.S8"
    found = {
        name: set(re.findall(r"\b(?:IMMA|IDP\.4A)[.\w]*", code))
        for module in (tiled.MODULE, direct.MODULE)
        for name, code in machine_code.assembly(module, architecture).items()
    }
    assert {name: used for name, used in found.items() if used} == {
        name: {tensor_core if "Mma" in name else "IDP.4A.S8.S8"}
        for name in found
        if name.startswith(("tiled", "direct<i32"))
    }


TILED = tiled.MODULE
TURING = Module(
    Path(__file__).with_name("turing.cu"), [name for name in TILED.kernels if "Mma" in name]
)


@pytest.mark.slow
@pytest.mark.parametrize("label", ["1x1-aligned", "3x3", "2x31"])
def test_the_smaller_mma_of_sm_75_gives_the_same_bits(emulated, monkeypatch, label):
    monkeypatch.setattr(tiled, "MODULE", TURING)
    *sizes, others = SHAPES[label]
    call = arguments("NCHW4", *sizes, **others)
    y = emulated.run("batch_conv_bias", Options("mma_implicit_gemm"), **call)
    np.testing.assert_array_equal(y, reference("batch_conv_bias", **call))

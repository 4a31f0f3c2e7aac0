"""The check at start-up leaves nothing for a call to compile."""

import subprocess
import sys

import pytest

from tests.support.cases import cases_by_family

# A process of its own, since other tests have compiled kernels in this one.
SCRIPT = """
import sys
from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu import jit
from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_kernels.engine import Engine
from opwire_kernels.selfcheck import withdraw_wrong_algorithms
from tests.support.cases import cases_by_family

def compiled():
    return {(kernel.__name__, types) for kernel in jit.KERNELS for types in kernel.signatures}

cases = cases_by_family()[sys.argv[1]]
engine = Engine(CpuDevice())
engine.operators = {case.operator: engine.operators[case.operator] for case in cases}
withdraw_wrong_algorithms(engine)
assert not engine.withdrawn, engine.withdrawn
before = compiled()
for case in cases:
    call = case.arguments()
    usable = engine.plan_arrays(case.operator, call, Options()).usable_algorithms
    for name in set(usable) - {"naive"}:
        engine.run_arrays(engine.plan_arrays(case.operator, call, Options(name)), call)
assert compiled() == before, compiled() - before
"""


@pytest.mark.slow
@pytest.mark.parametrize("family", cases_by_family())
def test_cases_compile_nothing_after_the_probes(family, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    done = subprocess.run([sys.executable, "-c", SCRIPT, family], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

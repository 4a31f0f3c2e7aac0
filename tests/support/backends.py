"""Runs operators straight on a device, with no server between."""

import functools
import os

import numpy as np
import pytest

from opwire_kernels import naive
from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_kernels.devices.selection import open_device
from opwire_kernels.engine import Engine
from opwire_kernels.errors import DeviceUnavailableError
from opwire_kernels.families import operators
from opwire_kernels.tensors import spec
from opwire_kernels.tolerance import EXACT
from tests.emulator.device import EmulatedGpu
from tests.sass.device import SassGpu

_GUARD = 256
_POISON = 0xFF


class GuardedCpu(CpuDevice):
    """Poisons new tensors and puts guards around them, since numba checks no index."""

    def __init__(self):
        super().__init__(threads=3)  # An odd count, whatever the machine has, leaves remainders.
        self._guards = []

    def _allocate(self, tensor):
        block = super()._allocate(spec(tensor.nbytes + 2 * _GUARD, np.uint8))
        block.fill(_POISON)
        self._guards += [block[:_GUARD], block[-_GUARD:]]
        return np.ndarray(tensor.shape, tensor.dtype, block, _GUARD)

    def check_guards(self):
        guards, self._guards = self._guards, []
        assert all((guard == _POISON).all() for guard in guards), "a kernel wrote past a tensor"


@functools.cache
def cuda_device():
    """The real GPU. Skips the test where there is none, unless one is known to be there."""
    try:
        return open_device("cuda")
    except DeviceUnavailableError as error:
        if os.environ.get("OPWIRE_TEST_REQUIRE_GPU"):
            raise
        pytest.skip(f"no GPU: {error}")


def sass_device():
    """Skips the test where the tools for machine code are missing."""
    try:
        return SassGpu()
    except DeviceUnavailableError as error:
        pytest.skip(str(error))


_DEVICES = {"cpu": GuardedCpu, "emulated": EmulatedGpu, "sass": sass_device, "cuda": cuda_device}


class Backend:
    """Calls take the client's arguments as keywords: `backend.run("pad", x=x, pad_width=...)`."""

    def __init__(self, name):
        self.name = name
        self.device = _DEVICES[name]()
        self.engine = Engine(self.device)

    def plan(self, operator, options=None, **arguments):
        return self.engine.plan_arrays(operator, arguments, options or Options())

    def algorithms(self, operator, options=None, **arguments):
        """Names of the device's own algorithms that accept the call."""
        usable = self.plan(operator, options, **arguments).usable_algorithms
        return [name for name in usable if name != naive.NAME]

    def run(self, operator, options=None, **arguments):
        """The result, or a tuple of three."""
        return _unwrap(self._run(self.plan(operator, options, **arguments), arguments))

    def run_each(self, operator, options=None, **arguments):
        """Yields (plan, results) for every algorithm, on the emulator in both thread orders."""
        options = options or Options()
        for name in self.algorithms(operator, options, **arguments):
            plan = self.plan(operator, Options(**{**vars(options), "algorithm": name}), **arguments)
            results = self._run(plan, arguments)
            yield plan, results
            if self.name == "emulated":
                again = self._run(plan, arguments, reverse=True)
                if plan.algorithm.deterministic:
                    _assert_close(plan, again, results, EXACT, "with threads reversed")
                else:
                    yield plan, again

    def check(self, operator, options=None, *, expected=None, tolerance=None, **arguments):
        """Asserts that every algorithm gives `expected`, by default the reference's result."""
        if expected is None:
            expected = reference(operator, **arguments)
        wanted = expected if isinstance(expected, tuple) else (expected,)
        for plan, results in self.run_each(operator, options, **arguments):
            _assert_close(plan, results, wanted, tolerance or plan.problem.tolerance)

    def _run(self, plan, arguments, reverse=False):
        self.device.reversed = reverse
        arrays, _ = plan.operator.split(arguments)
        inputs = [None if array is None else self.device.from_host(array) for array in arrays]
        results = tuple(map(self.device.to_host, self.engine.run(plan, inputs)))
        for tensor, array in zip(inputs, arrays, strict=True):
            if array is not None:
                assert EXACT.mismatch(self.device.to_host(tensor), array) is None, "input changed"
        if self.name == "cpu":
            self.device.check_guards()
        return results


def problem_of(operator, **arguments):
    """Checks a call. Inputs may be arrays or TensorSpecs."""
    inputs, parameters = operators()[operator].split(arguments)
    specs = [None if tensor is None else spec(tensor.shape, tensor.dtype) for tensor in inputs]
    return operators()[operator].problem(specs, parameters)


def reference(operator, **arguments):
    definition = operators()[operator]
    inputs, _ = definition.split(arguments)
    return _unwrap(definition.expected(problem_of(operator, **arguments), inputs))


def _unwrap(results):
    return results[0] if len(results) == 1 else results


def _assert_close(plan, results, expected, tolerance, note=""):
    for name, result, wanted in zip(plan.operator.outputs, results, expected, strict=True):
        mismatch = tolerance.mismatch(result, wanted)
        assert mismatch is None, f"{plan.algorithm_name} {note}: {name}: {mismatch}"

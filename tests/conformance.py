"""Runs a folder of reference cases through a client and a server, with every algorithm.

    python -m tests.conformance FOLDER [cpu|emulated|sass|cuda]

docs/testing.md describes the folder's format.
"""

import argparse
import collections
import functools
import json
import sys
from pathlib import Path

import numpy as np

import opwire
from opwire_kernels.selfcheck import withdraw_wrong_algorithms
from tests.emulator.device import EmulatedGpu
from tests.support.servers import running


def compare(results, expected, rtol, atol):
    for got, wanted in zip(results, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), (got.shape, got.dtype)
        if rtol == atol == 0:
            np.testing.assert_array_equal(got, wanted)
        else:
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, atol)


class Run:
    def __init__(self, client, folder, orders):
        """`orders` yields once for each order in which the device can run its threads."""
        self.counts = collections.Counter()  # (operator, algorithm) -> cases
        self._client = client
        self._orders = orders
        self._load = functools.cache(lambda name: np.load(folder / name))

    def failures(self, case):
        operator, arrays = case["op"], self._load(case["file"])
        arguments = {name: arrays[key] for name, key in case["inputs"].items()} | case["params"]
        expected = [arrays[key] for key in case["outputs"]]
        try:
            graph = self._client.graph()
            (node,) = graph.plan(getattr(graph, operator)(**arguments)).nodes
        except opwire.Error as error:
            yield f"was refused: {error}"
            return
        for algorithm in node.usable_algorithms:
            self.counts[operator, algorithm] += 1
            pinned = getattr(self._client.with_options(algorithm={operator: algorithm}), operator)
            for _ in self._orders():
                try:
                    result = pinned(**arguments)
                    results = result if isinstance(result, tuple) else (result,)
                    compare(results, expected, case["rtol"], case["atol"])
                except (AssertionError, opwire.Error) as error:
                    yield f"with {algorithm}: {error}"


def thread_orders(device):
    yield
    if isinstance(device, EmulatedGpu):
        device.reversed = True
        yield
        device.reversed = False


def run_folder(folder, device, check=withdraw_wrong_algorithms):
    """Prints a report, and returns the number of failures."""
    cases = json.loads((folder / "cases.json").read_text(encoding="utf-8"))
    passed = failed = 0
    with running(device, check=check) as server, opwire.Client(server.address) as client:
        run = Run(client, folder, lambda: thread_orders(server.pipeline.engine.device))
        for case in cases:
            failures = list(run.failures(case))
            for failure in failures:
                print(f"FAILED {case['id']} {failure}")
            passed, failed = passed + (not failures), failed + bool(failures)
        operators = client.info().operators
    for name in sorted({case["op"] for case in cases} & operators.keys()):
        for algorithm in operators[name].algorithms:
            print(f"{name:30} {algorithm:24} {run.counts[name, algorithm]:4} cases")
        for algorithm, why in operators[name].withdrawn.items():
            print(f"FAILED {name} with {algorithm} was withdrawn at start-up: {why}")
            failed += 1
    print(f"{passed} passed, {failed} failed")
    return failed if cases else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    devices = ["cpu", "emulated", "sass", "cuda"]
    parser.add_argument("device", nargs="?", default="cpu", choices=devices)
    flags = parser.parse_args()
    if not (flags.folder / "cases.json").is_file():
        parser.error(f"{flags.folder} has no cases.json")
    sys.exit(bool(run_folder(flags.folder, flags.device)))

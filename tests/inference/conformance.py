"""Runs a folder of reference cases through the unmodified tritonclient.grpc.

    python -m tests.inference.conformance FOLDER

It needs an environment with tritonclient; `make cluster-check` leaves one in build/cluster/.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import opwire
from tests.conformance import compare
from tests.support.servers import running


def infer(client, model, arrays, parameters):
    """The model's results, in the order of its metadata."""
    inputs = [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]
    scalars = {
        name: value if isinstance(value, str | int | float) else json.dumps(value)
        for name, value in parameters.items()
    }
    result = client.infer(model, inputs, parameters=scalars)
    return [result.as_numpy(output.name) for output in client.get_model_metadata(model).outputs]


def failure(client, folder, case):
    with np.load(folder / case["file"]) as arrays:
        inputs = {name: arrays[key] for name, key in case["inputs"].items()}
        expected = [arrays[key] for key in case["outputs"]]
    try:
        results = infer(client, case["op"], inputs, case["params"])
        compare(results, expected, case["rtol"], case["atol"])
    except (AssertionError, InferenceServerException) as error:
        return f"FAILED {case['id']} {error}"
    return None


def run_folder(folder):
    """Prints a report, and returns the number of failures."""
    cases = json.loads((folder / "cases.json").read_text(encoding="utf-8"))
    with (
        running(inference_listen="127.0.0.1:0") as server,
        triton.InferenceServerClient(str(server.addresses["inference_listen"])) as client,
        opwire.Client(server.address) as beside,
    ):
        failures = list(filter(None, (failure(client, folder, case) for case in cases)))
        print(f"tritonclient, in one process with the client of opwire {beside.info().version}")
    print(*failures, f"{len(cases) - len(failures)} passed, {len(failures)} failed", sep="\n")
    return len(failures) if cases else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not (folder / "cases.json").is_file():
        parser.error(f"{folder} has no cases.json")
    sys.exit(bool(run_folder(folder)))

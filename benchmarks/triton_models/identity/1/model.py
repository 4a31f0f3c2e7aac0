"""Triton's side of the echo."""

import os
import sys
from typing import Any

# Triton's interpreter ignores PYTHONPATH, and would load the base installation's NumPy.
sys.path.insert(0, os.environ["PYTHONPATH"])

import triton_python_backend_utils as backend


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        inputs = (backend.get_input_tensor_by_name(request, "x") for request in requests)
        return [backend.InferenceResponse([backend.Tensor("y", x.as_numpy())]) for x in inputs]

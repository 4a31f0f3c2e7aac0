"""A plug-in that hands a model to ONNX Runtime: float32 in and out, with the batch first.

MODEL=classifier.onnx opwire-server --plugins examples/plugins/onnx_model.py
logits = gpu.call("example.model", images)

With the package onnxruntime-gpu the model runs on the first visible GPU. ONNX Runtime has its own
memory and stream, so leave it room with --memory-limit.
"""

import os

import numpy as np
import onnxruntime

import opwire_kernels as kernels

WANTED = ("CUDAExecutionProvider", "CPUExecutionProvider")
providers = [name for name in WANTED if name in onnxruntime.get_available_providers()]
# Loaded on import, so that a bad file stops the server's start. Threads may share a session.
session = onnxruntime.InferenceSession(os.environ["MODEL"], providers=providers)
(model_input,), (model_output,) = session.get_inputs(), session.get_outputs()


def shapes(x):
    sample = tuple(model_input.shape[1:])
    if x.dtype != np.float32 or not x.shape or x.shape[1:] != sample:
        raise kernels.RejectedError(
            f"x is {x.dtype} of shape {x.shape}; it must be a float32 batch of samples {sample}"
        )
    return kernels.TensorSpec((x.shape[0], *model_output.shape[1:]), "float32")


@kernels.operator("example.model", shapes=shapes)
def model(xp, x):
    """Runs the model on a batch."""
    batch = x if xp is np else x.get()  # This waits for the nodes that make x.
    (y,) = session.run(None, {model_input.name: batch})
    return y

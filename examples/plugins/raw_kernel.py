"""A plug-in with a CUDA kernel of its own, beside the NumPy form that serves on a CPU.

opwire-server --plugins examples/plugins/raw_kernel.py
y = gpu.call("example.snake", x, frequency=2.0)
"""

import numpy as np

import opwire_kernels as kernels

SOURCE = """
extern "C" __global__ void snake(const float* x, float* y, long long count, float frequency) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float wave = sinpif(frequency * x[i]);
  y[i] = x[i] + wave * wave / frequency;
}
"""
THREADS = 256


def shapes(x, *, frequency):
    if x.dtype != np.float32:  # CuPy does not check a kernel's arguments.
        raise kernels.RejectedError(f"x is {x.dtype}; it must be float32")
    if not frequency > 0:
        raise kernels.RejectedError(f"frequency is {frequency}; it must be positive")
    return x


@kernels.operator("example.snake", shapes=shapes, deterministic=True)
def snake(xp, x, *, frequency: float = 1.0):
    """A periodic activation: x + sin(pi * frequency * x)^2 / frequency."""
    if xp is np:
        return x + np.sin(np.pi * frequency * x) ** 2 / frequency
    y = xp.empty_like(x)  # Inputs are dense, so the kernel needs no strides.
    if x.size:
        kernel = xp.RawKernel(SOURCE, "snake")  # CuPy compiles each source once.
        blocks = (x.size + THREADS - 1) // THREADS
        kernel((blocks,), (THREADS,), (x, y, np.int64(x.size), np.float32(frequency)))
    return y

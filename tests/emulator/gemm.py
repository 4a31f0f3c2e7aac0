"""Matrix products for the emulated GPU, with the argument rules of cuBLAS."""

import numpy as np

from opwire_kernels.devices.base import bytes_of
from opwire_kernels.tensors import FLOAT32, FLOAT64, FLOATS


def multiply(gpu, product, tf32):
    dtype = product.a.tensor.dtype
    assert dtype in FLOATS
    wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
    assert product.b.tensor.dtype == dtype
    assert product.c.tensor.dtype in (dtype, wide)
    assert not product.c.transposed
    assert min(product.m, product.n, product.k, product.batch) >= 1

    _, a = _operand(gpu, product.a, product.batch, product.m, product.k)
    _, b = _operand(gpu, product.b, product.batch, product.k, product.n)
    stored, c = _operand(gpu, product.c, product.batch, product.m, product.n)
    _require_distinct_elements(c)
    a, b = a.astype(wide), b.astype(wide)
    if tf32 and dtype == FLOAT32:
        a, b = _to_tf32(a), _to_tf32(b)
    with np.errstate(all="ignore"):
        c[...] = a @ b + c.astype(wide) if product.accumulate else a @ b
    gpu.write(product.c.tensor, 0, bytes_of(stored))


def _operand(gpu, matrices, batch, rows, columns):
    """The stretch of memory that the matrices lie in, and a view of them."""
    if matrices.transposed:
        rows, columns = columns, rows
    assert matrices.row_stride >= columns, "cuBLAS refuses rows that overlap"
    extent = (batch - 1) * matrices.batch_stride + (rows - 1) * matrices.row_stride + columns
    stored = gpu.to_host(matrices.tensor.first(extent))
    strides = [
        stride * stored.itemsize for stride in (matrices.batch_stride, matrices.row_stride, 1)
    ]
    view = np.ndarray((batch, rows, columns), stored.dtype, stored, 0, strides)
    return stored, view.swapaxes(1, 2) if matrices.transposed else view


def _require_distinct_elements(c):
    starts = np.add.outer(*(np.arange(c.shape[axis]) * c.strides[axis] for axis in (0, 1)))
    gaps = np.diff(np.sort(starts, axis=None))
    assert (gaps >= c.shape[2] * c.itemsize).all(), "the results of a batch overlap"


def _to_tf32(array):
    """Keeps ten bits of the mantissa."""
    return ((array.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(FLOAT32)

"""A mock of the CUDA runtime, the driver and cuBLAS, underneath the real CuPy.

    with installed() as card:
        gpu = CupyGpu(GPU)

`entry_points.py` sends CuPy's C calls to the classes of `api.py` and `cublas.py`. Those act on a
`Card`, whose streams put work off until the host waits, and whose kernels are the real sm_90
machine code, run by `tests.sass`.
"""

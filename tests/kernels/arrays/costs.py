"""These kernels are CuPy's, so `make kernel-costs` has none to count."""

ROWS = []

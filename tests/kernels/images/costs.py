"""Its kernels are those of resize, which has its own rows."""

ROWS = []

"""A GPU as a device: the interface that launch code sees, and CuPy behind it."""

"""Operators that are written once, as a function of NumPy or CuPy arrays."""

"""The CPU as a device, and what its kernels are written with."""

"""Image files on the CPU."""

from opwire_kernels.ops.images import host

ALGORITHMS = host.ALGORITHMS

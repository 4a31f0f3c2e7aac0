"""Image files on a GPU."""

from opwire_kernels.ops.images import host

MODULES = ()
ALGORITHMS = host.ALGORITHMS

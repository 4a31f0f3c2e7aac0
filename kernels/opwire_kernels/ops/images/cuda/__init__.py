"""Image files on a GPU."""

from opwire_kernels.ops.images import host
from opwire_kernels.ops.images.cuda import framing, waves

MODULES = (framing.MODULE,)
ALGORITHMS = host.ALGORITHMS | {
    "decode_images": (waves.ALGORITHM, *host.ALGORITHMS["decode_images"])
}

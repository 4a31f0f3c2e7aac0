"""Image files: decoding them into a batch, reading their sizes, and encoding a batch."""

from opwire_kernels.ops.images import probes, reference, spec
from opwire_kernels.pooled import PooledOperator

OPERATORS = (
    PooledOperator(
        "decode_images",
        ("data", "lengths", "boxes"),
        spec.check_decode,
        reference.decode_images,
        probes.decode,
        optional_inputs=("boxes",),
    ),
    PooledOperator(
        "image_sizes", ("data", "lengths"), spec.check_sizes, reference.image_sizes, probes.sizes
    ),
    PooledOperator(
        "encode_images",
        ("x",),
        spec.check_encode,
        reference.encode_images,
        probes.encode,
        outputs=("data", "lengths"),
    ),
)

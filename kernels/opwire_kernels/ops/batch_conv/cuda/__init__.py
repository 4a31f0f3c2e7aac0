"""The CUDA algorithms of batch convolution, best first."""

from opwire_kernels.ops.batch_conv.cuda import direct, tiled

MODULES = (tiled.MODULE, direct.MODULE)
ALGORITHMS = {"batch_conv_bias": (*tiled.ALGORITHMS, direct.ALGORITHM)}

"""The CUDA algorithms of batch convolution, best first."""

from opwire_kernels.batch_conv import cuda_direct, cuda_tiled

MODULES = (cuda_tiled.MODULE, cuda_direct.MODULE)
ALGORITHMS = {"batch_conv_bias": (*cuda_tiled.ALGORITHMS, cuda_direct.ALGORITHM)}

// The tiled kernels as an sm_75 gets them, for the emulator.
#define __CUDA_ARCH__ 750
#include "ops/batch_conv/cuda/tiled.cu"

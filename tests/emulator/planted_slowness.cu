// Kernels that are right, but that the checks of machine code must object to.
#include "devices/cuda/common.cuh"

constexpr int VALUES = 64;

// Two full blocks on a multiprocessor leave each thread 32 registers.
__global__ void __launch_bounds__(1024, 2) spill(volatile float* data) {
  float values[VALUES];
#pragma unroll
  for (int i = 0; i < VALUES; ++i) values[i] = data[i];
#pragma unroll
  for (int i = 0; i < VALUES; ++i) data[i] = values[VALUES - 1 - i];
}

__global__ void index_local_array(float* data, const int* order) {
  float values[VALUES];
  for (int i = 0; i < VALUES; ++i) values[order[i]] = data[i];
  data[0] = values[order[VALUES]];
}

__global__ void copy_by_vector(float* target, const float* source) {
  store(target + 4 * thread_index(), load<4>(source + 4 * thread_index()));
}

__global__ void copy_by_element(float* target, const float* source) {
  for (int i = 0; i < 4; ++i) target[4 * thread_index() + i] = source[4 * thread_index() + i];
}

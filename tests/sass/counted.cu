// Kernels whose costs can be worked out by hand, for test_costs.py.
#include "devices/cuda/common.cuh"

__global__ void copy_words(const u32* source, u32* target, i64 stride, i64 shift) {
  target[thread_index()] = source[thread_index() * stride + shift];
}

__global__ void add_to_first(float* data) {
  atomicAdd(data, float(threadIdx.x));
}

template <class T>
__device__ void read_shared(T* target, i64 stride) {
  target[threadIdx.x] = dynamic_shared<T>()[threadIdx.x * stride];
}

__global__ void read_shared_words(u32* target, i64 stride) {
  read_shared(target, stride);
}

__global__ void read_shared_vectors(uint4* target, i64 stride) {
  read_shared(target, stride);
}

// Each thread takes its own number of turns, with one FMUL in each, and ends with one FADD.
__global__ void square_repeatedly(float* data, const i32* turns) {
  float value = data[threadIdx.x];
#pragma unroll 1
  for (int turn = turns[threadIdx.x]; turn > 0; --turn) value = __fmul_rn(value, value);
  data[threadIdx.x] = __fadd_rn(value, 1);
}

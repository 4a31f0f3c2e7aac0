// Each kernel is right for some arguments and has a bug for others.
#include "devices/cuda/common.cuh"

constexpr int TILE = 64;

__global__ void write_at(float* data, i64 index) {
  data[index] = 1;
}

__global__ void read_at(float* data, i64 index) {
  data[0] = data[index];
}

__global__ void write_shared_at(float* data, i64 index) {
  __shared__ float tile[TILE];
  float* volatile row = tile;  // As a helper sees it, with no length for UBSan to check.
  row[index] = 1;
  data[0] = row[index];
}

__global__ void write_dynamic_shared_at(float* data, i64 index) {
  dynamic_shared<float>()[index] = data[0];
}

__global__ void write_local_at(float* data, i64 index) {
  float sums[4] = {};
  sums[index] = 1;
  data[0] = sums[0];
}

__global__ void load_vector_at(float* data, i64 index) {
  store(data, load<4>(data + index));
}

__global__ void store_vector_at(float* data, i64 index) {
  store(data + index, load<4>(data));
}

__global__ void multiply_in_32_bits(float* data, i64 rows) {
  const int row_length = 1 << 16;
  data[0] = float(int(rows) * row_length);
}

__global__ void cast_quotient(float* data, i64 number) {
  data[0] = float(int(float(number) / float(number)));
}

__global__ void shuffle_in_first_lanes(float* data, i64 lanes) {
  if (threadIdx.x < lanes) data[threadIdx.x] = __shfl_xor_sync(FULL_WARP, data[threadIdx.x], 1);
}

__global__ void wait_in_first_threads(float* data, i64 threads) {
  if (threadIdx.x >= threads) return;
  __syncthreads();
  data[threadIdx.x] = 1;
}

__global__ void wait_in_two_branches(float* data, i64 threads) {
  if (threadIdx.x < threads) {
    __syncthreads();
  } else {
    data[threadIdx.x] = 1;
    __syncthreads();
  }
}

// Rotates the data by `distance`, twice. One barrier guards reads against earlier writes, and the
// other guards writes against earlier reads.
__global__ void rotate_twice(float* data, i64 distance, bool wait_to_read, bool wait_to_write) {
  __shared__ float tile[TILE];
  float value = data[threadIdx.x];
  for (int turn = 0; turn < 2; ++turn) {
    tile[threadIdx.x] = value;
    if (wait_to_read) __syncthreads();
    value = tile[(threadIdx.x + distance) % TILE];
    if (wait_to_write) __syncthreads();
  }
  data[threadIdx.x] = value;
}

__global__ void fill_shared_in_first_blocks(float* data, i64 blocks) {
  __shared__ float value;
  if (blockIdx.x < blocks) value = 1;
  data[blockIdx.x] = value;
}

__global__ void fill_dynamic_shared_in_first_blocks(float* data, i64 blocks) {
  if (blockIdx.x < blocks) *dynamic_shared<float>() = 1;
  data[blockIdx.x] = *dynamic_shared<float>();
}

__global__ void accumulate(float* data) {
  data[threadIdx.x] += 1;
}

// Bugs that only the interpreter is asked to find. tests/emulator/planted_bugs.cu has the others.
#include "devices/cuda/common.cuh"

// Ends only if it meets `last` exactly.
__global__ void count_in_twos(float* data, i64 last) {
  volatile float* counter = data;
  while (*counter != last) *counter = *counter + 2;
}

__global__ void sleep_for(float* data, i64 nanoseconds) {
  if (data[1] < nanoseconds) __nanosleep(nanoseconds);
}

__global__ void trap_if(float* data, i64 wanted) {
  if (wanted) __trap();
}

__global__ void share_one_cell(float* data, i64 writers) {
  __shared__ float cell;
  if (threadIdx.x < writers) cell = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = cell;
}

// The compiler may take `ldmatrix` at its word that the whole warp is here.
__global__ void load_matrix_in_first_lanes(float* data, i64 lanes) {
  __shared__ uint4 rows[8];
  if (threadIdx.x >= lanes) return;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
               : "=r"(reinterpret_cast<u32*>(data)[threadIdx.x])
               : "r"(u32(__cvta_generic_to_shared(rows + threadIdx.x % 8))));
}

__global__ void __launch_bounds__(32) one_warp_at_most(float* data) {
  data[threadIdx.x] = 1;
}

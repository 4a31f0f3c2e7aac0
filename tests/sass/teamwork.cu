// Kernels whose threads work together, for test_teamwork.py. Blocks have 64 threads.
#include "devices/cuda/common.cuh"

constexpr int THREADS = 64;

// Results are rows of THREADS values.
struct Rows {
  u32* next;
  __device__ void add(u32 value) {
    next[threadIdx.x] = value;
    next += THREADS;
  }
};

__device__ u32 shared_address(const void* pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}

__global__ void across_warps(const u32* data, Rows rows) {
  const u32 value = data[threadIdx.x];
  rows.add(__reduce_add_sync(FULL_WARP, value));
  rows.add(__reduce_max_sync(FULL_WARP, i32(value)));
  rows.add(__reduce_min_sync(FULL_WARP, value));
  rows.add(__reduce_xor_sync(FULL_WARP, value));
  rows.add(__reduce_and_sync(FULL_WARP, value | 0xff));
  rows.add(__ballot_sync(FULL_WARP, value & 1));
  rows.add(__all_sync(FULL_WARP, threadIdx.x < 40));
  rows.add(__any_sync(FULL_WARP, threadIdx.x > 40));
  rows.add(__match_any_sync(FULL_WARP, value % 3));
  rows.add(__shfl_sync(FULL_WARP, value, 3, 8));
  rows.add(__shfl_up_sync(FULL_WARP, value, 2, 16));
  rows.add(__shfl_down_sync(FULL_WARP, value, 5));
  rows.add(__shfl_xor_sync(FULL_WARP, value, 9));
}

__global__ void vote_in_blocks(const u32* data, uint3* results) {
  const bool vote = data[thread_index()];
  const u32 count = __syncthreads_count(vote), all = __syncthreads_and(vote) != 0;
  results[thread_index()] = {count, all, __syncthreads_or(vote) != 0};
}

// Each thread takes a ticket from one of three counters, in global and in shared memory.
__global__ void take_tickets(u32* counters, float* sum, Rows rows) {
  __shared__ u32 shared_counters[3], arrivals;
  __shared__ float shared_sum;
  if (threadIdx.x < 3) shared_counters[threadIdx.x] = 0;
  if (threadIdx.x == 0) shared_sum = arrivals = 0;
  __syncthreads();
  rows.add(atomicAdd(counters + threadIdx.x % 3, 1));
  rows.add(atomicAdd(shared_counters + threadIdx.x % 3, 1));
  rows.add(atomicCAS(counters + 3, 0, threadIdx.x + 1));
  rows.add(atomicExch(counters + 4, threadIdx.x + 1));
  atomicAdd(&shared_sum, float(threadIdx.x));
  atomicAdd(&arrivals, 1);
  __syncthreads();
  atomicAdd(reinterpret_cast<float2*>(sum), make_float2(shared_sum, arrivals));
}

__constant__ u32 PRIMES[4] = {2, 3, 5, 7};

struct Table {
  u32 values[THREADS];
};

__global__ void look_up(const u32* data, const u32* other, const __grid_constant__ Table table,
                        Rows rows) {
  const u32 value = data[threadIdx.x];
  rows.add(PRIMES[value % 4]);
  rows.add(table.values[value % THREADS]);
  rows.add((value & 1 ? data : other)[threadIdx.x]);
  switch (other[threadIdx.x]) {  // The compiler makes a table of jumps.
    case 0:
      return rows.add(other[1]);
    case 1:
      return rows.add(value * value);
    case 2:
      return rows.add(other[2] + 5);
    case 3:
      return rows.add(value / other[3]);
    case 4:
      return rows.add(value % other[4]);
    case 5:
      return rows.add(other[value % 8]);
    default:
      return rows.add(__popc(value));
  }
}

// a[16, 32] times the transpose of b[8, 32], in three ways, with operands from `ldmatrix`.
__global__ void multiply_matrices(const uint4* a_then_b, Rows rows) {
  __shared__ uint4 tile[48];
  if (threadIdx.x < 48) tile[threadIdx.x] = a_then_b[threadIdx.x];
  __syncthreads();
  const int lane = threadIdx.x % WARP;
  u32 a[4], b[2], whole[4] = {}, first_half[4] = {1, 1, 1, 1}, corner[2] = {0x7fffffff, 0x7fffffff};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(shared_address(tile + lane % 16 * 2 + lane / 16)));
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(b[0]), "=r"(b[1])
               : "r"(shared_address(tile + 32 + lane % 8 * 2 + lane / 8)));
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(whole[0]), "+r"(whole[1]), "+r"(whole[2]), "+r"(whole[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.u8.s32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(first_half[0]), "+r"(first_half[1]), "+r"(first_half[2]), "+r"(first_half[3])
      : "r"(a[0]), "r"(a[1]), "r"(b[0]));
  asm("mma.sync.aligned.m8n8k16.row.col.satfinite.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+r"(corner[0]), "+r"(corner[1])
      : "r"(a[0]), "r"(b[0]));
  for (u32 sum : whole) rows.add(sum);
  for (u32 sum : first_half) rows.add(sum);
  for (u32 sum : corner) rows.add(sum);
}

// Each warp's words are an 8 by 8 matrix of 16-bit elements. It is transposed in three ways.
__global__ void transpose_matrices(const u32* data, Rows rows) {
  __shared__ alignas(16) u32 tile[THREADS];
  const u32 row = shared_address(tile + threadIdx.x / WARP * WARP + threadIdx.x % 8 * 4);
  u32 word = data[threadIdx.x], result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(word));
  rows.add(result);
  asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};" ::"r"(row), "r"(word)
               : "memory");
  __syncwarp();
  rows.add(tile[threadIdx.x]);
  tile[threadIdx.x] = word;
  __syncwarp();
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];"
               : "=r"(result)
               : "r"(row)
               : "memory");
  rows.add(result);
}

// Stores four matrices from one warp, one after another.
__global__ void store_matrices(const u32* data, u32* results) {
  __shared__ alignas(16) u32 tile[4 * WARP];
  const u32* own = data + threadIdx.x;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(tile + 4 * threadIdx.x)), "r"(own[0]), "r"(own[WARP]),
                 "r"(own[2 * WARP]), "r"(own[3 * WARP])
               : "memory");
  __syncwarp();
  store(results + 4 * threadIdx.x, load<4>(tile + 4 * threadIdx.x));
}

// Copies two groups with cp.async: a word for each thread, then the first `threadIdx.x % 17` bytes
// of 16. Reads both, after waiting for the first group alone or for both.
__global__ void copy_asynchronously(const uint4* data, u32* words, uint4* vectors, bool both) {
  __shared__ u32 word_tile[THREADS];
  __shared__ uint4 vector_tile[THREADS];
  const u32 thread = threadIdx.x;
  asm volatile(
      "cp.async.ca.shared.global [%0], [%2], 4; cp.async.commit_group;"
      "cp.async.cg.shared.global [%1], [%2], 16, %3; cp.async.commit_group;"
      "cp.async.wait_group 1;" ::"r"(shared_address(word_tile + thread)),
      "r"(shared_address(vector_tile + thread)), "l"(data + thread), "r"(thread % 17)
      : "memory");
  if (both) asm volatile("cp.async.wait_all;" ::: "memory");
  words[thread] = word_tile[thread];
  vectors[thread] = vector_tile[thread];
}

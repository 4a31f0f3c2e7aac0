// One-hot indexing. x is [outer, length, inner]; index and the picked elements are [outer, inner].
// T is an unsigned type as wide as an element, since elements are only copied.
#include "devices/cuda/common.cuh"

constexpr int REPORT_WORDS = 3;
constexpr int VALUE_BITS = 24;

// Leaves the first bad index in `first_bad`, whose words start as all ones. The host reads it after
// the index tensor may be gone, so it needs the value too. Each word holds the position in its high
// bits and 24 bits of the value below, so atomicMin keeps the same index in all three words.
__device__ __forceinline__ void report(i64 position, i64 index, u64* first_bad) {
  u64 value = u64(index);
#pragma unroll 1
  for (int word = 0; word < REPORT_WORDS; ++word, value >>= VALUE_BITS) {
    const u64 entry = u64(position) << VALUE_BITS | value % (1 << VALUE_BITS);
    // Words only decrease, so a stale read is safe. Reading first spares most threads the atomic.
    if (entry < first_bad[word]) atomicMin(first_bad + word, entry);
  }
}

// Counted over all launches of the call. Block numbers fit 32 bits, which saves instructions.
__device__ __forceinline__ i64 thread_number(i64 first_block) {
  return i64(u32(first_block) + blockIdx.x) * BLOCK + threadIdx.x;
}

// A bad index touches no memory. A negative one becomes huge when it is read as unsigned.
__device__ __forceinline__ bool is_valid(i64 row, i64 length) {
  return u64(row) < u64(length);
}

// A thread picks N neighbours, so N loads are in flight at once. N divides `inner`.
template <class T, class Index, int N>
__global__ void __launch_bounds__(BLOCK)
    gather(i64 first_block, const T* __restrict__ x, const Index* __restrict__ index,
           T* __restrict__ y, u64* first_bad, i64 count, i64 length, Divisor inner) {
  const i64 position = thread_number(first_block) * N;
  if (position >= count) return;
  i64 outer = position;
  const i64 column = inner.peel(outer);
  const T* rows = x + outer * length * inner.value + column;
  const Vector<Index, N> row = load<N>(index + position);
  Vector<T, N> picked;
  bool all_valid = true;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const bool valid = is_valid(row[i], length);
    all_valid &= valid;
    picked[i] = valid ? rows[row[i] * inner.value + i] : T(0);
  }
  store(y + position, picked);
  if (all_valid) return;
  i64 bad = position;
  while (is_valid(index[bad], length)) ++bad;
  report(bad, index[bad], first_bad);
}

template <class T, class Index>
__global__ void __launch_bounds__(BLOCK)
    scatter(i64 first_block, const T* __restrict__ values, const Index* __restrict__ index,
            T* __restrict__ y, u64* first_bad, i64 count, i64 length, Divisor inner) {
  const i64 position = thread_number(first_block);
  if (position >= count) return;
  i64 outer = position;
  const i64 column = inner.peel(outer);
  const Index row = index[position];
  if (is_valid(row, length)) {
    y[(outer * length + row) * inner.value + column] = values[position];
  } else {
    report(position, row, first_bad);
  }
}

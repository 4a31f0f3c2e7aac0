// One-hot indexing. x is [outer, length, inner]; index and the picked elements are [outer, inner].
// T is an unsigned type as wide as an element, since elements are only copied.
#include "devices/common.cuh"

// A bad index touches no memory. The lowest position of one ends up in `first_bad`.
template <class Index>
__device__ __forceinline__ bool accept(Index row, i64 length, i64 position, u64* first_bad) {
  const bool valid = row >= 0 && row < length;
  if (!valid) atomicMin(first_bad, u64(position));
  return valid;
}

// A thread picks N neighbours, so N loads are in flight at once. N divides `inner`.
template <class T, class Index, int N>
__global__ void __launch_bounds__(BLOCK)
    gather(const T* __restrict__ x, const Index* __restrict__ index, T* __restrict__ y,
           u64* first_bad, i64 count, i64 length, Divisor inner) {
  const i64 position = thread_index() * N;
  if (position >= count) return;
  i64 outer = position;
  const i64 column = inner.peel(outer);
  const T* rows = x + outer * length * inner.value + column;
  const Vector<Index, N> row = load<N>(index + position);
  Vector<T, N> picked;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const bool valid = accept(row[i], length, position + i, first_bad);
    picked[i] = valid ? rows[row[i] * inner.value + i] : T(0);
  }
  store(y + position, picked);
}

template <class T, class Index>
__global__ void __launch_bounds__(BLOCK)
    scatter(const T* __restrict__ values, const Index* __restrict__ index, T* __restrict__ y,
            u64* first_bad, i64 count, i64 length, Divisor inner) {
  const i64 position = thread_index();
  if (position >= count) return;
  i64 outer = position;
  const i64 column = inner.peel(outer);
  const Index row = index[position];
  if (accept(row, length, position, first_bad)) {
    y[(outer * length + row) * inner.value + column] = values[position];
  }
}

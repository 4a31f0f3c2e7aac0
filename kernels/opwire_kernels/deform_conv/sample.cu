// Samples images into columns.
#include "deform_conv/taps.cuh"

template <class Column, int N, class T>
__device__ __forceinline__ Vector<Column, N> blend(const Tap& tap, const Geometry& shape,
                                                   const T* channels) {
  float sums[N] = {};
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const Vector<T, N> values = tap.read<N>(shape, channels, corner);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += tap.factor(corner) * widen(values[i]);
  }
  Vector<Column, N> sampled;
#pragma unroll
  for (int i = 0; i < N; ++i) sampled[i] = narrow<Column>(sums[i]);
  return sampled;
}

// A thread moves N channels at a time. N divides the depth of a deformable group.
template <class T, class Column, int N>
__global__ void __launch_bounds__(BLOCK)
    sample_columns(const T* __restrict__ images, const T* __restrict__ offset,
                   const T* __restrict__ mask, Column* __restrict__ columns, Geometry shape,
                   Chunk chunk, Teams teams) {
  for_each_tap(offset, mask, shape, chunk, teams, [&](Tap tap) {
    if (!tap.state) return;
#pragma unroll 1
    for (i64 channel = teams.member() * N; channel < shape.depth; channel += teams.size() * N) {
      store(columns + tap.column + channel, blend<Column, N>(tap, shape, images + channel));
    }
  });
}

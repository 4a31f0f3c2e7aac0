// Samples images into columns.
#include "deform_conv/taps.cuh"

// A thread moves N channels at a time. N divides the depth of a deformable group.
template <class T, class Column, int N>
__global__ void __launch_bounds__(BLOCK)
    sample_columns(const T* __restrict__ images, const T* __restrict__ offset,
                   const T* __restrict__ mask, Column* __restrict__ columns, Geometry shape,
                   Chunk chunk, int team_bits) {
  const Tap tap = find_tap(offset, mask, shape, chunk, team_bits);
  if (!tap.exists) return;
#pragma unroll 1
  for (i64 channel = tap.member * N; channel < shape.depth; channel += N << team_bits) {
    float sums[N] = {};
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const Vector<T, N> values = tap.read<N>(images, corner, channel);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += tap.factor(corner) * widen(values[i]);
    }
    Vector<Column, N> sampled;
#pragma unroll
    for (int i = 0; i < N; ++i) sampled[i] = narrow<Column>(sums[i]);
    store(columns + tap.column + channel, sampled);
  }
}

// Samples images into columns.
#include "ops/deform_conv/cuda/taps.cuh"

// Without this bound, the compiler saves registers by loading the corners one by one: too slow.
#if __CUDA_ARCH__ >= 800
constexpr int RESIDENT_BLOCKS = 6;
#else
constexpr int RESIDENT_BLOCKS = 4;  // A multiprocessor of sm_75 holds no more.
#endif

template <class Column, class T, int N>
__device__ __forceinline__ Vector<Column, N> blend(const Corners<T, N>& corners,
                                                   const float (&factors)[4]) {
  float sums[N] = {};
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += factors[corner] * widen(corners[corner][i]);
  }
  Vector<Column, N> sampled;
#pragma unroll
  for (int i = 0; i < N; ++i) sampled[i] = narrow<Column>(sums[i]);
  return sampled;
}

// A thread moves N channels at a time. N divides the depth of a deformable group. If N is 1, a
// launch takes only the first `channels` of the group.
template <class T, class Column, int N, class Index>
__global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    sample_columns(i64 first_block, const T* __restrict__ images, const T* __restrict__ offset,
                   const T* __restrict__ mask, Column* __restrict__ columns, int channels,
                   Geometry<Index> shape, Chunk<Index> chunk, Teams teams) {
  const Located<Index> own = locate(first_block, offset, mask, shape, chunk, teams);
  const Index depth = N == 1 ? channels : shape.depth;
  for_each_tap(own.tap, teams, [&](Tap<Index> tap, int) {
    if (!tap.state) return;
#pragma unroll 1
    for (Index channel = teams.member() * N; channel < depth; channel += teams.size() * N) {
      const Corners<T, N> corners = tap.template read<N>(shape, images, channel);
      store(columns + (tap.column + channel), blend<Column>(corners, tap.factors));
    }
  });
}

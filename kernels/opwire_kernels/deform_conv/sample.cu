// Samples images into columns.
#include "deform_conv/taps.cuh"

// Left to itself, the compiler saves registers by loading the corners one after another.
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

// A thread moves N channels at a time. N divides the depth of a deformable group.
template <class T, class Column, int N, class Index>
__global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    sample_columns(const T* __restrict__ images, const T* __restrict__ offset,
                   const T* __restrict__ mask, Column* __restrict__ columns, Geometry<Index> shape,
                   Chunk<Index> chunk, Teams teams) {
  for_each_tap(locate(offset, mask, shape, chunk, teams).tap, teams, [&](Tap<Index> tap, int) {
    if (!tap.state) return;
#pragma unroll 1
    for (Index channel = teams.member() * N; channel < shape.depth; channel += teams.size() * N) {
      const Corners<T, N> corners = tap.template read<N>(shape, images, channel);
      store(columns + (tap.column + channel), blend<Column>(corners, tap.factors));
    }
  });
}

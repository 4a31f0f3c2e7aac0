// Moves tensors between their own layouts and those of columns.py, converting as they go.
#include "devices/common.cuh"

constexpr int TILE = 2048;      // Elements that a block of `transpose` moves.
constexpr int CHANNEL_RUN = 8;  // Channels that a thread of `pack` or `unpack` moves.

template <class T>
__device__ __forceinline__ float to_float(T value) {
  // Which NaN an atomic sum ends on depends on the order of its terms.
  if constexpr (same_type<T, double>) {
    if (value != value) return __uint_as_float(0x7fc00000u);
  }
  return float(widen(value));
}

// [count, rows, columns] to [count, columns, rows]. A tile has 2**row_bits rows, so that it can
// be as thin as the matrices are.
template <class From, class To>
__global__ void __launch_bounds__(BLOCK)
    transpose(const From* __restrict__ source, To* __restrict__ target, i64 rows, i64 columns,
              Divisor tiles_down, Divisor tiles_across, int row_bits, int column_bits) {
  __shared__ float tile[TILE + TILE / WARP];
  // A gap after every 32 elements keeps both directions off each other's banks.
  const auto cell = [&](int row, int column) -> float& {
    const int index = (row << column_bits) + column;
    return tile[index + index / WARP];
  };
  i64 matrix = blockIdx.x;
  const i64 left = tiles_across.peel(matrix) << column_bits;
  const i64 top = tiles_down.peel(matrix) << row_bits;
  const int height = int(min(rows - top, i64(TILE))), width = int(min(columns - left, i64(TILE)));
  source += (matrix * rows + top) * columns + left;
  target += (matrix * columns + left) * rows + top;
#pragma unroll
  for (int step = 0; step < TILE; step += BLOCK) {
    const int index = step + threadIdx.x;
    const int row = index >> column_bits, column = index & ((1 << column_bits) - 1);
    if (row < height && column < width)
      cell(row, column) = to_float(source[row * columns + column]);
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < TILE; step += BLOCK) {
    const int index = step + threadIdx.x;
    const int column = index >> row_bits, row = index & ((1 << row_bits) - 1);
    if (row < height && column < width) target[column * rows + row] = narrow<To>(cell(row, column));
  }
}

// Positions first..first+length-1 of [N, channels, pixels], and the matrix [channels, pitch].
struct Positions {
  i64 first;
  Divisor length;
  i64 pitch;
  i64 channels;
  Divisor pixels;

  // Calls `move(index in the tensor, index in the matrix, channel)` for this thread's elements.
  template <class Move>
  __device__ __forceinline__ void for_each(Move move) const {
    i64 run = thread_index();
    const i64 position = length.peel(run);
    i64 sample = first + position;
    const i64 pixel = pixels.peel(sample);
#pragma unroll
    for (int i = 0; i < CHANNEL_RUN; ++i) {
      const i64 channel = run * CHANNEL_RUN + i;
      if (channel >= channels) return;
      move((sample * channels + channel) * pixels.value + pixel, channel * pitch + position,
           channel);
    }
  }
};

template <class T, class Column>
__global__ void __launch_bounds__(BLOCK)
    pack(const T* __restrict__ grad, Column* __restrict__ matrix, Positions positions) {
  positions.for_each(
      [&](i64 whole, i64 packed, i64) { matrix[packed] = narrow<Column>(widen(grad[whole])); });
}

// `bias` may be null.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    unpack(const float* __restrict__ matrix, const T* __restrict__ bias, T* __restrict__ y,
           Positions positions) {
  positions.for_each([&](i64 whole, i64 packed, i64 channel) {
    y[whole] = narrow<T>(matrix[packed] + (bias ? widen(bias[channel]) : 0.f));
  });
}

// Changes layouts, as the batch of matrix transposes that transposition.py describes.
#include "ops/convert/cuda/tiles.cuh"

struct Axis {
  Divisor length;
  i64 source_stride, target_stride;
};

struct Transposition {
  Axis batch[BATCH_AXES];
  Axis rows, columns;
};

// A block moves one tile of one-word cells through shared memory, N cells at a time.
template <int BYTES, int N, bool TO_PLANES>
__global__ void __launch_bounds__(BLOCK, 4)
    transpose_tiles(i64 first_block, const void* __restrict__ x, void* __restrict__ y,
                    const __grid_constant__ Tiling tiling) {
  const Tile tile(i32(first_block) + blockIdx.x, tiling);
  const Lines<BYTES, N> lines{tiling};
  const Planes<BYTES, N> planes{tiling};
  if constexpr (TO_PLANES) {
    read_tile(x, lines, tile);
    __syncthreads();
    write_tile(y, planes, tile);
  } else {
    read_tile(x, planes, tile);
    __syncthreads();
    write_tile(y, lines, tile);
  }
}

// A thread moves one word, for cells of several words or tiny matrices: both are read densely.
template <int BYTES>
__global__ void __launch_bounds__(BLOCK)
    move_cells(i64 first_block, const void* __restrict__ x, void* __restrict__ y,
               Transposition matrices, Divisor depth, i64 words) {
  i64 number = first_block * BLOCK + thread_index();
  if (number >= words) return;
  const i64 word = depth.peel(number);
  const i64 row = matrices.rows.length.peel(number);
  const i64 column = matrices.columns.length.peel(number);
  i64 source = row * matrices.rows.source_stride + column;
  i64 target = column * matrices.columns.target_stride + row;
#pragma unroll
  for (const Axis& axis : matrices.batch) {
    const i64 index = axis.length.peel(number);
    source += index * axis.source_stride;
    target += index * axis.target_stride;
  }
  static_cast<Word<BYTES>*>(y)[target * depth.value + word] =
      static_cast<const Word<BYTES>*>(x)[source * depth.value + word];
}

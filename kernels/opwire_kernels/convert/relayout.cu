// Changes layouts, as the batch of matrix transposes that transposition.py describes.
#include "devices/common.cuh"

constexpr int BATCH_AXES = 3;

struct Axis {
  Divisor length;
  i64 source_stride, target_stride;
};

struct Transposition {
  Axis batch[BATCH_AXES];
  Axis rows, columns;
};

template <int BYTES>
using Word = typename MachineWord<BYTES>::type;

// A tile in shared memory, row after row. A gap after every 32 banks, and another after every 1024,
// spreads a column over the banks whatever the width.
template <int BYTES>
struct Tile {
  static constexpr int BANK_BYTES = BYTES < 4 ? 4 : BYTES;
  static constexpr int CELLS_PER_BANK = BANK_BYTES / BYTES;

  __device__ __forceinline__ Word<BYTES>* at(u32 cell) const {
    const u32 bank = cell / CELLS_PER_BANK;
    return dynamic_shared<Word<BYTES>>() + cell + (bank / 32 + bank / 1024) * CELLS_PER_BANK;
  }

  template <int N>
  __device__ __forceinline__ void put(u32 cell, const Word<BYTES>* source) const {
    constexpr int STEP = N < CELLS_PER_BANK ? N : CELLS_PER_BANK;
    using Piece = Word<STEP * BYTES>;
    const Vector<Piece, N / STEP> pieces = load<N / STEP>(reinterpret_cast<const Piece*>(source));
#pragma unroll
    for (int i = 0; i < N / STEP; ++i) reinterpret_cast<Piece*>(at(cell))[i] = pieces[i];
  }
};

// A block moves one tile of one-word cells, N at a time. Where a matrix is thin and dense, a vector
// may run on from one row into the next.
template <int BYTES, int N>
__global__ void __launch_bounds__(BLOCK)
    transpose_tiles(const void* __restrict__ x, void* __restrict__ y, Transposition matrices,
                    i64 tile_rows, i64 tile_columns, Divisor tiles_down, Divisor tiles_across) {
  const i64 x_stride = matrices.rows.source_stride, y_stride = matrices.columns.target_stride;
  i64 number = blockIdx.x;
  const i64 top = tiles_down.peel(number) * tile_rows;
  const i64 left = tiles_across.peel(number) * tile_columns;
  const u32 height = u32(min(tile_rows, matrices.rows.length.value - top));
  const u32 width = u32(min(tile_columns, matrices.columns.length.value - left));
  const Word<BYTES>* source = static_cast<const Word<BYTES>*>(x) + top * x_stride + left;
  Word<BYTES>* target = static_cast<Word<BYTES>*>(y) + left * y_stride + top;
#pragma unroll
  for (const Axis& axis : matrices.batch) {
    const i64 index = axis.length.peel(number);
    source += index * axis.source_stride;
    target += index * axis.target_stride;
  }

  const Tile<BYTES> tile;
#pragma unroll 4
  for (u32 cell = threadIdx.x * N; cell < height * width; cell += blockDim.x * N) {
    tile.template put<N>(cell, source + cell / width * x_stride + cell % width);
  }
  __syncthreads();
#pragma unroll 1
  for (u32 cell = threadIdx.x * N; cell < height * width; cell += blockDim.x * N) {
    const u32 column = cell / height, row = cell % height;
    Vector<Word<BYTES>, N> gathered;
    u32 next = row * width + column;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      gathered[i] = *tile.at(next);
      next += width;
      if (next >= height * width) next -= height * width - 1;  // To the top of the next column.
    }
    store(target + column * y_stride + row, gathered);
  }
}

// A thread moves one word, for cells of several words or tiny matrices: both are read densely.
template <int BYTES>
__global__ void __launch_bounds__(BLOCK)
    move_cells(const void* __restrict__ x, void* __restrict__ y, Transposition matrices,
               Divisor depth, i64 words) {
  i64 number = thread_index();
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

// Padding. T is an unsigned type as wide as an element, since elements are only copied.
// Negative widths crop.
#include "padding/rows.cuh"

constexpr int OUTSIDE = -1;

// The index that a padded position reads, or OUTSIDE in a constant border.
template <class Index>
__device__ __forceinline__ Index source_index(Index position, const Axis<Index>& axis, Mode mode) {
  const Index index = position - axis.front;
  if (index >= 0 && index < axis.length) return index;
  if (mode == Mode::CONSTANT) return OUTSIDE;
  const Index edge = index < 0 ? 0 : axis.length - 1;
  return mode == Mode::REFLECT ? 2 * edge - index : edge;
}

// The first element of the row of x that a row of y repeats, or OUTSIDE.
template <class Index>
__device__ __forceinline__ Index source_row(Index row, const Rows<Index>& rows) {
  Index start = 0;
  Index stride = rows.along.length * rows.pixel.value;
#pragma unroll 1
  for (int axis = 0; axis < rows.outer_count; ++axis) {
    const Index index =
        source_index(rows.outer_lengths[axis].peel(row), rows.outer[axis], rows.mode);
    if (index < 0) return OUTSIDE;
    start += index * stride;
    stride *= rows.outer[axis].length;
  }
  return start + row * stride;
}

// Writes the vector at `start` if it is one run of x, or all fill. Returns whether it was.
template <class T, class Index>
__device__ __forceinline__ bool write_plain(const T* x, T* y, Index start, const Rows<Index>& rows,
                                            T fill) {
  constexpr int N = PER_VECTOR<T>;
  Index row = start;
  const Index column = rows.width.peel(row);
  if (column + N > rows.width.value) return false;
  const Index x_row = source_row(row, rows);
  const Index x_column = column - rows.along.front * rows.pixel.value;
  const Index x_width = rows.along.length * rows.pixel.value;
  if (x_row >= 0 && x_column >= 0 && x_column + N <= x_width) {
    if (!can_load_run<T>(x_row + x_column, rows.source_size)) return false;
    store(reinterpret_cast<u32*>(y + start), load_run(x, x_row + x_column));
    return true;
  }
  const bool in_border = x_row < 0 || x_column + N <= 0 || x_column >= x_width;
  if (rows.mode != Mode::CONSTANT || !in_border) return false;
  Vector<T, N> filled;
#pragma unroll
  for (int i = 0; i < N; ++i) filled[i] = fill;
  store(y + start, filled);
  return true;
}

// Steps through y, giving the element that belongs at each position.
template <class Index>
struct Cursor {
  Index row, x_row, position, channel;

  __device__ __forceinline__ Cursor(Index start, const Rows<Index>& rows) : row(start) {
    position = rows.width.peel(row);
    channel = rows.pixel.peel(position);
    x_row = source_row(row, rows);
  }

  template <class T>
  __device__ __forceinline__ T next(const T* x, const Rows<Index>& rows, T fill) {
    if (channel == rows.pixel.value) {
      channel = 0;
      if (++position == rows.along.padded_length()) {
        position = 0;
        x_row = source_row(++row, rows);
      }
    }
    const Index index = source_index(position, rows.along, rows.mode);
    const Index source = x_row + index * rows.pixel.value + channel++;
    return x_row < 0 || index < 0 ? fill : x[source];
  }
};

template <class T, class Index>
__device__ __forceinline__ void write_ragged(const T* x, T* y, Index start, const Rows<Index>& rows,
                                             T fill) {
  constexpr int N = PER_VECTOR<T>;
  Cursor<Index> cursor(start, rows);
  if (start + N > rows.result_size) {
#pragma unroll 1
    for (Index i = start; i < rows.result_size; ++i) y[i] = cursor.next(x, rows, fill);
    return;
  }
  Vector<T, N> gathered;
#pragma unroll
  for (int i = 0; i < N; ++i) gathered[i] = cursor.next(x, rows, fill);
  store(y + start, gathered);
}

template <class T, class Index>
__global__ void __launch_bounds__(BLOCK) pad(const T* __restrict__ x, T* __restrict__ y,
                                             const __grid_constant__ Rows<Index> rows, T fill) {
  constexpr int N = PER_VECTOR<T>;
  __shared__ Backlog<TILE_VECTORS> ragged;
  ragged.clear();
  const Index tile = Index(blockIdx.x) * TILE_VECTORS * N;
  const int size = int(min(rows.result_size - tile, Index(TILE_VECTORS * N)));
#pragma unroll 1
  for (int offset = threadIdx.x * N; offset < size; offset += BLOCK * N) {
    if (!write_plain(x, y, tile + offset, rows, fill)) *ragged.reserve(1) = offset;
  }
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < ragged.count; i += BLOCK) {
    write_ragged(x, y, tile + ragged.offsets[i], rows, fill);
  }
}

// Padding. T is an unsigned type as wide as an element, since elements are only copied.
// Negative widths crop.
#include "padding/rows.cuh"

// From a padded position to the nearest one that is not in a border: negative in the back border.
template <class Index>
__device__ __forceinline__ Index distance_to_body(Index position, const Axis<Index>& axis) {
  return max(axis.front, min(position, axis.front + axis.length - 1)) - position;
}

// How many times that distance away a border reads: at the edge, or as far again beyond it.
__device__ __forceinline__ int reach(Mode mode) {
  return mode == Mode::REFLECT ? 2 : 1;
}

// Where the plain columns of a row of y are in x: column c is at this index plus c. For a row that
// is all fill, those sums are negative.
template <class Index>
__device__ __forceinline__ Index row_origin(Index row, const Rows<Index>& rows) {
  Index origin = -rows.along.front * rows.pixel.value;
  Index stride = rows.along.length * rows.pixel.value;
#pragma unroll 1
  for (int number = 0; number < rows.outer_count; ++number) {
    const Axis<Index>& axis = rows.outer[number];
    const Index position = rows.outer_lengths[number].peel(row);
    const Index distance = distance_to_body(position, axis);
    if (distance != 0 && rows.mode == Mode::CONSTANT) return -rows.width.value;
    origin += (position - axis.front + distance * reach(rows.mode)) * stride;
    stride *= axis.length;
  }
  return origin + row * stride;
}

template <class T, class Index>
using PadTile = Tile<T, Index, Index>;
using RaggedVectors = Backlog<BLOCK * VECTORS_PER_THREAD>;

// An element's column in y, and its index in x if that column is plain.
template <class Index>
struct Place {
  Index column, source;
};

template <class T, class Index>
__device__ __forceinline__ Place<Index> locate(Index element, const Rows<Index>& rows,
                                               const PadTile<T, Index>& tile) {
  Index row = element;
  const Index column = rows.width.peel(row);
  return {column, tile.entry(row) + column};
}

// Whether the vector that starts here lies within one row, and in a constant border.
template <int N, class Index>
__device__ __forceinline__ bool is_all_fill(Place<Index> place, const Rows<Index>& rows) {
  const Index in_plain = place.column - rows.plain.start;
  const bool in_border = (place.source <= -N) | (in_plain <= -N) | (in_plain >= rows.plain.length);
  return in_border & (place.column <= rows.width.value - N);
}

template <bool CONSTANT, class T, class Index>
__device__ __forceinline__ T padded_value(const T* x, Place<Index> place, const Rows<Index>& rows,
                                          T fill) {
  if constexpr (CONSTANT) {
    return place.source >= 0 && rows.plain.holds(place.column, 1) ? __ldg(x + place.source) : fill;
  } else {
    const Index distance = distance_to_body(rows.pixel.quotient(place.column), rows.along);
    const Index step = reach(rows.mode) * rows.pixel.value;
    return __ldg(x + (place.source + distance * step));
  }
}

// Writes any vector, with one load for each element.
template <bool CONSTANT, class T, class Index>
__device__ __forceinline__ void write_ragged(const T* x, Index start, const Rows<Index>& rows,
                                             const PadTile<T, Index>& tile, T fill) {
  constexpr int N = PER_VECTOR<T>;
  const auto value = [&](Index element) {
    return padded_value<CONSTANT>(x, locate(element, rows, tile), rows, fill);
  };
  if (start > tile.stop - N) {
#pragma unroll 1
    for (Index i = start; i < tile.stop; ++i) tile.elements[i] = value(i);
    return;
  }
  Vector<T, N> gathered;
#pragma unroll
  for (int i = 0; i < N; ++i) gathered[i] = value(start + i);
  store(tile.elements + start, gathered);
}

// Steps 2 and 3 of rows.cuh.
template <bool CONSTANT, class T, class Index>
__device__ __forceinline__ void write_tile(const T* x, const Rows<Index>& rows,
                                           const PadTile<T, Index>& tile, T fill,
                                           RaggedVectors& ragged) {
  constexpr int N = PER_VECTOR<T>;
  Vector<T, N> filled;
#pragma unroll
  for (int i = 0; i < N; ++i) filled[i] = fill;
  Run<T> runs[VECTORS_PER_THREAD];
  bool is_fill[VECTORS_PER_THREAD];
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) {
    const Place<Index> place = locate(tile.first_element(i), rows, tile);
    runs[i].try_load(rows.plain.holds(place.column, N), x, place.source, rows.source_size);
    is_fill[i] = CONSTANT && is_all_fill<N>(place, rows);
    if (is_fill[i]) store(tile.target(i), filled);
  }
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) {
    if (!runs[i].is_loaded() & !is_fill[i]) *ragged.reserve(1) = tile.offset(i);
  }
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) runs[i].store_if_loaded(tile.target(i));
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < ragged.count; i += blockDim.x) {
    write_ragged<CONSTANT>(x, tile.start + ragged.offsets[i], rows, tile, fill);
  }
}

template <class T, class Index>
__global__ void __launch_bounds__(BLOCK, 4) pad(const void* __restrict__ x, void* __restrict__ y,
                                                const __grid_constant__ Rows<Index> rows, T fill) {
  __shared__ RaggedVectors ragged;
  ragged.clear();
  const PadTile<T, Index> tile(static_cast<T*>(y), rows,
                               [&](Index row) { return row_origin(row, rows); });
  __syncthreads();
  if (rows.mode == Mode::CONSTANT) {
    write_tile<true>(static_cast<const T*>(x), rows, tile, fill, ragged);
  } else {
    write_tile<false>(static_cast<const T*>(x), rows, tile, fill, ragged);
  }
}

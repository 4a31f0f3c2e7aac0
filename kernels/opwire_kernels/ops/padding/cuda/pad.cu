// Padding. T is an unsigned type as wide as an element, since elements are only copied.
// Negative widths crop.
#include "ops/padding/cuda/rows.cuh"

template <class Index>
__device__ __forceinline__ bool is_in_border(Index index, const Axis<Index>& axis) {
  return unsigned_of(index) >= unsigned_of(axis.length);
}

// From an index to the one that it repeats, where neighbours lie `stride` apart. It has no branch,
// so that a thread computes the three products once for all its elements.
template <class Index>
__device__ __forceinline__ Index distance_to_source(Index index, const RepeatingAxis<Index>& axis,
                                                    int slope, Index stride) {
  const Index step = (slope - 1) * stride;
  const Index front_base = axis.front_base * stride, back_base = axis.back_base * stride;
  const Index distance = index * step + (index < 0 ? front_base : back_base);
  return is_in_border(index, axis) ? distance : 0;
}

// Where the plain columns of a row of y are in x: column c is at this index plus c. For a row that
// is all fill, those sums are negative.
template <class Index>
__device__ __forceinline__ Index row_origin(Index row, const Rows<Index>& rows) {
  Index origin = -rows.along.front * rows.pixel.value;
  Index stride = rows.along.length * rows.pixel.value;
#pragma unroll 1
  for (int number = 0; number < rows.outer_count; ++number) {
    const RepeatingAxis<Index>& axis = rows.outer[number];
    const Index index = rows.outer_lengths[number].peel(row) - axis.front;
    if (!rows.repeats & is_in_border(index, axis)) return -rows.width.value;
    origin += (index + distance_to_source(index, axis, rows.slope, Index(1))) * stride;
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
    const Index index = rows.pixel.quotient(place.column) - rows.along.front;
    const Index distance = distance_to_source(index, rows.along, rows.slope, rows.pixel.value);
    return __ldg(x + (place.source + distance));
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
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) runs[i].store_if_loaded(tile.target(i));
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) {
    if (!runs[i].is_loaded() & !is_fill[i]) *ragged.reserve(1) = tile.offset(i);
  }
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < ragged.count; i += blockDim.x) {
    write_ragged<CONSTANT>(x, tile.start + ragged.offsets[i], rows, tile, fill);
  }
}

// 64-bit indices need more registers than four blocks would leave them.
template <class T, class Index>
__global__ void __launch_bounds__(BLOCK, sizeof(Index) == 4 ? 4 : 2)
    pad(i64 first_block, const void* __restrict__ x, void* __restrict__ y,
        const __grid_constant__ Rows<Index> rows, T fill) {
  __shared__ RaggedVectors ragged;
  ragged.clear();
  const PadTile<T, Index> tile(first_block, static_cast<T*>(y), rows,
                               [&](Index row) { return row_origin(row, rows); });
  __syncthreads();
  if (!rows.repeats) {
    write_tile<true>(static_cast<const T*>(x), rows, tile, fill, ragged);
  } else {
    write_tile<false>(static_cast<const T*>(x), rows, tile, fill, ragged);
  }
}

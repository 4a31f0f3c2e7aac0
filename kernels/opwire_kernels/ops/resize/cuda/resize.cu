// The kernels in which each thread fetches its own sources, through a table of bands for each axis.
#include "ops/resize/cuda/geometry.cuh"
#include "ops/resize/cuda/sums.cuh"

// `index` is a multiple of N. The mask tells the compiler so, or it would split the store.
template <class T, int N>
__device__ __forceinline__ void store_at(T* target, i64 index, const Vector<T, N>& vector) {
  store(target + (index & -N), vector);
}

constexpr int PICK_ROWS = 4;

struct PickShape {
  Geometry geometry;
  Divisor threads_per_line, row_groups;
  i64 threads;
};

// The nearest modes. A thread copies the same N words of PICK_ROWS rows; `inner` counts words.
template <class Word, int N>
__global__ void __launch_bounds__(BLOCK)
    pick(i64 first_block, const void* __restrict__ source, void* __restrict__ target,
         const void* __restrict__ row_table, const void* __restrict__ column_table,
         PickShape shape) {
  const auto& [geometry, threads_per_line, row_groups, threads] = shape;
  i64 outer = (first_block + blockIdx.x) * BLOCK + threadIdx.x;
  if (outer >= threads) return;
  const i64 element = threads_per_line.peel(outer) * N;
  const i64 middle = geometry.peel_middle(outer);
  const int top = int(row_groups.peel(outer)) * PICK_ROWS, rows = int(geometry.rows.value);

  i64 column = element;
  i64 channel = geometry.inner.peel(column);
  const Extent* columns = geometry.column_table(column_table).extents;
  i64 offsets[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    offsets[i] = columns[column].only() * geometry.inner.value + channel;
    if (++channel == geometry.inner.value) {
      channel = 0;
      ++column;
    }
  }

  Vector<Word, N> words[PICK_ROWS];
#pragma unroll
  for (int k = 0; k < PICK_ROWS; ++k) {
    const i64 row = geometry.row_table(row_table).extents[min(top + k, rows - 1)].only();
    const Word* line = static_cast<const Word*>(source) + geometry.source.at(outer, row, middle);
#pragma unroll
    for (int i = 0; i < N; ++i) words[k][i] = line[offsets[i]];
  }
  const i64 corner = geometry.target_start + geometry.target.at(outer, top, middle) + element;
#pragma unroll
  for (int k = 0; k < PICK_ROWS; ++k) {
    if (top + k < rows)
      store_at(static_cast<Word*>(target), corner + k * geometry.target.row, words[k]);
  }
}

struct DirectShape {
  Geometry geometry;
  Divisor threads_per_line;
};

// A thread sums every tap of N channels of one target pixel.
template <class Source, class Target, int N>
__global__ void __launch_bounds__(BLOCK, 4)
    direct(i64 first_block, const Source* __restrict__ source, Target* __restrict__ target,
           const void* __restrict__ row_table, const void* __restrict__ column_table,
           DirectShape shape) {
  const auto& [geometry, threads_per_line] = shape;
  const Table rows = geometry.row_table(row_table), columns = geometry.column_table(column_table);
  i64 number = (first_block + blockIdx.x) * BLOCK + threadIdx.x;
  const i64 element = threads_per_line.peel(number) * N;
  if (number >= geometry.lines) return;
  const Line line = locate(geometry, rows, number);
  i64 column = element;
  const i64 channel = geometry.inner.peel(column);
  const Extent band = columns.extents[u32(column)];
  source += line.source + band.first() * geometry.inner.value + channel;

  Sums<Source, N, 1> sums = {};
#pragma unroll 1
  for (int tap = 0; tap < line.count; ++tap, source += geometry.source.row) {
    sums.add(source, {0}, geometry.inner.value, columns, u32(column), band.count(),
             rows.weight(line.row, tap));
  }
  Vector<Target, N> results;
#pragma unroll
  for (int i = 0; i < N; ++i) results[i] = finish<Target>(sums.total(0)[i]);
  store_at(target, line.target + element, results);
}

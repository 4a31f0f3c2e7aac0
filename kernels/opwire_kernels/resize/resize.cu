// Resizing and its gradient, as gathers through a table of bands for each axis. A tensor is
// [outer, rows, middle, columns, inner], and a line is its last two axes; see stages.py.
#include "resize/tables.cuh"

// The bands of `length` sums from `start` on. Weights are stored as [taps, length].
struct Window {
  i64 start, length, taps;
};

struct Strides {
  i64 outer, row, middle;

  __device__ __forceinline__ i64 at(i64 outer_index, i64 row_index, i64 middle_index) const {
    return outer_index * outer + row_index * row + middle_index * middle;
  }
};

// What one launch covers: a window of rows and one of columns, in every plane.
struct Geometry {
  i64 lines;
  Divisor middle, rows, inner;
  i64 columns;
  Strides source, target;
  i64 target_start;  // Where the windows begin in the first plane.
};

struct Line {
  i64 source;  // Where the first line of its band starts.
  i64 target;
  int row;  // In its window.
  int count;
};

__device__ __forceinline__ Line locate(const Geometry& geometry, const i64* row_firsts,
                                       const i32* row_counts, i64 number) {
  const i64 middle = geometry.middle.peel(number);
  const int row = int(geometry.rows.peel(number));
  return {geometry.source.at(number, row_firsts[row], middle),
          geometry.target.at(number, row, middle) + geometry.target_start, row, row_counts[row]};
}

// `index` is a multiple of N. Unless it can see that, the compiler splits the store.
template <class T, int N>
__device__ __forceinline__ void store_at(T* target, i64 index, const Vector<T, N>& vector) {
  store(target + (index & -N), vector);
}

// Integers round halves away from zero, and saturate.
template <class T>
__device__ __forceinline__ T finish(float sum) {
  if constexpr (sizeof(T) == 1) {
    constexpr float LOWEST = same_type<T, i8> ? -128 : 0;
    const float value = fminf(fmaxf(sum, LOWEST), LOWEST + 255);
    // Adding a whole half would carry the float just below 0.5 up to 1.
    return T(__float2int_rz(value + copysignf(0.49999997f, value)));
  } else {
    return narrow<T>(sum);
  }
}

// Where a sum stands in its band of source vectors.
template <class T>
struct Taps {
  const T* source;
  i64 stride;
  const float* weight;
  u32 weight_stride;
  float scale;

  // Adds the next COUNT, with all their loads in flight at once.
  template <int COUNT, int N>
  __device__ __forceinline__ void add_next(Vector<float, N>& sums) {
    Vector<T, N> values[COUNT];
    float weights[COUNT];
#pragma unroll
    for (int k = 0; k < COUNT; ++k, source += stride, weight += weight_stride) {
      values[k] = load<N>(source);
      weights[k] = scale * *weight;
    }
#pragma unroll
    for (int k = 0; k < COUNT; ++k) {
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += weights[k] * widen(values[k][i]);
    }
  }

  // Touches nothing past the band, since a weight of zero would still spread a NaN.
  template <int N>
  __device__ __forceinline__ void add(Vector<float, N>& sums, int count) {
#pragma unroll 1
    for (; count >= 4; count -= 4) add_next<4>(sums);
    if (count & 2) add_next<2>(sums);
    if (count & 1) add_next<1>(sums);
  }
};

// A thread for each weight.
__global__ void __launch_bounds__(BLOCK)
    tabulate(i64* __restrict__ firsts, i32* __restrict__ counts, float* __restrict__ weights,
             Axis axis, Divisor segments, Window window) {
  const u32 entry = u32(thread_index());
  const u32 tap = entry / u32(window.length), slot = entry % u32(window.length);
  if (tap >= window.taps) return;
  i64 target = window.start + slot;
  const i64 segment = segments.peel(target);
  const Band band = band_of(axis, target);
  const i64 first = min(band.first + segment * window.taps, band.stop);
  if (tap == 0) {
    firsts[slot] = first;
    counts[slot] = i32(min(band.stop - first, window.taps));
  }
  const i64 source = first + tap;
  if (source >= band.stop) return;
  weights[entry] =
      weight_of(axis, axis.transposed ? source : target, axis.transposed ? target : source);
}

constexpr int PICK_ROWS = 4;

// The nearest modes. A thread copies the same N words of PICK_ROWS rows; `inner` counts words.
template <class Word, int N>
__global__ void __launch_bounds__(BLOCK)
    pick(const Word* __restrict__ source, Word* __restrict__ target,
         const i64* __restrict__ row_firsts, const i64* __restrict__ column_firsts,
         Geometry geometry, Divisor threads_per_line, Divisor row_groups, i64 threads) {
  i64 outer = thread_index();
  if (outer >= threads) return;
  const i64 element = threads_per_line.peel(outer) * N;
  const i64 middle = geometry.middle.peel(outer);
  const int top = int(row_groups.peel(outer)) * PICK_ROWS, rows = int(geometry.rows.value);

  i64 column = element;
  i64 channel = geometry.inner.peel(column);
  i64 offsets[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    offsets[i] = column_firsts[column] * geometry.inner.value + channel;
    if (++channel == geometry.inner.value) {
      channel = 0;
      ++column;
    }
  }

  Vector<Word, N> words[PICK_ROWS];
#pragma unroll
  for (int k = 0; k < PICK_ROWS; ++k) {
    const Word* line =
        source + geometry.source.at(outer, row_firsts[min(top + k, rows - 1)], middle);
#pragma unroll
    for (int i = 0; i < N; ++i) words[k][i] = line[offsets[i]];
  }
  const i64 corner = geometry.target_start + geometry.target.at(outer, top, middle) + element;
#pragma unroll
  for (int k = 0; k < PICK_ROWS; ++k) {
    if (top + k < rows) store_at(target, corner + k * geometry.target.row, words[k]);
  }
}

// A thread sums every tap of N channels of one target pixel.
template <class Source, class Target, int N>
__global__ void __launch_bounds__(BLOCK, 4)
    direct(const Source* __restrict__ source, Target* __restrict__ target,
           const i64* __restrict__ row_firsts, const i32* __restrict__ row_counts,
           const float* __restrict__ row_weights, const i64* __restrict__ column_firsts,
           const i32* __restrict__ column_counts, const float* __restrict__ column_weights,
           Geometry geometry, Divisor threads_per_line, i64 first_block) {
  i64 number = first_block * BLOCK + thread_index();
  const i64 element = threads_per_line.peel(number) * N;
  if (number >= geometry.lines) return;
  const Line line = locate(geometry, row_firsts, row_counts, number);
  i64 column = element;
  const i64 channel = geometry.inner.peel(column);
  const i64 corner = line.source + column_firsts[column] * geometry.inner.value + channel;
  const int column_count = column_counts[column];

  Vector<float, N> sums = {};
#pragma unroll 1
  for (int tap = 0; tap < line.count; ++tap) {
    const float row_weight = row_weights[tap * int(geometry.rows.value) + line.row];
    Taps<Source> taps = {source + (corner + tap * geometry.source.row), geometry.inner.value,
                         column_weights + column, u32(geometry.columns), row_weight};
    taps.add(sums, column_count);
  }
  Vector<Target, N> results;
#pragma unroll
  for (int i = 0; i < N; ++i) results[i] = finish<Target>(sums[i]);
  store_at(target, line.target + element, results);
}

constexpr int MAX_TILE_LINES = 128;
constexpr int LINE_GROUP = 8;  // Lines that share one reading of a column's weights.
constexpr int SHELF = 768;     // Floats of shared memory for one line of every group.

struct Tile {
  i64 lines;  // A multiple of LINE_GROUP.
  i64 columns;
  i64 pitch;  // Floats from one group to the next on a shelf.
  Divisor across;
};

// Divides in one multiplication, where the number times the divisor is below 2^31.
struct SmallDivisor {
  u32 value, multiplier;

  __device__ __forceinline__ explicit SmallDivisor(u32 divisor)
      : value(divisor), multiplier((1u << 31) / max(divisor, 1u) + 1) {}

  __device__ __forceinline__ u32 peel(u32& number) const {
    const u32 whole = u32(u64(2 * number) * multiplier >> 32), remainder = number - whole * value;
    number = whole;
    return remainder;
  }
};

// A block sums the source columns of its tile down the rows, N at a time, into shared memory, and
// then sums those along the columns. N divides the length of a source line.
template <class T, int N>
__global__ void __launch_bounds__(BLOCK, sizeof(T) == 1 ? 4 : 5)
    tiled(const T* __restrict__ source, T* __restrict__ target, const i64* __restrict__ row_firsts,
          const i32* __restrict__ row_counts, const float* __restrict__ row_weights,
          const i64* __restrict__ column_firsts, const i32* __restrict__ column_counts,
          const float* __restrict__ column_weights, Geometry geometry, Tile tile, i64 first_block) {
  __shared__ Line lines[MAX_TILE_LINES];
  __shared__ __align__(16) float staged[LINE_GROUP][SHELF];
  const SmallDivisor inner(u32(geometry.inner.value));
  const u32 pitch = u32(tile.pitch);

  i64 down = first_block + blockIdx.x;
  const u32 left = u32(tile.across.peel(down) * tile.columns);
  const u32 last = u32(min(left + tile.columns, geometry.columns)) - 1;
  const i64 begin = column_firsts[left] * inner.value & -N;
  const i64 end = (column_firsts[last] + column_counts[last]) * inner.value;
  const i64 top = down * tile.lines;
  const u32 groups = u32(min(tile.lines, geometry.lines - top + LINE_GROUP - 1)) / LINE_GROUP;
  if (threadIdx.x < groups * LINE_GROUP) {  // Repeats of the last line fill up its group.
    const i64 number = min(top + threadIdx.x, geometry.lines - 1);
    lines[threadIdx.x] = locate(geometry, row_firsts, row_counts, number);
  }
  __syncthreads();

  const SmallDivisor vectors(u32(end - begin + N - 1) / N);
  for (u32 item = threadIdx.x; item < groups * LINE_GROUP * vectors.value; item += BLOCK) {
    u32 number = item;
    const u32 element = vectors.peel(number) * N;
    const Line line = lines[number];
    Taps<T> taps = {source + (line.source + begin + element), geometry.source.row,
                    row_weights + line.row, u32(geometry.rows.value), 1};
    Vector<float, N> sums = {};
    taps.add(sums, line.count);
    store(&staged[number % LINE_GROUP][number / LINE_GROUP * pitch + element], sums);
  }
  __syncthreads();

  const SmallDivisor elements((last + 1 - left) * inner.value);
  for (u32 item = threadIdx.x; item < groups * elements.value; item += BLOCK) {
    u32 group = item;
    const u32 element = elements.peel(group);
    u32 column = element;
    const u32 channel = inner.peel(column);
    column += left;
    u32 at = group * pitch + u32(column_firsts[column] * inner.value - begin) + channel;
    float sums[LINE_GROUP] = {};
#pragma unroll 1
    for (int tap = 0, count = column_counts[column]; tap < count; ++tap, at += inner.value) {
      const float weight = column_weights[tap * u32(geometry.columns) + column];
#pragma unroll
      for (int i = 0; i < LINE_GROUP; ++i) sums[i] += weight * staged[i][at];
    }
    T* in_first_line = target + (i64(left) * inner.value + element);
#pragma unroll
    for (int i = 0; i < LINE_GROUP; ++i) {
      in_first_line[lines[group * LINE_GROUP + i].target] = finish<T>(sums[i]);
    }
  }
}

// Resizing one axis after the other, through shared memory. A block takes a tile of the target:
// some neighbouring lines, and some columns of them. It first sums down the rows, for every source
// column that the tile needs, and then sums those along the columns.
#include "ops/resize/cuda/geometry.cuh"
#include "ops/resize/cuda/sums.cuh"

// tiles.py has the same three numbers.
constexpr int GROUP = 8;  // Lines that a thread sums along the columns at once.
// Shared memory is GROUP shelves of this many floats. The length staggers them by four banks.
constexpr int SHELF = 772;
// Vectors of one line that a thread sums down the rows at once.
template <class T, int N>
constexpr int VECTORS = sizeof(T) * N <= 4 ? 4 : 2;

struct Tiling {
  Geometry geometry;
  // A run is the lines that follow each other in the target with no gap. No tile leaves its run.
  i64 run_lines;
  ShortDivisor across, down;  // Tiles in a run.
  i32 lines, columns;         // Of a full tile, which has at most BLOCK lines.
  i32 pitch;                  // Floats from one group to the next on a shelf.
  ShortDivisor inner;

  // For summing down the rows.
  ShortDivisor loaders;  // Threads that share a line.
  i32 lines_at_once;

  // For summing along the columns. A team has a thread for each element of a line of the tile.
  // If a block holds several teams, they take the groups in turn.
  ShortDivisor elements;
  i32 teams;
  i32 team_floats;   // From one of a team's groups to its next, on a shelf.
  i64 team_targets;  // The same, in the target.
  i32 short_line;    // The length of a target line, or 0 if that is too long for 32-bit steps.
};

// What a block works out once, for all its threads.
template <class T>
struct alignas(16) Tile {
  T* corner;  // Its first target.
  int left;   // Its first column, in the window.
  u32 begin;  // Where the shelves start in a source line, modulo 2^32.
  int lines;
  u32 last;  // From `begin` to the last vector of a source line, or to the end of a shelf.
};

template <class T>
struct alignas(16) SourceLine {
  const T* start;  // At `begin`, in the first line of the band.
  int row;
  u16 count;
  u16 place;  // Where it starts on the shelves.
};

template <class T>
struct Staging {
  // Line `n` of a tile is on shelf `n % GROUP`, so the lines of a group lie a constant apart.
  alignas(16) float shelves[GROUP * SHELF];
  SourceLine<T> lines[BLOCK];
  Tile<T> tile;
};

// A thread for each line of the tile. The others skip all this 64-bit arithmetic.
template <class T, int N>
__device__ __forceinline__ void locate_tile(const Tiling& tiling, const Table& rows,
                                            const Table& columns, int block, const T* source,
                                            T* target, Staging<T>& staging) {
  if (threadIdx.x >= tiling.lines) return;
  const Geometry& geometry = tiling.geometry;
  int run = block;
  const int left = tiling.across.peel(run) * tiling.columns;
  const i64 top = i64(tiling.down.peel(run)) * tiling.lines;
  const int lines = int(min(i64(tiling.lines), tiling.run_lines - top));
  if (threadIdx.x >= lines) return;

  const i64 last = geometry.source.middle - N;
  const i64 begin = min(columns.extents[left].first() * tiling.inner.value & -N, last);
  const Line line = locate(geometry, rows, run * tiling.run_lines + top + threadIdx.x);
  const u32 place = threadIdx.x % GROUP * SHELF + threadIdx.x / GROUP * tiling.pitch;
  staging.lines[threadIdx.x] = {source + (line.source + begin), line.row, u16(line.count),
                                u16(place)};
  if (threadIdx.x == 0) {
    T* corner = target + (line.target + left * tiling.inner.value);
    staging.tile = {corner, left, u32(begin), lines, u32(min(last - begin, i64(SHELF)))};
  }
}

// Fills the shelves. Where they reach past the end of a line, its last vector is read again.
template <class T, int N>
__device__ __forceinline__ void sum_down_rows(const Tiling& tiling, const Table& rows,
                                              Staging<T>& staging) {
  int number = threadIdx.x;
  const u32 element = tiling.loaders.peel(number) * N, step = tiling.loaders.value * N;
  if (number >= tiling.lines_at_once) return;
  u32 offsets[VECTORS<T, N>];
#pragma unroll
  for (int v = 0; v < VECTORS<T, N>; ++v) offsets[v] = min(element + v * step, staging.tile.last);

#pragma unroll 1
  for (const int lines = staging.tile.lines; number < lines; number += tiling.lines_at_once) {
    const SourceLine<T> line = staging.lines[number];
    Sums<T, N, VECTORS<T, N>> sums = {};
    sums.add(line.start, offsets, tiling.geometry.source.row, rows, line.row, line.count, 1);
    float* staged = &staging.shelves[line.place + element];
#pragma unroll
    for (int v = 0; v < VECTORS<T, N>; ++v) store(staged + v * step, sums.total(v));
  }
}

// Adds a chunk's taps, which lie `stride` apart, to each line of a group. It takes at least one.
__device__ __forceinline__ void add_staged(float (&sums)[GROUP], const float* staged, int stride,
                                           const Weights& weights, int count) {
#pragma unroll
  for (int tap = 0; tap < CHUNK; ++tap, staged += stride) {
    if (tap > 0 && tap >= count) return;
#pragma unroll
    for (int i = 0; i < GROUP; ++i) sums[i] += weights[tap] * staged[i * SHELF];
  }
}

// Writes one element of the first `lines` lines of a group.
template <class T>
__device__ __forceinline__ void write_group(const Tiling& tiling, T* target,
                                            const float (&sums)[GROUP], int lines) {
  if (lines >= GROUP && tiling.short_line) {  // Then each address takes one instruction.
#pragma unroll
    for (int i = 0; i < GROUP; ++i) target[i64(i) * tiling.short_line] = finish<T>(sums[i]);
    return;
  }
#pragma unroll
  for (int i = 0; i < GROUP; ++i, target = settled(target + tiling.geometry.target.middle)) {
    if (i < lines) *target = finish<T>(sums[i]);
  }
}

// Writes the tile. A warp writes neighbouring elements of one line at a time.
template <class T>
__device__ __forceinline__ void sum_along_columns(const Tiling& tiling, const Table& columns,
                                                  const Staging<T>& staging) {
  const Tile<T> tile = staging.tile;
  const int inner = tiling.inner.value;
  const i64 line_length = tiling.geometry.target.middle;
#pragma unroll 1
  for (int item = threadIdx.x; item < tiling.teams * tiling.elements.value; item += BLOCK) {
    int group = item;
    const int element = tiling.elements.peel(group);
    int column = element;
    const int channel = tiling.inner.peel(column);
    column += tile.left;
    if (column >= int(tiling.geometry.columns)) continue;
    const Extent band = columns.extents[column];
    const Weights first_weights = load<CHUNK>(columns.weights(column)->elements);
    const int count = band.count();
    // A gradient can have bands with no taps. They read the first place, and discard the sum.
    const u32 start = count ? u32(band.first()) * inner - tile.begin + channel : 0;
    u32 at = group * tiling.pitch + start;
    T* target = tile.corner + (group * GROUP * line_length + element);

#pragma unroll 1
    for (int lines = tile.lines - group * GROUP; lines > 0; lines -= tiling.teams * GROUP) {
      float sums[GROUP] = {};
      add_staged(sums, &staging.shelves[at], inner, first_weights, count);
      if (count < 1 || count > CHUNK) {  // So a band of one chunk passes a single test.
#pragma unroll
        for (int i = 0; i < GROUP; ++i) sums[i] = count ? sums[i] : 0;
#pragma unroll 1
        for (int tap = CHUNK; tap < count; tap += CHUNK) {
          const Weights weights = load<CHUNK>(&columns.weight(column, tap));
          add_staged(sums, &staging.shelves[at + tap * inner], inner, weights, count - tap);
        }
      }
      write_group(tiling, settled(target), sums, lines);
      at += tiling.team_floats;
      target += tiling.team_targets;
    }
  }
}

// N divides the length of a source line. It is at most 4 in every type, so that the sums of a
// vector reach shared memory in one store, without bank conflicts.
template <class T, int N>
__global__ void __launch_bounds__(BLOCK, 4)
    tiled(i64 first_block, const T* __restrict__ source, T* __restrict__ target,
          const void* __restrict__ row_table, const void* __restrict__ column_table,
          Tiling tiling) {
  __shared__ Staging<T> staging;
  const Table rows = tiling.geometry.row_table(row_table);
  const Table columns = tiling.geometry.column_table(column_table);
  locate_tile<T, N>(tiling, rows, columns, int(first_block + blockIdx.x), source, target, staging);
  __syncthreads();
  sum_down_rows<T, N>(tiling, rows, staging);
  __syncthreads();
  sum_along_columns(tiling, columns, staging);
}

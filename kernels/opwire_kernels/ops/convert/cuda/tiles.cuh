// Moves a tile between a tensor and shared memory. tiling.py explains lines, planes and groups.
#pragma once

#include "devices/cuda/common.cuh"

constexpr int BATCH_AXES = 3;
constexpr int IN_FLIGHT = 4;  // Vectors that a thread loads before it waits for one.

template <int BYTES>
using Word = typename MachineWord<BYTES>::type;

// One axis of the grid of tiles, with the bytes from one tile to the next in each tensor.
struct Digit {
  ShortDivisor length;
  i64 in_lines, in_planes;
};

// From each of a thread's vectors to its next: in groups or planes, and in bytes.
struct Stride {
  i32 distance, in_shared;
  i64 in_tensor;
};

// The same for all tiles. __init__.py fills it in.
struct Tiling {
  Digit down, across, batch[BATCH_AXES];
  i64 line_bytes, plane_bytes;  // From one to the next in the tensor.
  Stride through_lines, through_planes;
  ShortDivisor width;           // Of a whole tile, as is `groups`.
  ShortDivisor groups_at_once;  // Of a plane. If not all, threads go down the planes, else across.
  i32 groups;
  i32 last_groups, last_width;  // Of the last tile down, and the last tile across.
  i32 pitch;                    // Bytes from one group to the next in shared memory.
  // Of each line of a group in shared memory. A table saves additions.
  i32 line_starts[16];
};

// The block's tile: its size, and the byte at which it starts on either side.
struct Tile {
  i32 groups, width;
  i64 in_lines = 0, in_planes = 0;

  __device__ __forceinline__ Tile(i32 number, const Tiling& tiling) {
    const i32 down = move_along(tiling.down, number), across = move_along(tiling.across, number);
    groups = down == tiling.down.length.value - 1 ? tiling.last_groups : tiling.groups;
    width = across == tiling.across.length.value - 1 ? tiling.last_width : tiling.width.value;
#pragma unroll
    for (const Digit& digit : tiling.batch) {
      if (number == 0) break;
      move_along(digit, number);
    }
  }

  // Takes a digit off `number`, and returns it.
  __device__ __forceinline__ i32 move_along(const Digit& digit, i32& number) {
    const i32 index = digit.length.peel(number);
    in_lines += u32(index) * digit.in_lines;
    in_planes += u32(index) * digit.in_planes;
    return index;
  }
};

// A thread's vectors on one side. They are evenly spaced, so only the first needs locating.
struct Path {
  i64 in_tensor;
  u32 in_shared;
  i32 room;  // The groups or planes from the first vector to the tile's edge; 0 or less for none.
  Stride stride;
};

// A vector as a thread holds it: in parts no smaller than a bank, unless it is a single cell.
template <int BYTES, int N>
struct Held {
  static constexpr int PART_BYTES = N > 1 && BYTES < 4 ? 4 : BYTES;
  static constexpr int PARTS = N * BYTES / PART_BYTES;
  using Part = Word<PART_BYTES>;
};

// Shared memory keeps the order of the lines, so a vector of theirs is in one piece there.
template <int BYTES, int N>
struct Lines {
  using Part = typename Held<BYTES, N>::Part;
  static constexpr int PARTS = Held<BYTES, N>::PARTS;

  const Tiling& tiling;

  __device__ __forceinline__ Path path(const Tile& tile) const {
    i32 line = threadIdx.x * N;
    const i32 column = tiling.width.peel(line), group = u32(line) / N;
    const i32 gap = tiling.pitch - tiling.width.value * (N * BYTES);
    const bool has_work = (column < tile.width) & (group < tiling.through_lines.distance);
    return {tile.in_lines + u32(line) * tiling.line_bytes + u32(column * BYTES),
            threadIdx.x * (N * BYTES) + group * gap, has_work ? tile.groups - group : 0,
            tiling.through_lines};
  }

  // Whether a vector can move in one access. Otherwise its parts move one by one.
  __device__ __forceinline__ bool is_aligned() const { return tiling.pitch % (N * BYTES) == 0; }

  __device__ __forceinline__ void put(u8* shared, const Vector<Part, PARTS>& parts) const {
    Part* first = reinterpret_cast<Part*>(shared);
    if (PARTS > 1 && is_aligned()) return store(first, parts);
#pragma unroll
    for (int i = 0; i < PARTS; ++i) first[i] = parts[i];
  }

  __device__ __forceinline__ Vector<Part, PARTS> get(const u8* shared) const {
    const Part* first = reinterpret_cast<const Part*>(shared);
    if (PARTS > 1 && is_aligned()) return load<PARTS>(first);
    Vector<Part, PARTS> parts;
#pragma unroll
    for (int i = 0; i < PARTS; ++i) parts[i] = first[i];
    return parts;
  }
};

// A vector of a plane has one cell in each line of a group.
template <int BYTES, int N>
struct Planes {
  using Part = typename Held<BYTES, N>::Part;
  static constexpr int PARTS = Held<BYTES, N>::PARTS, PER_PART = N / PARTS;

  const Tiling& tiling;

  __device__ __forceinline__ Path path(const Tile& tile) const {
    i32 plane = threadIdx.x;
    const i32 group = tiling.groups_at_once.peel(plane);
    const bool goes_down = tiling.groups_at_once.value < tiling.groups;
    const bool has_work = goes_down
                              ? plane < tile.width
                              : (group < tile.groups) & (plane < tiling.through_planes.distance);
    const i32 room = goes_down ? tile.groups - group : tile.width - plane;
    return {tile.in_planes + u32(plane) * tiling.plane_bytes + u32(group * (N * BYTES)),
            u32(group * tiling.pitch + plane * BYTES), has_work ? room : 0, tiling.through_planes};
  }

  __device__ __forceinline__ Word<BYTES>& cell(u8* shared, int line) const {
    return *reinterpret_cast<Word<BYTES>*>(line == 0 ? shared : shared + tiling.line_starts[line]);
  }

  __device__ __forceinline__ void put(u8* shared, const Vector<Part, PARTS>& parts) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (PER_PART == 1) {
        cell(shared, i) = parts[i];
      } else {
        cell(shared, i) = Word<BYTES>(parts[i / PER_PART] >> i % PER_PART * (8 * BYTES));
      }
    }
  }

  __device__ __forceinline__ Vector<Part, PARTS> get(u8* shared) const {
    Vector<Part, PARTS> parts;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i % PER_PART == 0) {
        parts[i / PER_PART] = cell(shared, i);
      } else if constexpr (PER_PART > 1) {
        parts[i / PER_PART] += Part(cell(shared, i)) << i % PER_PART * (8 * BYTES);
      }
    }
    return parts;
  }
};

template <class From>
__device__ __forceinline__ void read_tile(const void* x, const From& from, const Tile& tile) {
  using Part = typename From::Part;
  const Path path = from.path(tile);
  const u8* source = settled(static_cast<const u8*>(x) + path.in_tensor);
  u8* shared = dynamic_shared<u8>() + path.in_shared;
#pragma unroll 1
  for (i32 room = path.room; room > 0; room -= IN_FLIGHT * path.stride.distance) {
    Vector<Part, From::PARTS> vectors[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i, source += path.stride.in_tensor) {
      if (i == 0 || room > i * path.stride.distance) {
        vectors[i] = load<From::PARTS>(reinterpret_cast<const Part*>(source));
      }
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i, shared += path.stride.in_shared) {
      if (i == 0 || room > i * path.stride.distance) from.put(shared, vectors[i]);
    }
  }
}

template <class To>
__device__ __forceinline__ void write_tile(void* y, const To& to, const Tile& tile) {
  const Path path = to.path(tile);
  u8* target = settled(static_cast<u8*>(y) + path.in_tensor);
  u8* shared = dynamic_shared<u8>() + path.in_shared;
#pragma unroll 1
  for (i32 room = path.room; room > 0; room -= path.stride.distance) {
    store(reinterpret_cast<typename To::Part*>(target), to.get(shared));
    target += path.stride.in_tensor;
    shared += path.stride.in_shared;
  }
}

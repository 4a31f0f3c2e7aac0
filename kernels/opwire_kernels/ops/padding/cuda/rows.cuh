// What both directions of padding share. geometry.py describes the rows.
//
// A block writes one tile of the flat result, in three steps:
// 1. It finds where each of the tile's rows comes from, and keeps that in shared memory.
// 2. It copies the aligned 16-byte vectors that are a plain run of the source, and lists the rest.
// 3. It finishes the listed work with full warps. Nearly every warp meets the end of a row in
//    step 2, and would otherwise take the slow path for the sake of one lane.
#pragma once

#include "devices/cuda/common.cuh"

constexpr int MAX_OUTER_AXES = 6;
constexpr int VECTOR_BYTES = 16;
constexpr int VECTORS_PER_THREAD = 4;

template <class T>
constexpr int PER_VECTOR = VECTOR_BYTES / sizeof(T);

template <class Index>
struct DivisorFor {
  using type = Divisor;
};
template <>
struct DivisorFor<i32> {
  using type = ShortDivisor;
};

template <class Index>
struct Axis {
  Index length, front, back;

  __device__ __forceinline__ Index padded_length() const { return front + length + back; }
};

// With the bases of geometry.py's `Repeats`. All axes have the same slope.
template <class Index>
struct RepeatingAxis : Axis<Index> {
  Index front_base, back_base;
};

__device__ __forceinline__ u32 unsigned_of(i32 value) {
  return u32(value);
}
__device__ __forceinline__ u64 unsigned_of(i64 value) {
  return u64(value);
}

template <class Index>
struct Span {
  Index start, length;

  // Whether `count` neighbours all lie inside. Unsigned, one comparison checks both ends.
  __device__ __forceinline__ bool holds(Index first, int count) const {
    return unsigned_of(first - start) < unsigned_of(max(length - (count - 1), Index(0)));
  }
};

// Index is i32 where the tensors allow: finding a vector's source is most of these kernels' code.
template <class Index>
struct Rows {
  using IndexDivisor = typename DivisorFor<Index>::type;

  RepeatingAxis<Index> outer[MAX_OUTER_AXES];
  IndexDivisor outer_lengths[MAX_OUTER_AXES];  // In the result, as are `width` and `plain`.
  RepeatingAxis<Index> along;
  IndexDivisor pixel, width;
  Span<Index> plain;  // The columns of a row that its borders have no effect on.
  Index source_size, result_size;
  i32 tile_size;  // A multiple of a vector, and at most VECTORS_PER_THREAD for each thread.
  i32 outer_count;
  i32 slope;
  i32 repeats;  // 0 where the borders are constant.
};

// Like `settled`, for a number: the compiler keeps it, and does not compute it again at every use.
__device__ __forceinline__ int kept(int value) {
#ifdef __CUDACC_RTC__
  asm volatile("" : "+r"(value));
#endif
  return value;
}

// The block's part of the result, with an Entry in dynamic shared memory for each row that it
// meets. Rows and elements are numbered from the start of the first of those rows.
template <class T, class Index, class Entry>
struct Tile {
  static constexpr int N = PER_VECTOR<T>;

  Index first_row;  // In the whole result.
  T* elements;
  Index start, stop;
  int first_offset;  // Of this thread's first vector. A warp's vectors follow one another.

  // `describe` makes the Entry for a row of the whole result. Reading one needs a barrier first.
  template <class Describe>
  __device__ __forceinline__ Tile(i64 first_block, T* result, const Rows<Index>& rows,
                                  Describe describe) {
    const Index capacity = rows.tile_size;
    const Index before = (Index(first_block) + Index(blockIdx.x)) * capacity;
    first_row = before;
    start = rows.width.peel(first_row);
    stop = start + min(capacity, rows.result_size - before);
    elements = settled(result + (before - start));
    first_offset = kept((threadIdx.x + threadIdx.x / WARP * WARP * (VECTORS_PER_THREAD - 1)) * N);
    const int last_row = int(rows.width.quotient(stop - 1));
#pragma unroll 1
    for (int row = threadIdx.x; row <= last_row; row += blockDim.x) {
      dynamic_shared<Entry>()[row] = describe(first_row + row);
    }
  }

  __device__ __forceinline__ const Entry& entry(Index row) const {
    return dynamic_shared<Entry>()[int(row)];
  }

  // How far from `start` one of this thread's vectors is.
  __device__ __forceinline__ int offset(int vector) const {
    return first_offset + vector * WARP * N;
  }

  // That vector's first element. One beyond the end of the tile gets the last element instead,
  // which starts no whole vector: step 2 lists it, and step 3 finds nothing to write.
  __device__ __forceinline__ Index first_element(int vector) const {
    return min(start + offset(vector), stop - 1);
  }

  __device__ __forceinline__ T* target(int vector) const {
    return settled(elements + (start + first_offset)) + vector * WARP * N;
  }
};

// Work that a block puts off, as offsets into its tile.
template <int CAPACITY>
struct Backlog {
  int count;
  u16 offsets[CAPACITY];

  // The block needs a barrier before it reserves anything.
  __device__ __forceinline__ void clear() {
    if (threadIdx.x == 0) count = 0;
  }

  // threadIdx.y is always 0. It hides from the compiler that all lanes add to one address, which
  // would make it merge their additions: a dozen instructions, mostly for two or three lanes.
  __device__ __forceinline__ u16* reserve(int slots) {
    return offsets + atomicAdd(&count + threadIdx.y, slots);
  }
};

// 16 bytes from any element on, cut out of the three aligned 8-byte words that hold them. Loading
// and storing are separate, so that a thread can start all its loads before it waits for the first.
template <class T>
struct Run {
  static constexpr int PER_WORD = sizeof(uint2) / sizeof(T);
  static constexpr int WORDS = PER_WORD > 1 ? 3 : 2;

  uint2 words[WORDS];
  int skipped;  // The elements of the first word that come before the run, or -1 if none is loaded.

  // Loads only if that is `wanted`, and all the words lie inside the source's `size` elements.
  template <class Index>
  __device__ __forceinline__ void try_load(bool wanted, const T* source, Index start, Index size) {
    const bool fits = Span<Index>{0, size}.holds(start, WORDS * PER_WORD);
    skipped = kept(wanted & fits ? int(start) & (PER_WORD - 1) : -1);
    if (!is_loaded()) return;
    const uint2* first = reinterpret_cast<const uint2*>(source) + unsigned_of(start) / PER_WORD;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) words[i] = __ldg(first + i);
  }

  __device__ __forceinline__ bool is_loaded() const { return skipped >= 0; }

  __device__ __forceinline__ void store_if_loaded(T* target) const {
    if (!is_loaded()) return;
    Vector<u32, 4> run;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      run[i] = half_word(i);
      if constexpr (sizeof(T) < 4) {
        run[i] = __funnelshift_r(run[i], half_word(i + 1), skipped * 8 * int(sizeof(T)));
      }
    }
    store(reinterpret_cast<u32*>(target), run);
  }

  // 32 bits, counting from the half of a word that holds the run's first element.
  __device__ __forceinline__ u32 half_word(int number) const {
    const auto half = [&](int i) { return i % 2 ? words[i / 2].y : words[i / 2].x; };
    if constexpr (PER_WORD == 1) return half(number);
    return skipped >= PER_WORD / 2 ? half(number + 1) : half(number);
  }
};

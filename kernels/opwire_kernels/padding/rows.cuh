// What both directions of padding share. geometry.py describes the rows.
//
// A block writes one tile of the flat result in aligned 16-byte vectors. Most vectors are a plain
// run of the source. The rest are listed in shared memory and finished afterwards by full warps:
// nearly every warp meets the end of a row, and would otherwise take the slow path for one lane.
#pragma once

#include "devices/common.cuh"

constexpr int MAX_OUTER_AXES = 6;
constexpr int VECTOR_BYTES = 16;
constexpr int TILE_VECTORS = 4 * BLOCK;

template <class T>
constexpr int PER_VECTOR = VECTOR_BYTES / sizeof(T);

enum class Mode : i32 { CONSTANT, REPLICATE, REFLECT };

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

// Index is i32 where the tensors allow: finding a vector's source is most of these kernels' code.
template <class Index>
struct Rows {
  using IndexDivisor = typename DivisorFor<Index>::type;

  Axis<Index> outer[MAX_OUTER_AXES];
  IndexDivisor outer_lengths[MAX_OUTER_AXES];  // In the result, as is `width`.
  Axis<Index> along;
  IndexDivisor pixel, width;
  Index source_size, result_size;
  i32 outer_count;
  Mode mode;
};

// Work that a block puts off, as offsets into its tile.
template <int CAPACITY>
struct Backlog {
  int count;
  u16 offsets[CAPACITY];

  __device__ __forceinline__ void clear() {
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
  }

  __device__ __forceinline__ u16* reserve(int slots) { return offsets + atomicAdd(&count, slots); }
};

// Whether `load_run` stays inside a tensor of `size` elements.
template <class T, class Index>
__device__ __forceinline__ bool can_load_run(Index start, Index size) {
  return start + 2 * PER_VECTOR<T> <= size;
}

// 16 bytes from any element on, cut out of the two aligned vectors that hold them.
template <class T, class Index>
__device__ __forceinline__ Vector<u32, 4> load_run(const T* source, Index start) {
  const int skipped_elements = int(start) & (PER_VECTOR<T> - 1);
  const int skipped_bytes = skipped_elements * int(sizeof(T));
  const u32* aligned = reinterpret_cast<const u32*>(source + (start - skipped_elements));
  Vector<u32, 8> words = load<8>(aligned);
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = skipped_bytes & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = skipped_bytes & 4 ? words[i + 1] : words[i];
  Vector<u32, 4> run;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    run[i] = __funnelshift_r(words[i], words[i + 1], skipped_bytes % 4 * 8);
  return run;
}

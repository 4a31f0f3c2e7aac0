// Where taps land, and which threads serve them. columns.py describes the layouts.
//
// Locating a tap costs more than moving a vector of its channels. So a block first locates its
// taps, one per thread, into shared memory. Then teams of threads take turns at those taps, and
// share out their channels.
//
// `Index` counts pixels, taps, and elements of the images and the columns. It is i32 where they all
// fit, which takes far fewer instructions, and otherwise i64.
#pragma once

#include "devices/cuda/common.cuh"

// Taps are numbered along this many positions, then by deformable group, then along the filter.
// So offsets are read in whole sectors, and the image mostly from the cache.
constexpr int RUN_BITS = 5;
constexpr int RUN = 1 << RUN_BITS;

template <class Index>
struct DivisorOf : Divisor {};
template <>
struct DivisorOf<i32> : ShortDivisor {};

template <class Index>
struct Axis {
  Index length;  // Of the image.
  Index stride;
  Index padding;
  Index dilation;
  float limit;  // The least float that is not below `length`.

  __device__ __forceinline__ float place(Index output, Index tap, float offset) const {
    return float(output * stride - padding + tap * dilation) + offset;
  }
  __device__ __forceinline__ bool live(float place) const { return place > -1.f && place < limit; }
};

template <class Index>
struct Geometry {
  Axis<Index> vertical;
  Axis<Index> horizontal;
  DivisorOf<Index> filter_width;
  DivisorOf<Index> taps;
  DivisorOf<Index> output_width;
  DivisorOf<Index> output_pixels;
  DivisorOf<Index> groups;  // Deformable ones.
  Index depth;
};

template <class Index>
struct Chunk {
  Index first;
  Index length;
  Index pitch;
  Index origin;
  Index position_stride;
  Index tap_stride;
};

template <class T, int N>
using Corners = Vector<Vector<T, N>, 4>;

// One tap of one deformable group, at one position. Its corners are numbered in reading order.
template <class Index>
struct alignas(16) Tap {
  float factors[4];  // Of the corners, times the mask.
  Index column;      // Where its channels start in the columns.
  Index first;       // Where those of its first corner start in the images.
  u32 state;         // EXISTS, and a bit for each corner that is inside the image.
  float down;        // How far past the first corner it lies, from 0 to 1.
  float right;
  float mask;

  static constexpr u32 EXISTS = 16;  // Not set past the end of the chunk.

  __device__ __forceinline__ bool live() const { return state % EXISTS != 0; }
  __device__ __forceinline__ bool inside(int corner) const { return state & 1 << corner; }

  // How far a corner's channels are from those of the first corner.
  static __device__ __forceinline__ Index distance(const Geometry<Index>& shape, int corner) {
    return (corner / 2 * shape.horizontal.length + corner % 2) * shape.depth;
  }

  // N channels of each corner, with zeros for those outside the image.
  template <int N, class T>
  __device__ __forceinline__ Corners<T, N> read(const Geometry<Index>& shape, const T* images,
                                                Index channel) const {
    // Selecting a whole word takes one instruction, where a Vector takes one for each element.
    using Word = typename MachineWord<sizeof(T) * N>::type;
    const T* start = settled(images + (first + channel));
    Corners<T, N> corners;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const T* source = settled(start + distance(shape, corner));
      Word word{};
      if (inside(corner)) word = *reinterpret_cast<const Word*>(source);
      corners[corner] = load<N>(reinterpret_cast<const T*>(&word));
    }
    return corners;
  }

  __device__ __forceinline__ void land(const Geometry<Index>& shape, Index plane, float u,
                                       float v) {
    if (!shape.vertical.live(u) || !shape.horizontal.live(v)) return;
    down = u - floorf(u);
    right = v - floorf(v);
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      factors[corner] =
          mask * (corner / 2 ? down : 1.f - down) * (corner % 2 ? right : 1.f - right);
    }
    const Index row = Index(floorf(u)), left = Index(floorf(v));
    const Index height = shape.vertical.length, width = shape.horizontal.length;
    first = ((plane * height + row) * width + left) * shape.depth;
    const u32 rows = (row >= 0 ? 0b0011 : 0) | (row + 1 < height ? 0b1100 : 0);
    const u32 columns = (left >= 0 ? 0b0101 : 0) | (left + 1 < width ? 0b1010 : 0);
    state |= rows & columns;
  }
};

// A tap, and what only the thread that located it needs to know.
template <class Index>
struct Located {
  Tap<Index> tap;
  i64 mask_index;    // In the mask.
  i64 offset_index;  // Of its vertical offset; the horizontal one is a plane further.
};

struct Teams {
  int bits;        // A team is 2**bits neighbouring threads of one warp.
  int block_taps;  // A multiple of the teams in a block, and at most BLOCK.

  __device__ __forceinline__ int size() const { return 1 << bits; }
  __device__ __forceinline__ int member() const { return threadIdx.x & (size() - 1); }

  // Of the tap that this thread locates.
  template <class Index>
  __device__ __forceinline__ Index tap_number(i64 first_block) const {
    return (Index(first_block) + Index(blockIdx.x)) * block_taps + int(threadIdx.x);
  }
};

// This thread's tap among those of its block, if it has one. `mask` may be null.
template <class T, class Index>
__device__ __forceinline__ Located<Index> locate(i64 first_block, const T* offset, const T* mask,
                                                 const Geometry<Index>& shape,
                                                 const Chunk<Index>& chunk, Teams teams) {
  Located<Index> found{};
  if (int(threadIdx.x) >= teams.block_taps) return found;
  const Index index = teams.tap_number<Index>(first_block);
  Index run = index >> RUN_BITS;
  const Index group = shape.groups.peel(run);
  const Index number = shape.taps.peel(run);
  const Index position = run * RUN + (index & (RUN - 1));
  if (position >= chunk.length) return found;

  Index sample = chunk.first + position;
  const Index pixel = shape.output_pixels.peel(sample), pixels = shape.output_pixels.value;
  const Index plane = sample * shape.groups.value + group;
  const i64 mask_start = i64(plane * shape.taps.value + number) * pixels;
  found.mask_index = mask_start + pixel;
  found.offset_index = 2 * mask_start + pixel;

  Tap<Index>& tap = found.tap;
  tap.state = tap.EXISTS;
  tap.mask = mask ? widen(mask[found.mask_index]) : 1.f;
  tap.column = chunk.origin + position * chunk.position_stride + number * chunk.tap_stride +
               group * shape.depth;
  Index y = pixel, p = number;
  const Index x = shape.output_width.peel(y), q = shape.filter_width.peel(p);
  const T* moves = offset + found.offset_index;
  tap.land(shape, plane, shape.vertical.place(y, p, widen(moves[0])),
           shape.horizontal.place(x, q, widen(moves[pixels])));
  return found;
}

// Every thread of the block gives the tap that it located. Then `serve(tap, owner)` is called for
// each tap of this thread's team, and equally often in every thread. Thread `owner` gave the tap.
template <class Index, class Serve>
__device__ __forceinline__ void for_each_tap(const Tap<Index>& own, Teams teams, Serve serve) {
  __shared__ Tap<Index> taps[BLOCK];
  if (int(threadIdx.x) < teams.block_taps) taps[threadIdx.x] = own;
  __syncthreads();
  int owner = threadIdx.x >> teams.bits;
#pragma unroll 1
  do {
    serve(taps[owner], owner);
    owner += BLOCK >> teams.bits;
  } while (owner < teams.block_taps);
}

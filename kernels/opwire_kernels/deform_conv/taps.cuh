// Where taps land, and which threads serve them. columns.py describes the layouts.
//
// Locating a tap costs far more than moving a vector of its channels. So a block first locates its
// taps, one per thread, into shared memory. Then teams of threads take turns at those taps, and
// share out their channels.
#pragma once

#include "devices/common.cuh"

// Taps are numbered along this many positions, then by deformable group, then along the filter.
// So offsets are read in whole sectors, and the image mostly from the cache.
constexpr int RUN = 32;

struct Axis {
  i64 length;  // Of the image.
  i64 stride;
  i64 padding;
  i64 dilation;
  float limit;  // The least float that is not below `length`.

  __device__ __forceinline__ float place(i64 output, i64 tap, float offset) const {
    return float(output * stride - padding + tap * dilation) + offset;
  }
  __device__ __forceinline__ bool live(float place) const { return place > -1.f && place < limit; }
};

struct Geometry {
  Axis vertical;
  Axis horizontal;
  Divisor filter_width;
  Divisor taps;
  Divisor output_width;
  Divisor output_pixels;
  Divisor groups;  // Deformable ones.
  i64 depth;
};

struct Chunk {
  i64 first;
  i64 length;
  i64 pitch;
  i64 origin;
  i64 position_stride;
  i64 tap_stride;
};

// One tap of one deformable group, at one position. Its corners are numbered in reading order.
struct alignas(16) Tap {
  i64 column;  // Where its channels start in the columns.
  i64 first;   // Where those of its first corner start in the images.
  float down;  // How far past that corner it lies, from 0 to 1.
  float right;
  float mask;
  u32 state;         // EXISTS, and a bit for each corner that is inside the image.
  i64 mask_index;    // In the mask.
  i64 offset_index;  // Of its vertical offset; the horizontal one is a plane further.

  static constexpr u32 EXISTS = 16;  // Not set past the end of the chunk.

  __device__ __forceinline__ bool live() const { return state % EXISTS != 0; }
  __device__ __forceinline__ bool inside(int corner) const { return state >> corner & 1; }

  __device__ __forceinline__ i64 start(const Geometry& shape, int corner) const {
    return first + (corner / 2 * shape.horizontal.length + corner % 2) * shape.depth;
  }

  __device__ __forceinline__ float factor(int corner) const {
    return mask * (corner / 2 ? down : 1.f - down) * (corner % 2 ? right : 1.f - right);
  }

  // N channels of a corner, or zeros if it is outside the image.
  template <int N, class T>
  __device__ __forceinline__ Vector<T, N> read(const Geometry& shape, const T* channels,
                                               int corner) const {
    // A choice between whole words is one instruction; between vectors, one for each element.
    using Word = typename MachineWord<sizeof(T) * N>::type;
    const Word* source = reinterpret_cast<const Word*>(channels + start(shape, corner));
    Word word{};
    if (inside(corner)) word = *source;
    return load<N>(reinterpret_cast<const T*>(&word));
  }

  __device__ __forceinline__ void land(const Geometry& shape, i64 plane, float u, float v) {
    if (!shape.vertical.live(u) || !shape.horizontal.live(v)) return;
    down = u - floorf(u);
    right = v - floorf(v);
    const i64 row = i64(floorf(u)), left = i64(floorf(v));
    const i64 height = shape.vertical.length, width = shape.horizontal.length;
    first = ((plane * height + row) * width + left) * shape.depth;
    const u32 rows = (row >= 0 ? 0b0011 : 0) | (row + 1 < height ? 0b1100 : 0);
    const u32 columns = (left >= 0 ? 0b0101 : 0) | (left + 1 < width ? 0b1010 : 0);
    state |= rows & columns;
  }
};

// `mask` may be null.
template <class T>
__device__ __forceinline__ Tap locate(u64 index, const T* offset, const T* mask,
                                      const Geometry& shape, const Chunk& chunk) {
  Tap tap{};
  i64 run = index / RUN;
  const i64 group = shape.groups.peel(run);
  const i64 number = shape.taps.peel(run);
  const i64 position = run * RUN + index % RUN;
  if (position >= chunk.length) return tap;

  i64 sample = chunk.first + position;
  const i64 pixel = shape.output_pixels.peel(sample), pixels = shape.output_pixels.value;
  const i64 plane = sample * shape.groups.value + group;
  tap.state = Tap::EXISTS;
  tap.column = chunk.origin + position * chunk.position_stride + number * chunk.tap_stride +
               group * shape.depth;
  tap.mask_index = (plane * shape.taps.value + number) * pixels + pixel;
  tap.offset_index = 2 * tap.mask_index - pixel;
  tap.mask = mask ? widen(mask[tap.mask_index]) : 1.f;

  i64 y = pixel, p = number;
  const i64 x = shape.output_width.peel(y), q = shape.filter_width.peel(p);
  tap.land(shape, plane, shape.vertical.place(y, p, widen(offset[tap.offset_index])),
           shape.horizontal.place(x, q, widen(offset[tap.offset_index + pixels])));
  return tap;
}

struct Teams {
  int bits;        // A team is 2**bits neighbouring threads of one warp.
  int block_taps;  // A multiple of the teams in a block, and at most BLOCK.

  __device__ __forceinline__ int size() const { return 1 << bits; }
  __device__ __forceinline__ int member() const { return threadIdx.x & (size() - 1); }
};

// Calls `serve(tap)` for each tap of this thread's team, and equally often in every thread.
template <class T, class Serve>
__device__ __forceinline__ void for_each_tap(const T* offset, const T* mask, const Geometry& shape,
                                             const Chunk& chunk, Teams teams, Serve serve) {
  __shared__ Tap taps[BLOCK];
  if (int(threadIdx.x) < teams.block_taps) {
    const u64 index = u64(blockIdx.x) * teams.block_taps + threadIdx.x;
    taps[threadIdx.x] = locate(index, offset, mask, shape, chunk);
  }
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x >> teams.bits; i < teams.block_taps; i += BLOCK >> teams.bits) {
    serve(taps[i]);
  }
}

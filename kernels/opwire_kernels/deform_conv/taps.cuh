// Which thread takes which tap, and where that tap lands. columns.py describes the layouts.
#pragma once

#include "devices/common.cuh"

// Neighbouring teams take one tap of this many neighbouring positions, then the next deformable
// group, then the next tap. So offsets are read in whole sectors, and the image from the cache.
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

// A tap of one deformable group. A team of 2**team_bits threads shares out its channels.
struct Tap {
  bool exists;  // False in the threads past the end of the chunk.
  bool live;
  int member;        // Of the team.
  i64 column;        // Where its channels start in the columns.
  i64 mask_index;    // In the mask.
  i64 offset_index;  // Of its vertical offset; the horizontal one is a plane further.
  i64 corners[4];    // Where their channels start in the images.
  bool inside[4];
  float down, right;  // How far past its first corner it lies, from 0 to 1.
  float mask;

  __device__ __forceinline__ float factor(int corner) const {
    return mask * (corner / 2 ? down : 1.f - down) * (corner % 2 ? right : 1.f - right);
  }

  // N channels of a corner, or zeros if it is outside the image.
  template <int N, class T>
  __device__ __forceinline__ Vector<T, N> read(const T* images, int corner, i64 channel) const {
    return inside[corner] ? load<N>(images + corners[corner] + channel) : Vector<T, N>{};
  }

  __device__ __forceinline__ void land(const Geometry& shape, i64 plane, float u, float v) {
    live = shape.vertical.live(u) && shape.horizontal.live(v);
    if (!live) return;
    down = u - floorf(u);
    right = v - floorf(v);
    const i64 row = i64(floorf(u)), left = i64(floorf(v));
    const i64 height = shape.vertical.length, width = shape.horizontal.length;
    const i64 first = ((plane * height + row) * width + left) * shape.depth;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const int i = corner / 2, j = corner % 2;
      corners[corner] = first + (i * width + j) * shape.depth;
      inside[corner] = (i ? row + 1 < height : row >= 0) && (j ? left + 1 < width : left >= 0);
    }
  }
};

// This thread's tap. `mask` may be null.
template <class T>
__device__ __forceinline__ Tap find_tap(const T* offset, const T* mask, const Geometry& shape,
                                        const Chunk& chunk, int team_bits) {
  Tap tap{};
  tap.member = threadIdx.x & ((1 << team_bits) - 1);
  const u64 team = u64(thread_index()) >> team_bits;
  i64 run = team / RUN;
  const i64 group = shape.groups.peel(run);
  const i64 number = shape.taps.peel(run);
  const i64 position = run * RUN + team % RUN;
  tap.exists = position < chunk.length;
  if (!tap.exists) return tap;

  i64 sample = chunk.first + position;
  const i64 pixel = shape.output_pixels.peel(sample), pixels = shape.output_pixels.value;
  const i64 plane = sample * shape.groups.value + group;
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

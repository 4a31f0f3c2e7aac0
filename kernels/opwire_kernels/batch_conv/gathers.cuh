// The ways to read a tile of the image as a matrix of [word of the filter, output pixel].
//
// A warp reads a whole row of the tile at once, four pixels in each lane. They are neighbours if
// the gather is WIDE, and otherwise a warp apart. Pixels past the end may hold anything.
#pragma once

#include "batch_conv/geometry.cuh"
#include "batch_conv/products.cuh"

// Divides numbers up to 2^16 by one as small, with multiplier = ceil(2^32 / value).
struct SmallDivisor {
  u64 multiplier;
  u32 value;

  __device__ __forceinline__ u32 peel(u32& number) const {
    const u32 whole = u32(number * multiplier >> 32);
    const u32 remainder = number - whole * value;
    number = whole;
    return remainder;
  }
};

// The launch code sees to it that positions inside one convolution fit in 32 bits.
struct Image {
  Geometry geometry;
  SmallDivisor filter_height, filter_width, taps;
  u32 pixels;
  i64 words;  // of one convolution
};

// For a 1x1 filter with stride 1 and no padding, the image is the matrix.
template <bool WIDE_LOADS>
struct Pointwise {
  static constexpr bool WIDE = WIDE_LOADS;
  const Image& image;
  u32 pixel;

  __device__ __forceinline__ Pointwise(const Image& image, u32 first_pixel, const i32*)
      : image(image), pixel(first_pixel + threadIdx.x % WARP * (WIDE ? 4 : 1)) {}

  __device__ __forceinline__ Quad read(const i32* __restrict__ x, u32 word) const {
    const u32 row = word * image.pixels;
    if constexpr (WIDE) return load<4>(x + (row + min(pixel, image.pixels - 4)));
    Quad quad;
#pragma unroll
    for (int p = 0; p < 4; ++p) quad[p] = x[row + min(pixel + p * WARP, image.pixels - 1)];
    return quad;
  }
};

// Looks up `offsets`, the tile's table of [tap, pixel] from `tabulate_offsets`.
struct Tabulated {
  static constexpr bool WIDE = false;
  const Image& image;
  const i32* __restrict__ offsets;

  __device__ __forceinline__ Tabulated(const Image& image, u32, const i32* offsets)
      : image(image), offsets(offsets + threadIdx.x % WARP) {}

  __device__ __forceinline__ Quad read(const i32* __restrict__ x, u32 word) const {
    const u32 tap = image.taps.peel(word);
    Quad quad;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const i32 offset = offsets[tap * TILE_PIXELS + p * WARP];
      quad[p] = offset < 0 ? 0 : x[word * image.pixels + offset];
    }
    return quad;
  }
};

// Works each position out, which needs no table and no launch before it.
struct Windowed {
  static constexpr bool WIDE = false;
  const Image& image;
  // Of each pixel's first tap. Negative positions wrap, and so count as beyond the image.
  u32 rows[4], columns[4], offsets[4];

  __device__ __forceinline__ Windowed(const Image& image, u32 first_pixel, const i32*)
      : image(image) {
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const u32 pixel = first_pixel + threadIdx.x % WARP + p * WARP;
      const Geometry::Position corner = image.geometry.corner(pixel);
      rows[p] = u32(corner.row);
      columns[p] = u32(corner.column);
      offsets[p] = rows[p] * u32(image.geometry.width) + columns[p];
    }
  }

  __device__ __forceinline__ Quad read(const i32* __restrict__ x, u32 word) const {
    const Geometry& geometry = image.geometry;
    const u32 height = u32(geometry.height), width = u32(geometry.width);
    const u32 across = image.filter_width.peel(word) * u32(geometry.across.step);
    const u32 down = image.filter_height.peel(word) * u32(geometry.down.step);
    const u32 tap = word * image.pixels + down * width + across;
    Quad quad;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const bool inside = rows[p] + down < height && columns[p] + across < width;
      quad[p] = inside ? x[offsets[p] + tap] : 0;
    }
    return quad;
  }
};

// `offsets` is [tile, tap, pixel of the tile]. A tap in the padding gets -1.
__global__ void __launch_bounds__(TILE_PIXELS)
    tabulate_offsets(i32* __restrict__ offsets, i64 first_tile, Image image) {
  const Geometry& geometry = image.geometry;
  const i64 tile = first_tile + blockIdx.x / image.taps.value;
  const Geometry::Position corner = geometry.corner(tile * TILE_PIXELS + threadIdx.x);
  u32 tap = blockIdx.x % image.taps.value;
  const u64 column = corner.column + image.filter_width.peel(tap) * geometry.across.step;
  const u64 row = corner.row + tap * geometry.down.step;
  const bool inside = row < u64(geometry.height) && column < u64(geometry.width);
  offsets[thread_index()] = inside ? i32(row * geometry.width + column) : -1;
}

// Finds the image's word under each word of the filter, for one output pixel of tiled.cu.
#pragma once

#include "devices/cuda/common.cuh"

// Along one axis, tap k of output o reads the image at origin + o * stride + k * step.
// Negative positions wrap, and so count as beyond the image.
struct Axis {
  u32 length, origin, stride, step;
  ShortDivisor taps;

  __device__ __forceinline__ u32 first_position(int output) const {
    return origin + output * stride;
  }
};

// tiled.py ensures that positions inside one convolution fit in 31 bits.
struct Image {
  i64 words;  // of one convolution
  u32 pixels, output_pixels;
  u32 depth;  // Words in one filter.
  ShortDivisor output_width;
  Axis down, across;

  struct Position {
    u32 row, column;
  };

  // What the filter's first tap reads for an output pixel.
  __device__ __forceinline__ Position corner(int pixel) const {
    const int column = output_width.peel(pixel);
    return {down.first_position(pixel), across.first_position(column)};
  }

  struct Word {
    u32 row, column;  // in the filter
    u32 offset;       // in the image, from the corner
  };

  __device__ __forceinline__ Word locate(int word) const {
    const u32 column = across.taps.peel(word), row = down.taps.peel(word);
    return {row, column, word * pixels + row * down.step * across.length + column * across.step};
  }
};

// Compares every position with the image's edges.
class AnyWindow {
 public:
  struct Tap {
    u32 offset, down, across;
  };

  static __device__ __forceinline__ Tap tap(const Image& image, int word) {
    const Image::Word place = image.locate(word);
    return {place.offset, place.row * image.down.step, place.column * image.across.step};
  }

  __device__ __forceinline__ AnyWindow(const Image& image, const i32* x, int pixel)
      : image_(image), x_(x), corner_(image.corner(pixel)) {}

  __device__ __forceinline__ i32 read(const Tap& tap) const {
    const u32 height = image_.down.length, width = image_.across.length;
    const bool inside = corner_.row + tap.down < height && corner_.column + tap.across < width;
    return inside ? x_[corner_.row * width + corner_.column + tap.offset] : 0;
  }

 private:
  const Image& image_;
  const i32* x_;
  Image::Position corner_;
};

// Notes once which rows and columns of the filter fall in the padding, with a bit for each. A read
// then takes half the instructions. The filter's height and width must add up to 32 at most, and
// the offsets of corners and taps must fit in an i32, even those outside the image.
class SmallWindow {
 public:
  struct Tap {
    i32 offset;
    u32 row_and_column_bits;
  };

  static __device__ __forceinline__ Tap tap(const Image& image, int word) {
    const Image::Word place = image.locate(word);
    return {i32(place.offset), 1u << place.row << image.across.taps.value | 1u << place.column};
  }

  __device__ __forceinline__ SmallWindow(const Image& image, const i32* x, int pixel) {
    const Image::Position corner = image.corner(pixel);
    corner_ = settled(x + i32(corner.row * image.across.length + corner.column));
    outside_ = outside_bits(image.down, corner.row) << image.across.taps.value |
               outside_bits(image.across, corner.column);
    if (u32(pixel) >= image.output_pixels) outside_ = ~0u;
  }

  __device__ __forceinline__ i32 read(const Tap& tap) const {
    return outside_ & tap.row_and_column_bits ? 0 : corner_[tap.offset];
  }

 private:
  static __device__ __forceinline__ u32 outside_bits(const Axis& axis, u32 position) {
    u32 bits = 0, bit = 1;
#pragma unroll 1
    do {
      if (position >= axis.length) bits |= bit;
      position += axis.step;
      bit *= 2;
    } while (bit != 1u << axis.taps.value);
    return bits;
  }

  const i32* corner_;
  u32 outside_;
};

// Finds the pixel of the image under each tap of the filter.
#pragma once

#include "devices/cuda/common.cuh"

// Along one axis, tap k of output o reads the image at origin + o * stride + k * step.
struct Walk {
  i64 origin, stride, step;
};

struct Geometry {
  i64 height, width;
  Divisor output_width;
  Walk down, across;

  struct Position {
    i64 row, column;
  };

  // What the filter's first tap reads for an output pixel.
  __device__ __forceinline__ Position corner(i64 pixel) const {
    const i64 column = output_width.peel(pixel);
    return {down.origin + pixel * down.stride, across.origin + column * across.stride};
  }
};

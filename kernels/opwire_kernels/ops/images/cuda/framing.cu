// Copies RGB pixels into a dense image. It can crop and turn them, and put a border around them.
#include "devices/cuda/common.cuh"

constexpr int CHANNELS = 3;

struct Frame {
  Divisor width;  // The target's width.
  i64 pixels;
  i64 top, left, rows, columns;      // The part of the target that is not border.
  i64 start, row_step, column_step;  // Where that part lies in the source, in pixels.
  i64 fill[CHANNELS];
};

__global__ void __launch_bounds__(BLOCK) copy_pixels(i64 first_block, const u8* __restrict__ source,
                                                     u8* __restrict__ target, Frame frame) {
  const i64 pixel = (first_block + blockIdx.x) * BLOCK + threadIdx.x;
  if (pixel >= frame.pixels) return;
  i64 row = pixel;
  const i64 column = frame.width.peel(row) - frame.left;
  row -= frame.top;
  const bool inside = row >= 0 && row < frame.rows && column >= 0 && column < frame.columns;
  const i64 from = frame.start + row * frame.row_step + column * frame.column_step;
#pragma unroll
  for (int c = 0; c < CHANNELS; ++c) {
    target[pixel * CHANNELS + c] = inside ? source[from * CHANNELS + c] : u8(frame.fill[c]);
  }
}

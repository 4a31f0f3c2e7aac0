// Batch convolution of any shape, straight from memory.
//
// A thread sums one part of the filter for a few channels and pixels. There is one part, unless
// the results alone are too few to fill the GPU; `finish_parts` then adds the parts up in order.
#include "batch_conv/epilogue.cuh"
#include "batch_conv/geometry.cuh"

constexpr int PIXELS = 4;  // for each thread

// One of the filter's three axes, and how far a step along it moves.
struct FilterAxis {
  Divisor length;
  i64 image_channels, image_rows, image_columns, weights;
};

struct Division {
  // A thread's number is, from the slowest: convolution, channel block, part, lane.
  Divisor channel_blocks, parts, lanes;
  i64 threads;
  i64 in_channels, depth, part_depth;
  // Products are taken in runs along `inner`, which never moves between rows.
  FilterAxis inner, middle, outer;
};

// An operand is a float, an int8, or four int8 channels in a word.
__device__ __forceinline__ float multiply_add(float a, float b, float sum) {
  return fmaf(a, b, sum);
}
__device__ __forceinline__ i32 multiply_add(i8 a, i8 b, i32 sum) {
  return add(a * b, sum);
}
__device__ __forceinline__ i32 multiply_add(i32 a, i32 b, i32 sum) {
  return __dp4a(a, b, sum);
}

// Products that are neighbours along the inner axis: where they start, and how many there are.
struct Run {
  i64 channel = 0, row = 0, column = 0, weight = 0;
  i64 length;

  __device__ __forceinline__ Run(const Division& division, i64 first, i64 last) {
    i64 rest = first;
    const i64 start = division.inner.length.peel(rest);
    length = min(division.inner.length.value - start, last - first);
    move(division.inner, start);
    move(division.middle, division.middle.length.peel(rest));
    move(division.outer, rest);
  }

  __device__ __forceinline__ void move(const FilterAxis& axis, i64 steps) {
    channel += steps * axis.image_channels;
    row += steps * axis.image_rows;
    column += steps * axis.image_columns;
    weight += steps * axis.weights;
  }
};

// A run has sums of its own, so that the rounding errors of a large float filter stay small.
template <class Operand, class Sum, int CHANNELS>
__device__ __forceinline__ void add_run(Sum (&sums)[CHANNELS][PIXELS], const Operand* image,
                                        const Operand* const (&filters)[CHANNELS],
                                        const Geometry::Position (&corners)[PIXELS], const Run& run,
                                        const Geometry& geometry, const FilterAxis& inner) {
  u64 offsets[PIXELS], columns[PIXELS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const u64 row = corners[p].row + run.row, column = corners[p].column + run.column;
    offsets[p] = (run.channel * geometry.height + row) * geometry.width + column;
    // A row in the padding gets a column far outside, which leaves the loop one test.
    columns[p] = row < u64(geometry.height) ? column : u64(1) << 63;
  }
  const i64 image_step =
      inner.image_channels * geometry.height * geometry.width + inner.image_columns;
  Sum run_sums[CHANNELS][PIXELS] = {};
#pragma unroll 1
  for (i64 step = 0; step < run.length; ++step) {
    Operand values[PIXELS];
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
      const bool inside = columns[p] + step * inner.image_columns < u64(geometry.width);
      values[p] = inside ? image[offsets[p] + step * image_step] : Operand(0);
    }
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) {
      const Operand weight = filters[c][run.weight + step * inner.weights];
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) {
        run_sums[c][p] = multiply_add(weight, values[p], run_sums[c][p]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < CHANNELS * PIXELS; ++i) {
    Sum& sum = sums[i / PIXELS][i % PIXELS];
    sum = add(sum, run_sums[i / PIXELS][i % PIXELS]);
  }
}

// `partial_sums` is [row, part, pixel], or null if there is one part.
template <class Operand, class T, class Sum, int CHANNELS>
__global__ void __launch_bounds__(BLOCK, 2)
    direct(i64 first_block, const Operand* __restrict__ x, const Operand* __restrict__ weight,
           const Sum* __restrict__ bias, const T* __restrict__ z, T* __restrict__ y,
           Sum* __restrict__ partial_sums, Geometry geometry, Division division, Output output) {
  i64 convolution = first_block * BLOCK + thread_index();
  if (convolution >= division.threads) return;
  const i64 lane = division.lanes.peel(convolution);
  const i64 part = division.parts.peel(convolution);
  const i64 first_channel = division.channel_blocks.peel(convolution) * CHANNELS;
  const i64 first_row = convolution * output.channels + first_channel;
  const int channels = int(min(output.channels - first_channel, i64(CHANNELS)));

  // Channels and pixels past the end repeat the last one, and are not stored.
  const Operand* image = x + convolution * division.in_channels * geometry.height * geometry.width;
  const Operand* filters[CHANNELS];
#pragma unroll
  for (int c = 0; c < CHANNELS; ++c) {
    filters[c] = weight + (first_row + min(c, channels - 1)) * division.depth;
  }
  Geometry::Position corners[PIXELS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    corners[p] = geometry.corner(min(lane + p * division.lanes.value, output.pixels - 1));
  }

  Sum sums[CHANNELS][PIXELS] = {};
  const i64 last = min((part + 1) * division.part_depth, division.depth);
#pragma unroll 1
  for (i64 first = part * division.part_depth; first < last;) {
    const Run run(division, first, last);
    add_run(sums, image, filters, corners, run, geometry, division.inner);
    first += run.length;
  }

  // Registers cannot be indexed, and a copy of the epilogue for each is far too much code.
  __shared__ Sum staged[CHANNELS * PIXELS][BLOCK];
#pragma unroll
  for (int i = 0; i < CHANNELS * PIXELS; ++i) staged[i][threadIdx.x] = sums[i / PIXELS][i % PIXELS];
  const Epilogue<T, Sum> epilogue{bias, z, y, output};
#pragma unroll 1
  for (int i = 0; i < channels * PIXELS; ++i) {
    const i64 row = first_row + i / PIXELS, pixel = lane + i % PIXELS * division.lanes.value;
    if (pixel >= output.pixels) continue;
    const Sum sum = staged[i][threadIdx.x];
    if (partial_sums) {
      partial_sums[(row * division.parts.value + part) * output.pixels + pixel] = sum;
    } else {
      epilogue.finish(Vector<Sum, 1>{sum}, row, pixel);
    }
  }
}

template <class T, class Sum>
__global__ void __launch_bounds__(BLOCK)
    finish_parts(const Sum* __restrict__ partial_sums, const Sum* __restrict__ bias,
                 const T* __restrict__ z, T* __restrict__ y, i64 results, i64 parts, Divisor pixels,
                 Output output) {
  i64 row = thread_index();
  if (row >= results) return;
  const i64 pixel = pixels.peel(row);
  Sum sum = 0;
  for (i64 part = 0; part < parts; ++part) {
    sum = add(sum, partial_sums[(row * parts + part) * pixels.value + pixel]);
  }
  Epilogue<T, Sum>{bias, z, y, output}.finish(Vector<Sum, 1>{sum}, row, pixel);
}

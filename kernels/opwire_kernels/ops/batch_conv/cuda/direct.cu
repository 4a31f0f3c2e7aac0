// Batch convolution of any shape, straight from memory.
//
// A thread sums one part of the filter for a few channels and pixels. There is one part, unless
// the results alone are too few to fill the GPU; `finish_parts` then adds the parts up in order.
// A part that is too long for one launch is summed in rounds.
#include "ops/batch_conv/cuda/epilogue.cuh"
#include "ops/batch_conv/cuda/geometry.cuh"

constexpr int PIXELS = 4;  // for each thread
constexpr i64 MAX_RUN = 512;

// A place in the filter, or a move between two: where it is in the image, and among the weights.
struct Tap {
  u64 row, column, offset, weight;

  __device__ __forceinline__ void move(const Tap& step, u64 times = 1) {
    row += step.row * times;
    column += step.column * times;
    offset += step.offset * times;
    weight += step.weight * times;
  }
};

struct FilterAxis {
  Divisor length;
  Tap step;
};

struct Division {
  // A thread's number is, from the slowest: convolution, channel block, part, lane.
  Divisor channel_blocks, parts, lanes;
  i64 threads;
  i64 image_size, depth, part_depth;
  // Products are taken in runs along `inner`, which never moves between rows.
  FilterAxis inner, middle, outer;
};

// The operands of each part that one launch adds.
struct Round {
  i64 start, stop;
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

// Where a thread's pixels and channels start. Negative positions wrap, and so count as outside.
template <class Operand, int CHANNELS>
struct Sources {
  u64 rows[PIXELS], columns[PIXELS];
  const Operand* corners[PIXELS];
  const Operand* filters[CHANNELS];
};

// A run has sums of its own, so that the rounding errors of a large float filter stay small.
template <class Operand, class Sum, int CHANNELS>
__device__ __forceinline__ void add_run(Sum (&sums)[CHANNELS * PIXELS],
                                        const Sources<Operand, CHANNELS>& sources,
                                        const Geometry& geometry, Tap tap, const Tap& step,
                                        int length) {
  // For a row in the padding, use a column far outside the image. The loop then tests only columns.
  u64 columns[PIXELS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    columns[p] = sources.rows[p] + tap.row < u64(geometry.height) ? sources.columns[p] : 1ull << 63;
  }
  Sum run_sums[CHANNELS * PIXELS] = {};
#pragma unroll(CHANNELS == 1 ? 2 : 1)  // More would spill.
  for (; length > 0; --length, tap.move(step)) {
    Operand values[PIXELS];
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
      const bool inside = columns[p] + tap.column < u64(geometry.width);
      values[p] = inside ? sources.corners[p][i64(tap.offset)] : Operand(0);
    }
#pragma unroll
    for (int i = 0; i < CHANNELS * PIXELS; ++i) {
      const Operand weight = sources.filters[i / PIXELS][tap.weight];
      run_sums[i] = multiply_add(weight, values[i % PIXELS], run_sums[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < CHANNELS * PIXELS; ++i) sums[i] = add(sums[i], run_sums[i]);
}

template <class Operand, class Sum, int CHANNELS>
__device__ __forceinline__ void add_part(Sum (&sums)[CHANNELS * PIXELS],
                                         const Sources<Operand, CHANNELS>& sources,
                                         const Geometry& geometry, const Division& division,
                                         i64 part, const Round& round) {
  const FilterAxis &inner = division.inner, &middle = division.middle;
  i64 rest = part * division.part_depth + round.start;
  i64 left = min(round.stop - round.start, division.depth - rest);
  i64 along = inner.length.peel(rest), line = middle.length.peel(rest);
  Tap tap{};
  tap.move(inner.step, along);
  tap.move(middle.step, line);
  tap.move(division.outer.step, rest);
  while (left > 0) {
    const int length = int(min(min(inner.length.value - along, left), MAX_RUN));
    add_run(sums, sources, geometry, tap, inner.step, length);
    left -= length;
    along += length;
    tap.move(inner.step, length);
    if (along < inner.length.value) continue;
    along = 0;
    tap.move(inner.step, -inner.length.value);
    tap.move(middle.step);
    if (++line < middle.length.value) continue;
    line = 0;
    tap.move(middle.step, -middle.length.value);
    tap.move(division.outer.step);
  }
}

// `partial_sums` is [row, part, pixel], or null if there is one part.
// `carried` is [block, sum, thread]. It keeps a launch's sums between rounds, if there are several.
template <class Operand, class T, class Sum, int CHANNELS>
__global__ void __launch_bounds__(BLOCK, 2)
    direct(i64 first_block, const Operand* __restrict__ x, const Operand* __restrict__ weight,
           const Sum* __restrict__ bias, const float* __restrict__ channel_scales,
           const T* __restrict__ z, T* __restrict__ y, Sum* __restrict__ partial_sums,
           Geometry geometry, Division division, Output output, Round round,
           Sum* __restrict__ carried) {
  i64 convolution = first_block * BLOCK + thread_index();
  if (convolution >= division.threads) return;
  const i64 lane = division.lanes.peel(convolution);
  const i64 part = division.parts.peel(convolution);
  const i64 first_channel = division.channel_blocks.peel(convolution) * CHANNELS;
  const i64 first_row = convolution * output.channels + first_channel;
  const int channels = int(min(output.channels - first_channel, i64(CHANNELS)));

  // Channels and pixels past the end repeat the last one, and are not stored.
  Sources<Operand, CHANNELS> sources;
#pragma unroll
  for (int c = 0; c < CHANNELS; ++c) {
    sources.filters[c] = settled(weight + (first_row + min(c, channels - 1)) * division.depth);
  }
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const auto corner = geometry.corner(min(lane + p * division.lanes.value, output.pixels - 1));
    sources.rows[p] = corner.row;
    sources.columns[p] = corner.column;
    const u64 offset = sources.rows[p] * geometry.width + sources.columns[p];
    sources.corners[p] = settled(x + convolution * division.image_size + i64(offset));
  }
  Sum sums[CHANNELS * PIXELS] = {};
  add_part(sums, sources, geometry, division, part, round);
  if (carried) {
    carried += blockIdx.x * (CHANNELS * PIXELS * BLOCK) + threadIdx.x;
#pragma unroll
    for (int i = 0; i < CHANNELS * PIXELS; ++i) {
      if (round.start > 0) sums[i] = add(sums[i], carried[i * BLOCK]);
      carried[i * BLOCK] = sums[i];
    }
    if (round.stop < division.part_depth) return;
  }

  // The loop below cannot index registers, and unrolling it is too much code. So use shared memory.
  __shared__ Sum staged[CHANNELS * PIXELS][BLOCK];
#pragma unroll
  for (int i = 0; i < CHANNELS * PIXELS; ++i) staged[i][threadIdx.x] = sums[i];
  const Epilogue<T, Sum> epilogue{bias, channel_scales, z, y, output};
#pragma unroll 1
  for (int i = 0; i < channels * PIXELS; ++i) {
    const i64 row = first_row + i / PIXELS, pixel = lane + i % PIXELS * division.lanes.value;
    if (pixel >= output.pixels) continue;
    const Sum sum = staged[i][threadIdx.x];
    if (partial_sums) {
      partial_sums[(row * division.parts.value + part) * output.pixels + pixel] = sum;
    } else {
      epilogue.finish(Vector<Sum, 1>{sum}, Single(output, row, pixel));
    }
  }
}

template <class T, class Sum>
__global__ void __launch_bounds__(BLOCK)
    finish_parts(i64 first_block, const Sum* __restrict__ partial_sums,
                 const Sum* __restrict__ bias, const float* __restrict__ channel_scales,
                 const T* __restrict__ z, T* __restrict__ y, i64 results, i64 parts, Divisor pixels,
                 Output output) {
  i64 row = first_block * BLOCK + thread_index();
  if (row >= results) return;
  const i64 pixel = pixels.peel(row);
  Sum sum = 0;
  for (i64 part = 0; part < parts; ++part) {
    sum = add(sum, partial_sums[(row * parts + part) * pixels.value + pixel]);
  }
  Epilogue<T, Sum>{bias, channel_scales, z, y, output}.finish(Vector<Sum, 1>{sum},
                                                              Single(output, row, pixel));
}

// The bands of an axis and their weights. axes.py explains the integers, and cpu/tables.py does
// the same arithmetic on the CPU.
#pragma once

#include "devices/cuda/common.cuh"

enum Filter : i64 {
  POINT,
  LINEAR,
  CUBIC,
  LANCZOS,
  AREA,
  AREA_PAIR,
  ANTIALIASED_LINEAR,
  ANTIALIASED_CUBIC,
};

struct Axis {
  Filter filter;
  i64 inputs, outputs, input_pitch, output_pitch, offset, lowest, highest, transposed;
};

struct Band {
  i64 first, stop;
};

// For a positive denominator.
__device__ __forceinline__ i64 floor_divide(i64 numerator, i64 denominator) {
  return (numerator < 0 ? numerator - denominator + 1 : numerator) / denominator;
}

// a * b - c * d, where that is small though the products may not fit 64 bits.
__device__ __forceinline__ i64 small_difference(i64 a, i64 b, i64 c, i64 d) {
  return i64(u64(a) * u64(b) - u64(c) * u64(d));
}

// The indices s in 0..count-1 with lowest <= s * pitch - target * target_pitch <= highest.
__device__ __forceinline__ Band within(i64 target, i64 target_pitch, i64 pitch, i64 lowest,
                                       i64 highest, i64 count) {
  const i64 guess = i64(double(target) * double(target_pitch) / double(pitch));
  const i64 error = small_difference(target, target_pitch, guess, pitch);
  const i64 first = clamp<i64>(guess - floor_divide(-error - lowest, pitch), 0, count);
  return {first, clamp(guess + floor_divide(error + highest, pitch) + 1, first, count)};
}

__device__ __forceinline__ Band band_of(const Axis& axis, i64 target) {
  const i64 lowest = axis.offset + axis.lowest, highest = axis.offset + axis.highest;
  return axis.transposed
             ? within(target, axis.input_pitch, axis.output_pitch, -highest, -lowest, axis.outputs)
             : within(target, axis.output_pitch, axis.input_pitch, lowest, highest, axis.inputs);
}

__device__ __forceinline__ float sinc(float d) {
  return d == 0 ? 1 : sinpif(d) / (3.14159265f * d);
}

// An interpolating or antialiasing filter, at a distance within its radius.
__device__ __forceinline__ float curve(Filter filter, float distance) {
  const float d = fabsf(distance);
  if (filter == LINEAR || filter == ANTIALIASED_LINEAR) return 1 - d;
  if (filter == LANCZOS) return sinc(d) * sinc(d / 4);
  const float a = filter == CUBIC ? -0.75f : -0.5f;
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (d - 1) * (d - 2) * (d - 2);
}

// The weight of one tap, before any division by the sum of its output's weights.
__device__ __forceinline__ float tap_weight(const Axis& axis, i64 gap) {
  const i64 width = axis.output_pitch, overlap = min(width, gap + axis.input_pitch);
  if (axis.filter == POINT) return 1;
  if (axis.filter == AREA || axis.filter == AREA_PAIR) {
    const i64 end = axis.filter == AREA_PAIR && gap > 0 ? width : overlap;
    return float(end - max(gap, i64(0))) / float(width);
  }
  const i64 unit =
      axis.filter >= ANTIALIASED_LINEAR ? max(axis.input_pitch, width) : axis.input_pitch;
  return curve(axis.filter, float(gap) / float(unit));
}

// Between whole distances the curve is a cubic, so its mean over evenly spaced taps is its mean at
// two points, one standard deviation either side of their centre. That serves a band of any length.
__device__ __forceinline__ float antialiased_total(const Axis& axis, i64 input, i64 gap) {
  const i64 pitch = axis.input_pitch, unit = max(pitch, axis.output_pitch);
  float total = 0;
  for (i64 edge = axis.lowest - 1; edge < axis.highest; edge += unit) {
    const i64 first = max(-floor_divide(gap - edge, pitch), -input);
    const i64 stop = min(-floor_divide(gap - edge - unit, pitch), axis.inputs - input);
    if (stop <= first) continue;
    const float count = float(stop - first);
    const float centre = float(2 * gap + (first + stop - 1) * pitch) / float(2 * unit);
    const float spread = float(pitch) / float(unit) * sqrtf((count * count - 1) / 12);
    total +=
        count / 2 * (curve(axis.filter, centre - spread) + curve(axis.filter, centre + spread));
  }
  return total;
}

// The taps of one output from `gap` outwards, in steps of `step`.
__device__ __forceinline__ float outward_total(const Axis& axis, i64 gap, i64 step) {
  float total = 0;
#pragma unroll 1
  for (; axis.lowest <= gap && gap <= axis.highest; gap += step) total += tap_weight(axis, gap);
  return total;
}

// A[output, input], for a pair within the band.
__device__ __forceinline__ float weight_of(const Axis& axis, i64 output, i64 input) {
  const i64 pitch = axis.input_pitch;
  const i64 gap = small_difference(input, pitch, output, axis.output_pitch) - axis.offset;
  float weight = tap_weight(axis, gap);
  if (axis.filter >= ANTIALIASED_LINEAR) return weight / antialiased_total(axis, input, gap);
  if (axis.filter == AREA) return weight;
  // An edge pixel also takes the taps beyond it.
  if (input == 0) weight += outward_total(axis, gap - pitch, -pitch);
  if (input == axis.inputs - 1) weight += outward_total(axis, gap + pitch, pitch);
  if (axis.filter != LANCZOS) return weight;
  return weight / (outward_total(axis, gap, pitch) + outward_total(axis, gap - pitch, -pitch));
}

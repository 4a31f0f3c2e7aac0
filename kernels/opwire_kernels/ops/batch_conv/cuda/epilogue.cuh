// From a sum of products to a result: bias, residual, activation and requantisation.
// The _rn intrinsics are never fused into multiply-adds, so the GPU rounds as the CPU does.
#pragma once

#include "ops/batch_conv/cuda/quantise.cuh"

enum class Activation : i32 { IDENTITY, RELU, H_SWISH, SIGMOID, SILU };

// Where results go, and how they are scaled.
struct Output {
  i64 channels;  // of one group
  i64 pixels;
  Divisor all_channels;
  bool packed;
  bool bias_per_element;
  Activation activation;
  float sum_scale, z_scale;
  OutScale out_scale;

  // `row` counts channels through the whole batch.
  __device__ __forceinline__ i64 index(i64 row, i64 pixel) const {
    return packed ? ((row >> 2) * pixels + pixel) * 4 + (row & 3) : row * pixels + pixel;
  }
};

// The place of one result. `Piece` in pieces.cuh does the same for sixteen.
struct Single {
  i64 row, index;

  __device__ __forceinline__ Single(const Output& output, i64 row, i64 pixel)
      : row(row), index(output.index(row, pixel)) {}

  // From a tensor with the shape of the result.
  template <class T>
  __device__ __forceinline__ Vector<T, 1> read(const T* tensor) const {
    return {tensor[index]};
  }

  // From one value for each channel, given a pointer to that of `row`.
  template <class T>
  __device__ __forceinline__ Vector<T, 1> read_by_channel(const T* values) const {
    return {*values};
  }

  __device__ __forceinline__ void write(float* y, const Vector<float, 1>& values) const {
    y[index] = values[0];
  }
  __device__ __forceinline__ void write(i8* y, const Vector<float, 1>& values) const {
    store_rounded(y + index, values);
  }
};

__device__ __forceinline__ i32 add(i32 a, i32 b) {
  return i32(u32(a) + u32(b));
}
__device__ __forceinline__ float add(float a, float b) {
  return __fadd_rn(a, b);
}

// T and Sum are i8 and i32, or both float with scales of 1. `bias` and `z` may be null.
// `channel_scales`, unless it is null, takes the place of `output.sum_scale`.
template <class T, class Sum>
struct Epilogue {
  static constexpr bool QUANTISED = same_type<T, i8>;

  const Sum* __restrict__ bias;
  const float* __restrict__ channel_scales;
  const T* __restrict__ z;
  T* __restrict__ y;
  const Output& output;

  // `place` is a Single or a Piece, and says where the N results lie.
  template <int N, class Place>
  __device__ __forceinline__ void finish(Vector<Sum, N> sums, const Place& place) const {
    if (bias) {
      const Vector<Sum, N> terms =
          output.bias_per_element ? place.read(bias) : by_channel(bias, place);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] = add(sums[i], terms[i]);
    }
    Vector<float, N> values;
    if (QUANTISED && channel_scales) {
      const Vector<float, N> scales = by_channel(channel_scales, place);
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = __fmul_rn(float(sums[i]), scales[i]);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = __fmul_rn(float(sums[i]), output.sum_scale);
    }
    if (z) {
      const auto residual = place.read(z);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values[i] = __fadd_rn(values[i], __fmul_rn(float(residual[i]), output.z_scale));
      }
    }
    activate(values);
    if constexpr (QUANTISED) output.out_scale.divide(values);
    place.write(y, values);
  }

 private:
  template <class Value, class Place>
  __device__ __forceinline__ auto by_channel(const Value* vector, const Place& place) const {
    i64 row = place.row;
    return place.read_by_channel(vector + output.all_channels.peel(row));
  }

  template <int N>
  __device__ __forceinline__ void activate(Vector<float, N>& values) const {
    // The compiler would turn a flat chain of tests into a jump table, which costs a load.
    if (output.activation <= Activation::RELU) {
      if (output.activation == Activation::IDENTITY) return;
      // fmaxf is cheaper, but turns NaN into 0. That is right only for a quantised result.
#pragma unroll
      for (float& value : values.elements) {
        value = QUANTISED ? fmaxf(value, 0.f) : value < 0.f ? 0.f : value;
      }
    } else if (output.activation == Activation::H_SWISH) {
#pragma unroll
      for (float& value : values.elements) {
        const float gate = fminf(fmaxf(__fadd_rn(value, 3.f), 0.f), 6.f);
        value = __fmul_rn(__fmul_rn(value, gate), 1.f / 6.f);
      }
    } else {
#pragma unroll
      for (float& value : values.elements) {
        const float numerator = output.activation == Activation::SILU ? value : 1.f;
        value = __fdiv_rn(numerator, __fadd_rn(1.f, expf(-value)));
      }
    }
  }
};

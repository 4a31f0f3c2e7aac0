// From a sum of products to a result: bias, residual, activation and requantisation.
// The _rn intrinsics are never contracted, so every back end rounds alike.
#pragma once

#include "devices/common.cuh"

enum class Activation : i64 { IDENTITY, RELU, H_SWISH, SIGMOID };

// Where results go, and how they are scaled.
struct Output {
  i64 channels;  // of one group
  i64 pixels;
  Divisor all_channels;
  bool packed;
  bool bias_per_element;
  Activation activation;
  float sum_scale, z_scale, out_scale;

  // `row` counts channels through the whole batch.
  __device__ __forceinline__ i64 index(i64 row, i64 pixel) const {
    return packed ? ((row >> 2) * pixels + pixel) * 4 + (row & 3) : row * pixels + pixel;
  }
};

__device__ __forceinline__ i32 add(i32 a, i32 b) {
  return i32(u32(a) + u32(b));
}
__device__ __forceinline__ float add(float a, float b) {
  return __fadd_rn(a, b);
}

template <int N>
__device__ __forceinline__ void activate(Vector<float, N>& values, Activation activation) {
  if (activation == Activation::RELU) {
#pragma unroll
    for (float& value : values.elements) value = value < 0.f ? 0.f : value;
  } else if (activation == Activation::H_SWISH) {
#pragma unroll
    for (float& value : values.elements) {
      const float gate = clamp(__fadd_rn(value, 3.f), 0.f, 6.f);
      value = __fmul_rn(__fmul_rn(value, gate), 1.f / 6.f);
    }
  } else if (activation == Activation::SIGMOID) {
#pragma unroll
    for (float& value : values.elements) value = __fdiv_rn(1.f, __fadd_rn(1.f, expf(-value)));
  }
}

// T and Sum are i8 and i32, or both float with scales of 1. `bias` and `z` may be null.
template <class T, class Sum>
struct Epilogue {
  const Sum* __restrict__ bias;
  const T* __restrict__ z;
  T* __restrict__ y;
  const Output& output;

  // Finishes N results that are neighbours in memory: PACK channels of each of N / PACK pixels.
  template <int PACK = 1, int N>
  __device__ __forceinline__ void finish(Vector<Sum, N> sums, i64 row, i64 pixel) const {
    const i64 index = output.index(row, pixel);
    if (bias) add_bias<PACK>(sums, row, index);
    Vector<float, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = __fmul_rn(float(sums[i]), output.sum_scale);
    if (z) {
      const Vector<T, N> residual = load<N>(z + index);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values[i] = __fadd_rn(values[i], __fmul_rn(float(residual[i]), output.z_scale));
      }
    }
    activate(values, output.activation);
    Vector<T, N> results;
#pragma unroll
    for (int i = 0; i < N; ++i) results[i] = to_result(values[i]);
    store(y + index, results);
  }

 private:
  template <int PACK, int N>
  __device__ __forceinline__ void add_bias(Vector<Sum, N>& sums, i64 row, i64 index) const {
    if (output.bias_per_element) {
      const Vector<Sum, N> terms = load<N>(bias + index);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] = add(sums[i], terms[i]);
    } else {
      const Vector<Sum, PACK> terms = load<PACK>(bias + output.all_channels.peel(row));
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] = add(sums[i], terms[i % PACK]);
    }
  }

  __device__ __forceinline__ T to_result(float value) const {
    if constexpr (same_type<T, float>) {
      return value;
    } else {
      return T(max(-128, min(__float2int_rn(__fdiv_rn(value, output.out_scale)), 127)));
    }
  }
};

// The last steps of a quantised result: dividing by `out_scale`, and rounding to int8.
#pragma once

#include "devices/cuda/common.cuh"

struct OutScale {
  float value;
  // 1 / value, correctly rounded. It is 0 if the call's scales are so extreme that a step of the
  // short way below could overflow or underflow.
  float reciprocal;

  // The short way multiplies by the reciprocal and corrects by the remainder, which takes a third
  // of a division's instructions. Its result always rounds to the same int8 as the true quotient:
  // tests/kernels/batch_conv/test_quantise.py has the proof.
  template <int N>
  __device__ __forceinline__ void divide(Vector<float, N>& numbers) const {
    if (reciprocal != 0.f) {
#pragma unroll
      for (float& number : numbers.elements) {
        const float estimate = __fmul_rn(number, reciprocal);
        number = fmaf(fmaf(-estimate, value, number), reciprocal, estimate);
      }
    } else {
#pragma unroll
      for (float& number : numbers.elements) number = __fdiv_rn(number, value);
    }
  }
};

// Rounds halves to even, saturates, and turns NaN into 0.
__device__ __forceinline__ i8 round_to_int8(float number) {
  return i8(max(-128, min(__float2int_rn(number), 127)));
}

// The same for four numbers, as the bytes of a word.
__device__ __forceinline__ u32 round_to_word(const float* numbers) {
  u32 word = 0;
#if defined(__CUDACC_RTC__) && __CUDA_ARCH__ >= 750
#pragma unroll
  for (int i = 2; i >= 0; i -= 2) {
    // Moves the word up by two bytes, and saturates two results into the bytes below.
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;"
        : "+r"(word)
        : "r"(__float2int_rn(numbers[i + 1])), "r"(__float2int_rn(numbers[i])));
  }
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) word |= u32(u8(round_to_int8(numbers[i]))) << 8 * i;
#endif
  return word;
}

template <int N>
__device__ __forceinline__ void store_rounded(i8* target, const Vector<float, N>& numbers) {
  if constexpr (N == 1) {
    *target = round_to_int8(numbers[0]);
  } else {
    Vector<u32, N / 4> words;
#pragma unroll
    for (int i = 0; i < N / 4; ++i) words[i] = round_to_word(&numbers[4 * i]);
    store(reinterpret_cast<u32*>(target), words);
  }
}

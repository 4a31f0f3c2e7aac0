// The int8 tensor-core product: sums[16, 8] += a[16, 32] * b[32, 8], shared by a whole warp.
//
// With g = lane / 4, t = lane % 4, and a word being four steps of the inner length:
//   a[i]    is row g + 8 * (i % 2), word t + 4 * (i / 2)
//   b[i]    is column g, word t + 4 * i
//   sums[i] is row g + 8 * (i / 2), column 2 * t + i % 2
// Without `.satfinite`, the sums wrap.
#pragma once

#include "devices/cuda/common.cuh"

#ifdef __CUDACC_RTC__
__device__ __forceinline__ void mma_m8n8k16(i32& sum0, i32& sum1, i32 a, i32 b) {
#if __CUDA_ARCH__ >= 750
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(sum0), "+r"(sum1)
               : "r"(a), "r"(b));
#else
  __trap();  // Older cards compile the module for its dp4a kernels alone.
#endif
}

__device__ __forceinline__ void mma_m16n8k32(i32 (&sums)[4], const i32 (&a)[4], const i32 (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

__device__ __forceinline__ void mma(i32 (&sums)[4], const i32 (&a)[4], const i32 (&b)[2]) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#pragma unroll
  for (int i = 0; i < 4; ++i) mma_m8n8k16(sums[i % 2 * 2], sums[i % 2 * 2 + 1], a[i], b[i / 2]);
#else
  mma_m16n8k32(sums, a, b);
#endif
}

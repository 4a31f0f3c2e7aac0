// Types and helpers for every kernel. NVRTC has no standard library, so none is used.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr int BLOCK = 256;  // Threads in a block of GpuRun.launch_over.
constexpr int WARP = 32;
constexpr u32 FULL_WARP = 0xffffffffu;

template <class A, class B>
constexpr bool same_type = false;
template <class A>
constexpr bool same_type<A, A> = true;

// This thread's number in a one-dimensional grid.
__device__ __forceinline__ i64 thread_index() {
  return i64(blockIdx.x) * blockDim.x + threadIdx.x;
}

// N elements that move in one access, so their address must be a multiple of their size.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T elements[N];
  __device__ __forceinline__ T& operator[](int i) { return elements[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return elements[i]; }
};

// A built-in type of BYTES bytes, which moves in one access. A copy of an array would be split up.
template <int BYTES>
struct MachineWord {
  using type = uint4;
};
template <>
struct MachineWord<8> {
  using type = uint2;
};
template <>
struct MachineWord<4> {
  using type = u32;
};
template <>
struct MachineWord<2> {
  using type = u16;
};
template <>
struct MachineWord<1> {
  using type = u8;
};

template <int N, class T>
__device__ __forceinline__ Vector<T, N> load(const T* source) {
  using Word = typename MachineWord<sizeof(T) * N>::type;
  Vector<T, N> vector;
#pragma unroll
  for (int i = 0; i < int(sizeof(vector) / sizeof(Word)); ++i) {
    reinterpret_cast<Word*>(&vector)[i] = reinterpret_cast<const Word*>(source)[i];
  }
  return vector;
}

template <class T, int N>
__device__ __forceinline__ void store(T* target, const Vector<T, N>& vector) {
  using Word = typename MachineWord<sizeof(T) * N>::type;
#pragma unroll
  for (int i = 0; i < int(sizeof(vector) / sizeof(Word)); ++i) {
    reinterpret_cast<Word*>(target)[i] = reinterpret_cast<const Word*>(&vector)[i];
  }
}

// Arithmetic runs in float, or in double for double.
template <class T>
__device__ __forceinline__ auto widen(T value) {
  if constexpr (same_type<T, __half>) {
    return __half2float(value);
  } else if constexpr (same_type<T, __nv_bfloat16>) {
    return __bfloat162float(value);
  } else if constexpr (same_type<T, double>) {
    return value;
  } else {
    return float(value);
  }
}

// To a float type, rounding to nearest. Each operator has its own rule for integers.
template <class T, class Wide>
__device__ __forceinline__ T narrow(Wide value) {
  if constexpr (same_type<T, __half>) {
    return __float2half_rn(value);
  } else if constexpr (same_type<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    static_assert(same_type<T, Wide>);
    return value;
  }
}

template <class T>
__device__ __forceinline__ T clamp(T value, T lowest, T highest) {
  return value < lowest ? lowest : value > highest ? highest : value;
}

// Divides any non-negative i64 by a number that the host knows, without the slow 64-bit
// division (Granlund and Montgomery, 1994). Python's `divisor` fills it in.
struct Divisor {
  i64 value;
  u64 multiplier;
  i64 shift;

  __device__ __forceinline__ i64 quotient(i64 number) const {
    return i64((__umul64hi(u64(number), multiplier) + u64(number)) >> int(shift));
  }

  // Divides `number` in place and returns the remainder. Repeated, it splits a flat index by axis.
  __device__ __forceinline__ i64 peel(i64& number) const {
    const i64 whole = quotient(number);
    const i64 remainder = number - whole * value;
    number = whole;
    return remainder;
  }
};

// A cheaper Divisor, for numbers below 2^31. Python's `short_divisor` fills it in.
struct ShortDivisor {
  i32 value;
  u32 multiplier;
  i32 shift;

  __device__ __forceinline__ i32 quotient(i32 number) const {
    return i32((u32(u64(u32(number)) * multiplier >> 32) + u32(number)) >> shift);
  }

  __device__ __forceinline__ i32 peel(i32& number) const {
    const i32 whole = quotient(number);
    const i32 remainder = number - whole * value;
    number = whole;
    return remainder;
  }
};

// Hides how a pointer to global memory was computed, so that the compiler keeps it in registers.
// Otherwise it computes the pointer again at every guarded access.
template <class T>
__device__ __forceinline__ T* settled(T* pointer) {
#ifdef __CUDACC_RTC__
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// Every lane gets the sum over its group of LANES neighbours. The whole warp must call it.
template <int LANES = WARP, class T>
__device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(FULL_WARP, value, distance);
  }
  return value;
}

#ifdef __CUDACC_RTC__
// The block's dynamic shared memory, 16-byte aligned.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ uint4 dynamic_shared_words[];
  return reinterpret_cast<T*>(dynamic_shared_words);
}
#endif

// The part of CUDA C++ that the kernels use, for g++. It is included before each .cu file.
#pragma once

#include <math.h>

#include <climits>
#include <cstring>

#include "runtime.h"
#include "tensor_cores.h"

// Kernels get internal linkage: ASan puts no red zones around the weak statics of a template.
#define __global__ static
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

#define EMULATOR_VECTORS(name, type)                              \
  struct alignas(2 * sizeof(type)) name##2 {                      \
    type x, y;                                                    \
  };                                                              \
  struct alignas(4 * sizeof(type)) name##4 {                      \
    type x, y, z, w;                                              \
  };                                                              \
  inline name##2 make_##name##2(type x, type y) {                 \
    return {x, y};                                                \
  }                                                               \
  inline name##4 make_##name##4(type x, type y, type z, type w) { \
    return {x, y, z, w};                                          \
  }
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}
template <class T>
T __ldg(const T* address) {
  return *address;
}
template <class T>
T* dynamic_shared() {
  return static_cast<T*>(emulator::dynamic_shared_memory());
}

// Threads take turns, so a plain update is atomic.
template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}
template <class T>
T atomicMin(T* address, T value) {
  const T old = *address;
  *address = min(old, value);
  return old;
}
template <class T>
T atomicMax(T* address, T value) {
  const T old = *address;
  *address = max(old, value);
  return old;
}

// Modules are compiled without contraction, so each of these rounds once.
inline float __fadd_rn(float a, float b) {
  return a + b;
}
inline float __fsub_rn(float a, float b) {
  return a - b;
}
inline float __fmul_rn(float a, float b) {
  return a * b;
}
inline float __fdiv_rn(float a, float b) {
  return a / b;
}
inline float __int2float_rn(int value) {
  return float(value);
}
inline float sinpif(float x) {
  return x == rintf(x) ? 0.f : float(sin(M_PI * x));
}

namespace emulator {
// CUDA's conversion intrinsics saturate, and turn NaN into 0.
inline int saturate(float whole) {
  if (whole != whole) return 0;
  return whole >= 0x1p31f ? INT_MAX : whole <= -0x1p31f ? INT_MIN : int(whole);
}

template <class To, class From>
To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

template <class T>
T shuffle(unsigned mask, T value, int source_lane, int site) {
  const LaneData* lanes = warp_exchange(mask, &value, sizeof value, site);
  if (source_lane < WARP_SIZE) memcpy(&value, lanes[source_lane].bytes, sizeof value);
  return value;
}

inline unsigned ballot(unsigned mask, bool vote, int site) {
  const LaneData* lanes = warp_exchange(mask, &vote, sizeof vote, site);
  unsigned votes = 0;
  for (int i = 0; i < WARP_SIZE; ++i) votes |= unsigned(lanes[i].bytes[0]) << i;
  return votes;
}
}  // namespace emulator

inline int __float2int_rn(float value) {
  return emulator::saturate(nearbyintf(value));
}
inline int __float2int_rz(float value) {
  return emulator::saturate(truncf(value));
}
inline int __float2int_rd(float value) {
  return emulator::saturate(floorf(value));
}
inline unsigned __float_as_uint(float value) {
  return emulator::bit_cast<unsigned>(value);
}
inline int __float_as_int(float value) {
  return emulator::bit_cast<int>(value);
}
inline float __uint_as_float(unsigned bits) {
  return emulator::bit_cast<float>(bits);
}
inline float __int_as_float(int bits) {
  return emulator::bit_cast<float>(bits);
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return unsigned((static_cast<unsigned long long>(high) << 32 | low) >> (shift & 31));
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const auto bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  }
  return result;
}

inline int __dp4a(int a, int b, int sum) {
  unsigned wrapping = sum;
  for (int bit = 0; bit < 32; bit += 8) {
    wrapping += static_cast<signed char>(a >> bit) * static_cast<signed char>(b >> bit);
  }
  return int(wrapping);
}

#define __syncthreads() emulator::block_barrier(__LINE__)
#define __syncwarp() void(emulator::ballot(~0u, true, __LINE__))
#define __ballot_sync(mask, vote) emulator::ballot(mask, vote, __LINE__)
#define __any_sync(mask, vote) (emulator::ballot(mask, vote, __LINE__) != 0)
#define __all_sync(mask, vote) (emulator::ballot(mask, vote, __LINE__) == ~0u)
#define __shfl_sync(mask, value, source) emulator::shuffle(mask, value, (source) & 31, __LINE__)
#define __shfl_down_sync(mask, value, distance) \
  emulator::shuffle(mask, value, emulator::lane() + (distance), __LINE__)
#define __shfl_xor_sync(mask, value, bits) \
  emulator::shuffle(mask, value, emulator::lane() ^ (bits), __LINE__)

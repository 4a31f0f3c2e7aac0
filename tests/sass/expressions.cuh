// What the entries of expressions.py are written in. Every value travels as 32 bits.
#include "devices/cuda/common.cuh"

// PTX, in which %0 is the result, and %1, %2 and %3 are a, b and c.
#define PTX(text)                                               \
  [&] {                                                         \
    u32 result;                                                 \
    asm("{" text ";}" : "=r"(result) : "r"(a), "r"(b), "r"(c)); \
    return result;                                              \
  }()

template <class T>
__device__ T as(u32 bits) {
  return reinterpret_cast<T&>(bits);
}

#define F as<float>
#define H as<__half2>
#define B as<__nv_bfloat162>

template <class T>
__device__ u32 bits_of(T value) {
  if constexpr (sizeof(T) == 2) {
    return reinterpret_cast<u16&>(value);
  } else {
    static_assert(sizeof(T) == 4);
    return reinterpret_cast<u32&>(value);
  }
}

// So that both halves of 64 bits decide the result.
__device__ u32 fold(u64 value) {
  return u32(value) ^ u32(value >> 32);
}

__device__ u64 wide(u32 high, u32 low) {
  return u64(high) << 32 | low;
}

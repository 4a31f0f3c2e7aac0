// Converts between the common dtypes, through float.
#include "devices/cuda/common.cuh"

constexpr int VECTORS_PER_THREAD = 4;

template <class Target, class Source>
__device__ __forceinline__ Target convert(Source element, float scale, float shift) {
  const float value = __fadd_rn(__fmul_rn(widen(element), scale), shift);
  // __float2int_rn saturates, and turns NaN into 0.
  if constexpr (same_type<Target, i32>) {
    return __float2int_rn(value);
  } else if constexpr (same_type<Target, i8>) {
    return i8(clamp(__float2int_rn(value), -128, 127));
  } else if constexpr (same_type<Target, u8>) {
    return u8(clamp(__float2int_rn(value), 0, 255));
  } else {
    return narrow<Target>(value);
  }
}

// The wider side moves 16 bytes at a time, so a warp's accesses are dense on both sides.
template <class Source, class Target>
__global__ void __launch_bounds__(BLOCK)
    cast(i64 first_block, const Source* __restrict__ x, Target* __restrict__ y, i64 size,
         float scale, float shift) {
  constexpr int N = 16 / (sizeof(Source) > sizeof(Target) ? sizeof(Source) : sizeof(Target));
  constexpr int TILE = VECTORS_PER_THREAD * BLOCK * N;
  const i64 tile = i64(u32(first_block) + blockIdx.x) * TILE;
  if (tile + TILE > size) {
#pragma unroll 4
    for (i64 i = tile + threadIdx.x; i < size; i += BLOCK)
      y[i] = convert<Target>(x[i], scale, shift);
    return;
  }
  const i64 first = tile + threadIdx.x * N;
  Vector<Source, N> loaded[VECTORS_PER_THREAD];
#pragma unroll
  for (int step = 0; step < VECTORS_PER_THREAD; ++step) {
    loaded[step] = load<N>(x + first + step * BLOCK * N);
  }
#pragma unroll
  for (int step = 0; step < VECTORS_PER_THREAD; ++step) {
    Vector<Target, N> converted;
#pragma unroll
    for (int i = 0; i < N; ++i) converted[i] = convert<Target>(loaded[step][i], scale, shift);
    store(y + first + step * BLOCK * N, converted);
  }
}

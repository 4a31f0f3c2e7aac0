// Weighted sums over a band of sources in global memory, and their way back to the tensor's type.
#pragma once

#include "ops/resize/cuda/bands.cuh"

// The integer types that are summed.
template <class T>
constexpr bool is_signed = same_type<T, i8> || same_type<T, i16>;
template <class T>
constexpr bool is_unsigned = same_type<T, u8> || same_type<T, u16>;

// Integers round halves away from zero, and saturate.
template <class T>
__device__ __forceinline__ T finish(float sum) {
  if constexpr (is_signed<T> || is_unsigned<T>) {
    constexpr float COUNT = 1 << 8 * sizeof(T), LOWEST = is_signed<T> ? -COUNT / 2 : 0;
    const float value = fminf(fmaxf(sum, LOWEST), LOWEST + COUNT - 1);
    // Adding a whole half would carry the float just below 0.5 up to 1.
    constexpr float HALF = 0.49999997f;
    return T(__float2int_rz(value + (LOWEST < 0 ? copysignf(HALF, value) : HALF)));
  } else {
    return narrow<T>(sum);
  }
}

// The sums of VECTORS vectors of N elements, which share their weights. Nothing past the end of a
// band is touched, since a weight of zero would still spread a NaN.
template <class T, int N, int VECTORS>
struct Sums {
  using Offsets = u32[VECTORS];  // Of each vector, in elements from the start of a tap.

  // Converting an integer to a float is slow. But the bits of an unsigned one already are a float,
  // a denormal of 2^-149 times its value. Scaling the weights and then the sums undoes that, and
  // rounds nothing.
  static constexpr bool DENORMAL = is_unsigned<T>;
  static constexpr float WEIGHT_SCALE = DENORMAL ? 0x1p100f : 1, SUM_SCALE = DENORMAL ? 0x1p49f : 1;

  Vector<float, N> scaled[VECTORS];

  __device__ __forceinline__ Vector<float, N> total(int v) const {
    Vector<float, N> sums;
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = scaled[v][i] * SUM_SCALE;
    return sums;
  }

  // Adds `count` taps that lie `stride` apart, with the weights of `band` times `factor`.
  __device__ __forceinline__ void add(const T* source, const Offsets& offsets, i64 stride,
                                      const Table& table, u32 band, int count, float factor) {
    factor *= WEIGHT_SCALE;
#pragma unroll 1
    for (; count > CHUNK; count -= CHUNK, band += table.pitch, source += CHUNK * stride) {
      add_chunk<0>(source, offsets, stride, load<CHUNK>(table.weights(band)->elements), CHUNK,
                   factor);
    }
    if (count == 0) return;
    add_chunk<0>(source, offsets, stride, load<CHUNK>(table.weights(band)->elements), count,
                 factor);
  }

  // Each tap loads, lets the later taps run, and only then adds. So all the loads of a chunk are in
  // flight at once, and a short band issues no instructions for the taps that it lacks.
  template <int TAP>
  __device__ __forceinline__ void add_chunk(const T* source, const Offsets& offsets, i64 stride,
                                            const Weights& weights, int count, float factor) {
    Vector<T, N> values[VECTORS];
    source = settled(source);
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) values[v] = load<N>(source + offsets[v]);
    if constexpr (TAP + 1 < CHUNK) {
      if (TAP + 1 < count)
        add_chunk<TAP + 1>(source + stride, offsets, stride, weights, count, factor);
    }
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
#pragma unroll
      for (int i = 0; i < N; ++i) scaled[v][i] += factor * weights[TAP] * as_float(values[v], i);
    }
  }

  __device__ __forceinline__ static float as_float(const Vector<T, N>& values, int i) {
    if constexpr (sizeof(T) == 1 && N > 1) {  // The compiler unpacks bytes in more steps than this.
      const u32 word = reinterpret_cast<const u32*>(&values)[i / 4];
      if constexpr (DENORMAL) return __uint_as_float(__byte_perm(word, 0, 0x4440 + i % 4));
      return float(i32(word << (24 - i % 4 * 8)) >> 24);
    } else if constexpr (DENORMAL) {
      return __uint_as_float(values[i]);
    } else {
      return widen(values[i]);
    }
  }
};

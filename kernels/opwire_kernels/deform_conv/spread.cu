// Takes the gradient of the columns back to the images, the offsets and the mask, in one pass.
//
// The gradient of the images is a scatter. Float sums depend on the order in which their terms
// arrive. Double sums do not: a first pass finds each element's largest term, and a second rounds
// its terms to a grid so far below that peak that a double holds any partial sum exactly.
#include "deform_conv/taps.cuh"

template <int N>
__device__ __forceinline__ void add_atomically(float* sums, const Vector<float, N>& terms) {
#if __CUDA_ARCH__ >= 900
  if constexpr (N == 4) {
    atomicAdd(reinterpret_cast<float4*>(sums), make_float4(terms[0], terms[1], terms[2], terms[3]));
  } else
#endif
  {
#pragma unroll
    for (int i = 0; i < N; ++i) atomicAdd(sums + i, terms[i]);
  }
}

// The bits of floats without their signs order as their magnitudes do.
template <int N>
__device__ __forceinline__ void raise_peaks(u32* peaks, const Vector<float, N>& terms) {
#pragma unroll
  for (int i = 0; i < N; ++i) atomicMax(peaks + i, __float_as_uint(terms[i]) & 0x7fffffffu);
}

// Adding `shifter` and taking it away again drops the bits below the grid. `headroom` is 3 times
// a power of two that is no less than the count of terms. A NaN or an infinity passes through, and
// then decides the sum in any order.
template <int N>
__device__ __forceinline__ void add_exactly(double* sums, const u32* peaks, float headroom,
                                            const Vector<float, N>& terms) {
  const Vector<u32, N> peak = load<N>(peaks);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const u32 exponent = clamp(peak[i] >> 23, 1u, 254u);
    const double shifter = double(__uint_as_float(exponent << 23)) * headroom;
    atomicAdd(sums + i, (terms[i] + shifter) - shifter);
  }
}

// Sums over channels of the gradient times the sample, and times its two slopes.
struct TapGradient {
  float sample = 0.f, down = 0.f, right = 0.f;

  template <class T, int N>
  __device__ __forceinline__ void add(const Tap& tap, const T* images, i64 channel,
                                      const Vector<float, N>& grad) {
    Vector<T, N> corners[4];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      corners[corner] = tap.read<N>(images, corner, channel);
    }
    const float a = tap.down, b = tap.right;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float x00 = widen(corners[0][i]), x01 = widen(corners[1][i]);
      const float x10 = widen(corners[2][i]), x11 = widen(corners[3][i]);
      const float upper = (1.f - b) * x00 + b * x01, lower = (1.f - b) * x10 + b * x11;
      sample += grad[i] * ((1.f - a) * upper + a * lower);
      down += grad[i] * ((1.f - b) * (x10 - x00) + b * (x11 - x01));
      right += grad[i] * ((1.f - a) * (x01 - x00) + a * (x11 - x10));
    }
  }

  // The whole warp must call it.
  __device__ __forceinline__ void sum_over_team(int team_bits) {
    for (int distance = 1; distance < 1 << team_bits; distance *= 2) {
      sample += __shfl_xor_sync(FULL_WARP, sample, distance);
      down += __shfl_xor_sync(FULL_WARP, down, distance);
      right += __shfl_xor_sync(FULL_WARP, right, distance);
    }
  }
};

// Results that are not wanted are null. With `peaks` but no `sums`, it finds the peaks.
template <class T, class Sum, int N>
__global__ void __launch_bounds__(BLOCK)
    spread_columns(const T* __restrict__ images, const T* __restrict__ offset,
                   const T* __restrict__ mask, const float* __restrict__ columns,
                   T* __restrict__ offset_grad, T* __restrict__ mask_grad, Sum* sums, u32* peaks,
                   float headroom, Geometry shape, Chunk chunk, int team_bits) {
  const Tap tap = find_tap(offset, mask, shape, chunk, team_bits);
  const i64 depth = tap.live ? shape.depth : 0;
  TapGradient gradient;
#pragma unroll 1
  for (i64 channel = tap.member * N; channel < depth; channel += N << team_bits) {
    const Vector<float, N> grad = load<N>(columns + tap.column + channel);
    if (mask_grad) gradient.add(tap, images, channel, grad);
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      if (!tap.inside[corner]) continue;
      const i64 element = tap.corners[corner] + channel;
      Vector<float, N> terms;
#pragma unroll
      for (int i = 0; i < N; ++i) terms[i] = tap.factor(corner) * grad[i];
      if constexpr (same_type<Sum, float>) {
        if (sums) add_atomically(sums + element, terms);
      } else if (sums) {
        add_exactly(sums + element, peaks + element, headroom, terms);
      } else if (peaks) {
        raise_peaks(peaks + element, terms);
      }
    }
  }
  if (!mask_grad) return;
  gradient.sum_over_team(team_bits);
  if (!tap.exists || tap.member != 0) return;
  mask_grad[tap.mask_index] = narrow<T>(gradient.sample);
  offset_grad[tap.offset_index] = narrow<T>(tap.mask * gradient.down);
  offset_grad[tap.offset_index + shape.output_pixels.value] = narrow<T>(tap.mask * gradient.right);
}

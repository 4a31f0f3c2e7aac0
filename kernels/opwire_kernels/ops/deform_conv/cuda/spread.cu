// Takes the gradient of the columns back to the images, the offsets and the mask, in one pass.
//
// The gradient of the images is summed with atomic adds, so a float sum depends on their order.
// The deterministic algorithm sums exactly, in doubles: a first pass finds each element's largest
// term (its peak), and a second rounds the terms just enough that no partial sum needs rounding.
#include "ops/deform_conv/cuda/taps.cuh"

constexpr int RESIDENT_BLOCKS = 4;  // Without it, the compiler spills registers to fit more.

// Adding `shifter` and taking it away again rounds off a term's low bits. `headroom` is 3 times
// a power of two that is no less than the count of terms. A NaN or an infinity passes through, and
// then decides the sum in any order.
__device__ __forceinline__ double round_below(u32 peak, float headroom, float term) {
  const u32 exponent = clamp(peak >> 23, 1u, 254u);
  const double shifter = double(__uint_as_float(exponent << 23)) * headroom;
  return (term + shifter) - shifter;
}

template <int N>
__device__ __forceinline__ void scatter(float* sums, u32*, float, i64 element, float factor,
                                        const Vector<float, N>& grad) {
#if __CUDA_ARCH__ >= 900
  if constexpr (N == 4) {
    atomicAdd(reinterpret_cast<float4*>(sums + element),
              make_float4(factor * grad[0], factor * grad[1], factor * grad[2], factor * grad[3]));
  } else
#endif
  {
#pragma unroll
    for (int i = 0; i < N; ++i) atomicAdd(sums + element + i, factor * grad[i]);
  }
}

__device__ __forceinline__ void scatter(double* sums, u32* peaks, float headroom, i64 element,
                                        float factor, const Vector<float, 1>& grad) {
  const float term = factor * grad[0];
  if (sums) {
    atomicAdd(sums + element, round_below(peaks[element], headroom, term));
  } else {  // Without their signs, the bits of floats order as their magnitudes do.
    atomicMax(peaks + element, __float_as_uint(term) & 0x7fffffffu);
  }
}

// Sums over channels of the gradient times the sample, and times its two slopes.
struct TapGradient {
  float sample, down, right;

  // The tap lies `a` below its first corner, and `b` to the right.
  template <class T, int N>
  __device__ __forceinline__ void add(const Corners<T, N>& corners, float a, float b,
                                      const Vector<float, N>& grad) {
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
  __device__ __forceinline__ void sum_over(Teams teams) {
    for (int distance = 1; distance < teams.size(); distance *= 2) {
      sample += __shfl_xor_sync(FULL_WARP, sample, distance);
      down += __shfl_xor_sync(FULL_WARP, down, distance);
      right += __shfl_xor_sync(FULL_WARP, right, distance);
    }
  }
};

// Results that are not wanted are null. With `peaks` but no `sums`, it finds the peaks.
//
// It takes the first `channels` of a deformable group. If further launches take the others, then
// N is 1, and `carried` has three floats for each tap, which keep its sums from one to the next.
template <class T, class Sum, int N, class Index>
__global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    spread_columns(i64 first_block, const T* __restrict__ images, const T* __restrict__ offset,
                   const T* __restrict__ mask, const float* __restrict__ columns,
                   T* __restrict__ offset_grad, T* __restrict__ mask_grad, float* carried,
                   Sum* sums, u32* peaks, float headroom, int channels, Geometry<Index> shape,
                   Chunk<Index> chunk, Teams teams) {
  __shared__ TapGradient gradients[BLOCK];
  const Located<Index> own = locate(first_block, offset, mask, shape, chunk, teams);
  for_each_tap(own.tap, teams, [&](Tap<Index> tap, int owner) {
    const Index depth = tap.live() ? channels : 0;
    TapGradient gradient{};
#pragma unroll 1
    for (Index channel = teams.member() * N; channel < depth; channel += teams.size() * N) {
      const Vector<float, N> grad = load<N>(columns + (tap.column + channel));
      if (mask_grad) {
        gradient.add(tap.template read<N>(shape, images, channel), tap.down, tap.right, grad);
      }
      if (!sums && !peaks) continue;
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const Index element = tap.first + channel + tap.distance(shape, corner);
        if (tap.inside(corner)) scatter(sums, peaks, headroom, element, tap.factors[corner], grad);
      }
    }
    if (!mask_grad) return;
    gradient.sum_over(teams);
    if (teams.member() == 0) gradients[owner] = gradient;
  });
  if (!mask_grad) return;

  // Each thread stores the gradients of the tap that it located, so a warp fills whole sectors.
  __syncthreads();
  if (!own.tap.state) return;
  TapGradient gradient = gradients[threadIdx.x];
  if (N == 1 && carried) {
    float* sum = carried + 3 * teams.tap_number<i64>(first_block);
    gradient = {sum[0] += gradient.sample, sum[1] += gradient.down, sum[2] += gradient.right};
  }
  mask_grad[own.mask_index] = narrow<T>(gradient.sample);
  T* slopes = offset_grad + own.offset_index;
  slopes[0] = narrow<T>(own.tap.mask * gradient.down);
  slopes[shape.output_pixels.value] = narrow<T>(own.tap.mask * gradient.right);
}

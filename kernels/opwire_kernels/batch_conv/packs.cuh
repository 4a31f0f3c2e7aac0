// Putting four channels into one word, as NCHW4 has them.
#pragma once

#include "batch_conv/tile.cuh"

// From a word of four pixels for each channel, to a word of four channels for each pixel.
__device__ __forceinline__ Quad transpose_bytes(const Quad& channels) {
  Quad pixels;
#pragma unroll
  for (int p = 0; p < 4; p += 2) {
    const u32 interleave = p == 0 ? 0x5140 : 0x7362;
    const u32 low = __byte_perm(channels[0], channels[1], interleave);
    const u32 high = __byte_perm(channels[2], channels[3], interleave);
    pixels[p] = __byte_perm(low, high, 0x5410);
    pixels[p + 1] = __byte_perm(low, high, 0x7632);
  }
  return pixels;
}

// [outer, channels, inner] bytes to [outer, packs, inner] words, with zeros for missing channels.
struct Packing {
  i64 threads;
  Divisor packs;
  Divisor lanes;  // Threads along `inner`.
  int missing_channels;
  bool wide;  // A thread makes four words, and not one.

  __device__ __forceinline__ void run(const i8* __restrict__ source, i32* __restrict__ target,
                                      i64 thread) const {
    if (thread >= threads) return;
    const i64 pack = lanes.quotient(thread);
    // Each earlier pack took four channels of the source, less those that are missing.
    i64 first = thread + 3 * pack * u32(lanes.value);
    int present = 4;
    if (missing_channels) {
      i64 outer = pack;
      if (packs.peel(outer) == packs.value - 1) present -= missing_channels;
      first -= outer * missing_channels * lanes.value;
    }
    if (wide) {
      const Quad words = read(reinterpret_cast<const i32*>(source) + first, present);
      store(target + 4 * thread, transpose_bytes(words));
    } else {
      target[thread] = transpose_bytes(read(source + first, present))[0];
    }
  }

 private:
  template <class T>
  __device__ __forceinline__ Quad read(const T* first, int present) const {
    Quad channels;
    first = settled(first);
#pragma unroll
    for (int c = 0; c < 4; ++c, first += u32(lanes.value))
      channels[c] = c == 0 || c < present ? *first : 0;
    return channels;
  }
};

// One launch serves both tensors: the first `x_blocks` blocks pack x, and the rest the weight.
__global__ void __launch_bounds__(BLOCK)
    pack_channels(const i8* __restrict__ x, const i8* __restrict__ weight,
                  i32* __restrict__ packed_x, i32* __restrict__ packed_weight, u32 x_blocks,
                  Packing x_packing, Packing weight_packing) {
  if (blockIdx.x < x_blocks) {
    x_packing.run(x, packed_x, i64(blockIdx.x) * BLOCK + threadIdx.x);
  } else {
    weight_packing.run(weight, packed_weight, i64(blockIdx.x - x_blocks) * BLOCK + threadIdx.x);
  }
}

// Putting four channels into one word, as NCHW4 has them.
#pragma once

#include "ops/batch_conv/cuda/tile.cuh"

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
// An item is the four channels of one pack at four positions if `wide`, and otherwise at one.
struct Packing {
  static constexpr int ITEMS_PER_THREAD = 4;

  i64 items;
  Divisor packs;
  Divisor pack_items;  // Items in one pack.
  int missing_channels;
  bool wide;

  __device__ __forceinline__ void run(const i8* __restrict__ source, i32* __restrict__ target,
                                      u32 block) const {
    const i64 first = i64(block) * (BLOCK * ITEMS_PER_THREAD) + threadIdx.x;
    if (wide) {
      pack(reinterpret_cast<const i32*>(source), target, first);
    } else {
      pack(reinterpret_cast<const u8*>(source), target, first);
    }
  }

 private:
  // T holds an item's positions of one channel.
  template <class T>
  __device__ __forceinline__ void pack(const T* source, i32* target, i64 first) const {
    const int left = int(min(items - first, i64(BLOCK * ITEMS_PER_THREAD)));
    // Every load starts before any is used.
    Quad channels[ITEMS_PER_THREAD] = {};
#pragma unroll
    for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
      if (i * BLOCK < left) read(channels[i], source, first + i * BLOCK);
    }
    target += first * sizeof(T);
#pragma unroll
    for (int i = 0; i < ITEMS_PER_THREAD; ++i, target += BLOCK * sizeof(T)) {
      if (i * BLOCK >= left) return;
      const Quad words = transpose_bytes(channels[i]);
      if constexpr (sizeof(T) == 1) {
        *target = words[0];
      } else {
        store(target, words);
      }
    }
  }

  template <class T>
  __device__ __forceinline__ void read(Quad& channels, const T* source, i64 item) const {
    const u32 pitch = u32(pack_items.value);
    i64 pack = pack_items.quotient(item);
    // `item` counts one channel for each earlier pack. Skip the other three too.
    source += item + 3 * pack * pitch;
    if (missing_channels == 0) {
#pragma unroll
      for (int c = 0; c < 4; ++c) channels[c] = source[i64(pitch) * c];
    } else {
      const bool last = packs.peel(pack) == packs.value - 1;
      source -= pack * missing_channels * pitch;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        if (!last || c < 4 - missing_channels) channels[c] = source[i64(pitch) * c];
      }
    }
  }
};

// One grid serves both tensors: the first `x_blocks` blocks pack x, and the rest the weight.
__global__ void __launch_bounds__(BLOCK)
    pack_channels(i64 first_block, const i8* __restrict__ x, const i8* __restrict__ weight,
                  i32* __restrict__ packed_x, i32* __restrict__ packed_weight, u32 x_blocks,
                  Packing x_packing, Packing weight_packing) {
  const u32 block = u32(first_block) + blockIdx.x;
  if (block < x_blocks) {
    x_packing.run(x, packed_x, block);
  } else {
    weight_packing.run(weight, packed_weight, block - x_blocks);
  }
}

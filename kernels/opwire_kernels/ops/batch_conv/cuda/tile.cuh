// A block's tile of the matrix product, as it lies in shared memory.
// Every operand is a word: four int8 input channels.
#pragma once

#include "devices/cuda/common.cuh"

constexpr int TILE_CHANNELS = 64;
constexpr int TILE_PIXELS = 128;
constexpr int TILE_DEPTH = 16;  // Words that are multiplied between barriers.
constexpr int TILE_THREADS = 256;

using Pair = Vector<i32, 2>;
using Quad = Vector<i32, 4>;

// The number of this thread's warp. The shuffle tells the compiler that all lanes have the same
// value, so whatever depends on it is computed once per warp and uses no per-thread register.
__device__ __forceinline__ int warp_number() {
  return __shfl_sync(FULL_WARP, int(threadIdx.x / WARP), 0);
}

// As `settled`, for shared memory. Otherwise the address is computed again in every step.
template <class T>
__device__ __forceinline__ T* settled_shared(T* pointer) {
#ifdef __CUDACC_RTC__
  u32 address = u32(__cvta_generic_to_shared(pointer));
  asm volatile("" : "+r"(address));
  pointer = static_cast<T*>(__cvta_shared_to_generic(address));
#endif
  return pointer;
}

// The part of the result that a block computes. A row is a channel, counted through the batch.
struct Tile {
  i64 first_row;
  int first_pixel;
  int channels, pixels;
};

// The padding keeps the lanes of every access in different banks.
struct alignas(16) Operands {
  static constexpr int WORD_PITCH = TILE_PIXELS + 4;
  static constexpr int HALF_PITCH = (TILE_CHANNELS + 2) * 8;

  i32 pixels[TILE_DEPTH][WORD_PITCH];
  i32 weights[TILE_DEPTH / 8][HALF_PITCH / 8][8];  // [word / 8][channel][word % 8]
};

// Two channels of two pixels are neighbours, because that is what a lane gets from `mma`.
struct alignas(16) TileSums {
  i32 channel_pairs[TILE_CHANNELS / 2][TILE_PIXELS][2];

  // Pixels swap places, within their 16, to avoid bank conflicts. Padding would do that too, but
  // would leave an sm_75 room for only one block.
  __device__ __forceinline__ i32* at(int pair, int pixel) {
    return channel_pairs[pair][pixel ^ (pixel >> 3 & 2) ^ (pair & 3) * 4];
  }
};

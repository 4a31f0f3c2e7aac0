// A block's tile of the matrix product, and the two ways to multiply it.
// Every operand is a word: four int8 input channels.
#pragma once

#include "batch_conv/mma.cuh"

constexpr int TILE_CHANNELS = 64;
constexpr int TILE_PIXELS = 128;
constexpr int TILE_DEPTH = 16;  // Words that are multiplied between barriers.
constexpr int TILE_THREADS = 128;

using Quad = Vector<i32, 4>;

// Rows are padded so that no access in `Dp4a` or `Mma`, and no store, meets a bank conflict.
struct alignas(16) Operands {
  i32 weights[TILE_DEPTH][TILE_CHANNELS + 8];
  i32 pixels[TILE_DEPTH][TILE_PIXELS + 4];
};

// A thread's share of the tile: two quads of channels by two quads of pixels. A warp has every
// channel of 32 pixels.
struct Sums {
  Quad quads[2][4][2] = {};  // [channel quad][channel][pixel quad], each with four pixels

  static __device__ __forceinline__ int first_channel(int quad) {
    return quad * 32 + threadIdx.x % WARP / 4 * 4;
  }
  static __device__ __forceinline__ int first_pixel(int quad, int lane_in_four = threadIdx.x % 4) {
    return threadIdx.x / WARP * 32 + quad * 16 + lane_in_four * 4;
  }
};

struct Dp4a {
  static __device__ __forceinline__ void multiply(Sums& sums, const Operands& operands) {
#pragma unroll 2
    for (int word = 0; word < TILE_DEPTH; ++word) {
#pragma unroll
      for (int block = 0; block < 4; ++block) {
        const int down = block / 2, across = block % 2;
        const Quad weights = load<4>(&operands.weights[word][Sums::first_channel(down)]);
        const Quad pixels = load<4>(&operands.pixels[word][Sums::first_pixel(across)]);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          i32& sum = sums.quads[down][i / 4][across][i % 4];
          sum = __dp4a(weights[i / 4], pixels[i % 4], sum);
        }
      }
    }
  }
};

// Any channel may stand in a row of `mma`, and any pixel in a column. They are dealt out so that
// operands load as quads, and each sum lands in the thread that `Sums` gives it to.
struct Mma {
  static __device__ __forceinline__ void multiply(Sums& sums, const Operands& operands) {
    const int column = threadIdx.x % WARP / 4;
    const int first_pixel = Sums::first_pixel(column % 2, column / 2);
#pragma unroll
    for (int step = 0; step < TILE_DEPTH; step += 8) {
      const int word = step + threadIdx.x % 4;
      const Quad pixels[2] = {load<4>(&operands.pixels[word][first_pixel]),
                              load<4>(&operands.pixels[word + 4][first_pixel])};
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const int down = pair / 2, channel = pair % 2 * 2;
        const int first_channel = Sums::first_channel(down) + channel;
        const auto low = load<2>(&operands.weights[word][first_channel]);
        const auto high = load<2>(&operands.weights[word + 4][first_channel]);
        multiply_pair(sums.quads[down][channel], sums.quads[down][channel + 1],
                      {low[0], low[1], high[0], high[1]}, pixels);
      }
    }
  }

 private:
  static __device__ __forceinline__ void multiply_pair(Quad (&upper)[2], Quad (&lower)[2],
                                                       const i32 (&weights)[4],
                                                       const Quad (&pixels)[2]) {
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      i32 fragment[4] = {upper[0][p], upper[1][p], lower[0][p], lower[1][p]};
      mma(fragment, weights, {pixels[0][p], pixels[1][p]});
      upper[0][p] = fragment[0];
      upper[1][p] = fragment[1];
      lower[0][p] = fragment[2];
      lower[1][p] = fragment[3];
    }
  }
};

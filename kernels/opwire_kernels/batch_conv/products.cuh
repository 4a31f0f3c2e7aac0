// A block's tile of the matrix product, and the two ways to multiply it.
// Every operand is a word: four int8 input channels.
#pragma once

#include "batch_conv/mma.cuh"

constexpr int TILE_CHANNELS = 64;
constexpr int TILE_PIXELS = 128;
constexpr int TILE_DEPTH = 16;  // Words that are multiplied between barriers.
constexpr int TILE_THREADS = 128;

using Quad = Vector<i32, 4>;

// The padding puts four neighbouring rows in different banks.
struct alignas(16) Operands {
  i32 weights[TILE_DEPTH][TILE_CHANNELS + 8];
  i32 pixels[TILE_DEPTH][TILE_PIXELS + 8];
};

// Padding would leave an sm_75 room for only one block, so rows swap their eights of pixels.
struct alignas(16) TileSums {
  i32 rows[TILE_CHANNELS][TILE_PIXELS];

  __device__ __forceinline__ i32* at(int channel, int pixel) {
    return &rows[channel][pixel ^ (channel / 2 % 4 * 8)];
  }
};

// In both products a warp sums every channel of 32 pixels, with its lanes in 8 rows of 4.
struct LanePlace {
  const int first_pixel = threadIdx.x / WARP * 32;
  const int row = threadIdx.x % WARP / 4;
  const int column = threadIdx.x % 4;
};

// A thread sums two quads of channels by two quads of pixels.
class Dp4a : LanePlace {
 public:
  __device__ __forceinline__ void multiply(const Operands& operands) {
#pragma unroll 2
    for (int word = 0; word < TILE_DEPTH; ++word) {
#pragma unroll
      for (int block = 0; block < 4; ++block) {
        const Quad weights = load<4>(&operands.weights[word][channel(block)]);
        const Quad pixels = load<4>(&operands.pixels[word][pixel(block)]);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          i32& sum = sums_[block][i / 4][i % 4];
          sum = __dp4a(weights[i / 4], pixels[i % 4], sum);
        }
      }
    }
  }

  __device__ __forceinline__ void write(TileSums& tile) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      store(tile.at(channel(i / 4) + i % 4, pixel(i / 4)), sums_[i / 4][i % 4]);
    }
  }

 private:
  __device__ __forceinline__ int channel(int block) const { return block / 2 * 32 + row * 4; }
  __device__ __forceinline__ int pixel(int block) const {
    return first_pixel + block % 2 * 16 + column * 4;
  }

  Quad sums_[4][4] = {};
};

// A warp sums 4 by 4 fragments of 16 channels by 8 pixels. A lane's two rows of a fragment stand
// for neighbouring channels, so that their weights come in one load.
class Mma : LanePlace {
 public:
  __device__ __forceinline__ void multiply(const Operands& operands) {
#pragma unroll
    for (int step = 0; step < TILE_DEPTH; step += 8) {
      const int word = step + column;
#pragma unroll
      for (int down = 0; down < 4; ++down) {
        const auto low = load<2>(&operands.weights[word][channel(down)]);
        const auto high = load<2>(&operands.weights[word + 4][channel(down)]);
#pragma unroll
        for (int across = 0; across < 4; ++across) {
          const int pixel = first_pixel + across * 8 + row;
          mma(sums_[down][across], {low[0], low[1], high[0], high[1]},
              {operands.pixels[word][pixel], operands.pixels[word + 4][pixel]});
        }
      }
    }
  }

  __device__ __forceinline__ void write(TileSums& tile) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int down = i / 4, across = i % 4, pixel = first_pixel + across * 8 + column * 2;
      const auto& sums = sums_[down][across];
      store(tile.at(channel(down), pixel), Vector<i32, 2>{sums[0], sums[1]});
      store(tile.at(channel(down) + 1, pixel), Vector<i32, 2>{sums[2], sums[3]});
    }
  }

 private:
  __device__ __forceinline__ int channel(int down) const { return down * 16 + row * 2; }

  i32 sums_[4][4][4] = {};
};

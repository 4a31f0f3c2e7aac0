// The two ways to multiply a tile. Each thread keeps 32 sums.
#pragma once

#include "ops/batch_conv/cuda/mma.cuh"
#include "ops/batch_conv/cuda/tile.cuh"

// A warp sums 8 channels of every pixel, with 4 pixels in each lane.
class Dp4a {
 public:
  static constexpr int BLOCKS_PER_SM = 2;

  __device__ __forceinline__ explicit Dp4a(const Operands& operands) : operands_(operands) {}

  __device__ __forceinline__ bool has_results(const Tile& tile) const {
    return channel_ < tile.channels;
  }

  __device__ __forceinline__ void multiply() {
#pragma unroll 1
    for (int first = 0; first < TILE_DEPTH; first += 4) add_four_words(first);
  }

  __device__ __forceinline__ void write(TileSums& tile) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int c = i / 2 * 2, p = i % 2 * 2;
      store(tile.at(channel_ / 2 + c / 2, pixel_ + p),
            Quad{sums_[c][p], sums_[c + 1][p], sums_[c][p + 1], sums_[c + 1][p + 1]});
    }
  }

 private:
  __device__ __forceinline__ void add_four_words(int first) {
    Quad pixels[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) pixels[i] = load<4>(&operands_.pixels[first + i][pixel_]);
#pragma unroll
    for (int c = 0; c < 8; ++c) {
      const Quad weights = load<4>(&operands_.weights[first >> 3][channel_ + c][first & 7]);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        sums_[c][i % 4] = __dp4a(weights[i / 4], pixels[i / 4][i % 4], sums_[c][i % 4]);
      }
    }
  }

  const Operands& operands_;
  const int channel_ = warp_number() * 8;
  const int pixel_ = threadIdx.x % WARP * 4;
  i32 sums_[8][4] = {};
};

// A warp sums 2 by 4 fragments, whose rows are 16 pixels and whose columns are 8 channels.
// We may choose which pixel is which row, and the order of a sum. They are chosen so that a lane's
// two rows, and its two words, are neighbours in memory: each pair then takes one load.
class Mma {
 public:
#if __CUDA_ARCH__ == 900
  static constexpr int BLOCKS_PER_SM = 4;
#else
  static constexpr int BLOCKS_PER_SM = 3;  // With fewer registers, code for other cards spills.
#endif

  __device__ __forceinline__ explicit Mma(const Operands& operands)
      : pixels_(settled_shared(&operands.pixels[member_ * 2][pixel(0)])),
        weights_(settled_shared(&operands.weights[0][first_channel_ + group_][member_ * 2])) {}

  __device__ __forceinline__ bool has_results(const Tile& tile) const {
    return first_channel_ < tile.channels;
  }

  __device__ __forceinline__ void multiply() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i32* pixels = pixels_ + half * 8 * Operands::WORD_PITCH;
#pragma unroll
      for (int down = 0; down < 2; ++down) {
        const Pair even = load<2>(pixels + down * 16);
        const Pair odd = load<2>(pixels + down * 16 + Operands::WORD_PITCH);
#pragma unroll
        for (int across = 0; across < 4; ++across) {
          const Pair weights = load<2>(weights_ + half * Operands::HALF_PITCH + across * 8 * 8);
          mma(sums_[down][across].elements, {even[0], even[1], odd[0], odd[1]}, weights.elements);
        }
      }
    }
  }

  __device__ __forceinline__ void write(TileSums& tile) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int down = i / 4, across = i % 4;
      // TileSums swaps pixels alike in channels that are eight apart, so one address serves four.
      i32* first = tile.at(first_channel_ / 2 + member_, pixel(down));
      store(first + across * 8 * TILE_PIXELS, sums_[down][across]);
    }
  }

 private:
  __device__ __forceinline__ int pixel(int down) const {
    return first_pixel_ + down * 16 + group_ * 2;
  }

  const int first_pixel_ = threadIdx.x / WARP % 4 * 32;
  const int first_channel_ = (warp_number() >> 2) * 32;
  // The g and t of mma.cuh.
  const int group_ = threadIdx.x % WARP / 4;
  const int member_ = threadIdx.x % 4;
  const i32* const pixels_;
  const i32* const weights_;
  Quad sums_[2][4] = {};
};

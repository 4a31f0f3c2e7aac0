// The ways to read a tile of the image as a matrix of [word of the filter, output pixel].
//
// `read` brings a thread's share of TILE_DEPTH words into registers, and `write` puts it into
// shared memory. Words past the filter's end get weights of zero, and pixels past the image's end
// are not stored, so both may hold anything. A word is four int8 channels.
#pragma once

#include "ops/batch_conv/cuda/packs.cuh"
#include "ops/batch_conv/cuda/taps.cuh"

struct NoTable {};

// For a 1x1 filter with stride 1 and no padding, the image is the matrix. A thread reads two words
// of four neighbouring pixels, so their number must be a multiple of 4.
// With PLANAR, the image is NCHW with a multiple of 4 channels, and is packed on the way.
template <bool PLANAR>
class Wide {
 public:
  using Table = NoTable;

  __device__ __forceinline__ Wide(const Image& image, const i32* x, const Tile& tile,
                                  Operands& operands, Table&)
      : image_(image), target_(settled_shared(&operands.pixels[word_][threadIdx.x % WARP * 4])) {
    const u32 pixel = tile.first_pixel + min(int(threadIdx.x % WARP * 4), tile.pixels - 4);
    x_ = settled(x + (PLANAR ? pixel / 4 : pixel));
  }

  __device__ __forceinline__ void read(u32 first) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const i32* pack = x_ + min(first + word_ + i, image_.depth - 1) * image_.pixels;
      if constexpr (PLANAR) {
        pack = settled(pack);
#pragma unroll
        for (u32 c = 0; c < 4; ++c) words_[i][c] = pack[c * (image_.pixels / 4)];
      } else {
        words_[i] = load<4>(pack);
      }
    }
  }

  __device__ __forceinline__ void write() const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      store(target_ + i * Operands::WORD_PITCH, PLANAR ? transpose_bytes(words_[i]) : words_[i]);
    }
  }

 private:
  const int word_ = warp_number() * 2;
  const Image& image_;
  i32* const target_;
  const i32* x_;
  Quad words_[2];
};

// In the other gathers a thread reads eight words of one pixel.
class OnePixel {
 public:
  __device__ __forceinline__ void write() const {
#pragma unroll
    for (int i = 0; i < WORDS; ++i) target_[i * Operands::WORD_PITCH] = words_[i];
  }

 protected:
  static constexpr int WORDS = TILE_DEPTH * TILE_PIXELS / TILE_THREADS;

  __device__ __forceinline__ explicit OnePixel(Operands& operands)
      : target_(settled_shared(&operands.pixels[word_][threadIdx.x % TILE_PIXELS])) {}

  static __device__ __forceinline__ int pixel(const Tile& tile) {
    return tile.first_pixel + threadIdx.x % TILE_PIXELS;
  }

  const int word_ = (warp_number() >> 2) * WORDS;
  i32* const target_;
  i32 words_[WORDS];
};

// As Wide<false>, for any number of pixels.
class Pointwise : public OnePixel {
 public:
  using Table = NoTable;

  __device__ __forceinline__ Pointwise(const Image& image, const i32* x, const Tile& tile,
                                       Operands& operands, Table&)
      : OnePixel(operands),
        image_(image),
        x_(settled(x + min(u32(pixel(tile)), image.pixels - 1))) {}

  __device__ __forceinline__ void read(u32 first) {
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      words_[i] = x_[min(first + word_ + i, image_.depth - 1) * image_.pixels];
    }
  }

 private:
  const Image& image_;
  const i32* x_;
};

// For any filter. Where a word lies is the same for every pixel, so the block works that out once
// and keeps it in a table. `Window` is one of those in taps.cuh.
template <class Window>
class Windowed : public OnePixel {
 public:
  struct alignas(16) Table {
    typename Window::Tap taps[TILE_THREADS];
  };

  __device__ __forceinline__ Windowed(const Image& image, const i32* x, const Tile& tile,
                                      Operands& operands, Table& table)
      : OnePixel(operands), image_(image), table_(table), window_(image, x, pixel(tile)) {}

  // The whole block must call it, with the words in order and a barrier between calls.
  __device__ __forceinline__ void read(u32 first) {
    const int entry = first % TILE_THREADS;
    if (entry == 0) {
      table_.taps[threadIdx.x] = Window::tap(image_, min(first + threadIdx.x, image_.depth - 1));
      __syncthreads();
    }
    const auto taps = load<WORDS>(&table_.taps[entry + word_]);
#pragma unroll
    for (int i = 0; i < WORDS; ++i) words_[i] = window_.read(taps[i]);
  }

 private:
  const Image& image_;
  Table& table_;
  const Window window_;
};

// Quantised batch convolution as a tiled matrix product, sums[channel, pixel] += weight * image.
// A Gather (gathers.cuh) reads the image and a Product (products.cuh) multiplies.
#include "batch_conv/epilogue.cuh"
#include "batch_conv/gathers.cuh"

struct Tiling {
  // A block's number is, from the slowest: pixel tile, convolution, channel tile.
  Divisor convolutions, channel_tiles;
  u32 depth;  // Words in one filter.
};

// A thread's share of the next operands, which is on its way while the last are multiplied.
// It holds four neighbouring words of the filter, and stores them four rows apart: that avoids
// bank conflicts, and the order of a sum is free.
template <class Gather>
class Prefetch {
 public:
  __device__ __forceinline__ void read(const i32* __restrict__ filters, int channels, u32 depth,
                                       const i32* __restrict__ x, const Gather& gather, u32 first) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 channel = min(weight_channel(half), channels - 1);
      weights_[half] = read_weights(filters + channel * depth, first + threadIdx.x % 4 * 4, depth);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Past the end the weights are zero, so any word of the image will do.
      pixels_[i] = gather.read(x, min(first + threadIdx.x / WARP * 4 + i, depth - 1));
    }
  }

  __device__ __forceinline__ void write(Operands& operands) const {
    const int lane = threadIdx.x % WARP;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      i32* weights = operands.weights[4 * i + threadIdx.x % 4];
      weights[weight_channel(0)] = weights_[0][i];
      weights[weight_channel(1)] = weights_[1][i];
      i32* pixels = operands.pixels[4 * i + threadIdx.x / WARP];
      if constexpr (Gather::WIDE) {
        store(pixels + 4 * lane, pixels_[i]);
      } else {
#pragma unroll
        for (int p = 0; p < 4; ++p) pixels[lane + p * WARP] = pixels_[i][p];
      }
    }
  }

 private:
  static __device__ __forceinline__ int weight_channel(int half) {
    return half * TILE_CHANNELS / 2 + threadIdx.x / 4;
  }

  static __device__ __forceinline__ Quad read_weights(const i32* filter, u32 word, u32 depth) {
    if (depth % 4 == 0) return word < depth ? load<4>(filter + word) : Quad{};
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; ++i) quad[i] = word + i < depth ? filter[word + i] : 0;
    return quad;
  }

  Quad weights_[2], pixels_[4];
};

// The part of the result that a block computes.
struct Tile {
  i64 first_row, first_pixel;
  int channels, pixels;
};

// Neighbouring threads store neighbouring pieces of PACK channels by PIXELS pixels.
template <int PACK, int PIXELS>
__device__ __forceinline__ void finish_pieces(TileSums& sums, const Tile& tile,
                                              const Epilogue<i8, i32>& epilogue) {
  constexpr int ACROSS = TILE_PIXELS / PIXELS, DOWN = TILE_THREADS / ACROSS;
  const int pixel = threadIdx.x % ACROSS * PIXELS;
  if (pixel >= tile.pixels) return;
#pragma unroll 1
  for (int channel = threadIdx.x / ACROSS * PACK; channel < tile.channels; channel += DOWN * PACK) {
    Vector<i32, PACK * PIXELS> piece;
#pragma unroll
    for (int c = 0; c < PACK; ++c) {
      const Vector<i32, PIXELS> row = load<PIXELS>(sums.at(channel + c, pixel));
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) piece[p * PACK + c] = row[p];
    }
    epilogue.finish<PACK>(piece, tile.first_row + channel, tile.first_pixel + pixel);
  }
}

__device__ __forceinline__ void finish_tile(TileSums& sums, const Tile& tile,
                                            const Epilogue<i8, i32>& epilogue) {
  const bool packed = epilogue.output.packed, aligned = epilogue.output.pixels % 4 == 0;
  if (packed && aligned) {
    finish_pieces<4, 4>(sums, tile, epilogue);
  } else if (packed) {
    finish_pieces<4, 1>(sums, tile, epilogue);
  } else if (aligned) {
    finish_pieces<1, 4>(sums, tile, epilogue);
  } else {
    finish_pieces<1, 1>(sums, tile, epilogue);
  }
}

// `offsets` starts at pixel tile `first_tile`, from which blocks count. Only `Tabulated` has one.
template <class Gather, class Product>
__global__ void __launch_bounds__(TILE_THREADS, 3)
    tiled(i64 first_block, i64 first_tile, const i32* __restrict__ offsets,
          const i32* __restrict__ x, const i32* __restrict__ weight, const i32* __restrict__ bias,
          const i8* __restrict__ z, i8* __restrict__ y, Image image, Tiling tiling, Output output) {
  __shared__ union {
    Operands operands;
    TileSums sums;
  } shared;

  i64 pixel_tile = first_block + blockIdx.x;
  const i64 first_channel = tiling.channel_tiles.peel(pixel_tile) * TILE_CHANNELS;
  const i64 convolution = tiling.convolutions.peel(pixel_tile);
  const i64 first_pixel = (first_tile + pixel_tile) * TILE_PIXELS;
  const Tile tile{convolution * output.channels + first_channel, first_pixel,
                  int(min(output.channels - first_channel, i64(TILE_CHANNELS))),
                  int(min(output.pixels - first_pixel, i64(TILE_PIXELS)))};
  if (offsets) offsets += pixel_tile * image.taps.value * TILE_PIXELS;
  const Gather gather(image, u32(first_pixel), offsets);
  x = settled(x + convolution * image.words);
  weight += tile.first_row * tiling.depth;

  Product product;
  Prefetch<Gather> next;
  next.read(weight, tile.channels, tiling.depth, x, gather, 0);
  for (u32 word = 0; word < tiling.depth; word += TILE_DEPTH) {
    next.write(shared.operands);
    __syncthreads();
    if (word + TILE_DEPTH < tiling.depth) {
      next.read(weight, tile.channels, tiling.depth, x, gather, word + TILE_DEPTH);
    }
    product.multiply(shared.operands);
    __syncthreads();
  }
  // The sums pass through shared memory, so that stores coalesce in either layout.
  product.write(shared.sums);
  __syncthreads();
  finish_tile(shared.sums, tile, {bias, z, y, output});
}

// [outer, channels, inner] bytes to [outer, packs, inner] words, with zeros for missing channels.
// A thread makes N neighbouring words; N divides `inner`.
template <int N>
__global__ void __launch_bounds__(BLOCK)
    pack_channels(const i8* __restrict__ source, i32* __restrict__ target, i64 words, i64 channels,
                  Divisor packs, Divisor inner) {
  const i64 word = thread_index() * N;
  if (word >= words) return;
  i64 outer = word;
  const i64 position = inner.peel(outer);
  const i64 first_channel = packs.peel(outer) * 4;
  const i8* first = source + (outer * channels + first_channel) * inner.value + position;
  Vector<i8, 4 * N> packed;
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    const bool present = first_channel + c < channels;
    const auto bytes = present ? load<N>(first + c * inner.value) : Vector<i8, N>{};
#pragma unroll
    for (int i = 0; i < N; ++i) packed[4 * i + c] = bytes[i];
  }
  store(reinterpret_cast<i8*>(target + word), packed);
}

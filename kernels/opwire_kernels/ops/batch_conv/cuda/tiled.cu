// Quantised batch convolution as a tiled matrix product, sums[channel, pixel] += weight * image.
// A Gather (gathers.cuh) reads the image, a Product (products.cuh) multiplies, and the results are
// finished in Pieces (pieces.cuh).
#include "ops/batch_conv/cuda/gathers.cuh"
#include "ops/batch_conv/cuda/pieces.cuh"
#include "ops/batch_conv/cuda/products.cuh"

// A block's number is, from the slowest: convolution, pixel tile, channel tile.
struct Tiling {
  Divisor pixel_tiles, channel_tiles;
};

// Does for the weights what a gather does for the image. A thread takes four words of one filter.
// Words past the filter's end are zeros.
class Weights {
 public:
  __device__ __forceinline__ Weights(const i32* weight, u32 depth, const Tile& tile,
                                     Operands& operands)
      : aligned_(depth % 4 == 0),
        words_left_(depth - word()),
        start_(settled(weight + (tile.first_row + min(channel(), tile.channels - 1)) * depth +
                       word())),
        target_(settled_shared(&operands.weights[word() / 8][channel()][word() % 8])) {}

  __device__ __forceinline__ void read(u32 first) {
    const i32* source = start_ + first;
    const int left = words_left_ - int(first);
    if (aligned_ && left > 0) {
      words_ = load<4>(source);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) words_[i] = i < left ? source[i] : 0;
    }
  }

  __device__ __forceinline__ void write() const { store(target_, words_); }

 private:
  static __device__ __forceinline__ int channel() { return threadIdx.x / 4; }
  static __device__ __forceinline__ u32 word() { return threadIdx.x % 4 * 4; }

  const bool aligned_;
  const int words_left_;  // From `start_` to the filter's end.
  const i32* const start_;
  i32* const target_;
  Quad words_;
};

template <class Gather, class Product>
__global__ void __launch_bounds__(TILE_THREADS, Product::BLOCKS_PER_SM)
    tiled(i64 first_block, const i32* __restrict__ x, const i32* __restrict__ weight,
          const i32* __restrict__ bias, const float* __restrict__ channel_scales,
          const i8* __restrict__ z, i8* __restrict__ y, Image image, Tiling tiling, Output output) {
  __shared__ union {
    struct {
      Operands operands;
      typename Gather::Table table;
    } inputs;
    TileSums sums;
  } shared;

  i64 convolution = first_block + blockIdx.x;
  const i64 first_channel = tiling.channel_tiles.peel(convolution) * TILE_CHANNELS;
  const int first_pixel = int(tiling.pixel_tiles.peel(convolution)) * TILE_PIXELS;
  const Tile tile{convolution * output.channels + first_channel, first_pixel,
                  int(min(output.channels - first_channel, i64(TILE_CHANNELS))),
                  min(int(output.pixels) - first_pixel, TILE_PIXELS)};

  Operands& operands = shared.inputs.operands;
  Weights weights(weight, image.depth, tile, operands);
  Gather gather(image, x + convolution * image.words, tile, operands, shared.inputs.table);
  Product product(operands);
  const bool has_results = product.has_results(tile);
  // Each sample has weights of its own, which are seldom in a cache, so they are read a step ahead.
  // The image is not: the registers that this saves make room for another block.
  u32 word = 0;
  weights.read(word);
#pragma unroll 1
  do {
    gather.read(word);
    __syncthreads();
    weights.write();
    gather.write();
    __syncthreads();
    word += TILE_DEPTH;
    if (word < image.depth) weights.read(word);
    if (has_results) product.multiply();
  } while (word < image.depth);

  // The sums pass through shared memory, so that stores coalesce in either layout.
  __syncthreads();
  product.write(shared.sums);
  __syncthreads();
  const Epilogue<i8, i32> epilogue{bias, channel_scales, z, y, output};
#pragma unroll 1
  for (int channel = warp_number() * 4; channel < tile.channels;
       channel += TILE_THREADS / WARP * 4) {
    const Piece piece(output, tile, channel);
    if (piece.exists()) epilogue.finish(piece.sums(shared.sums), piece);
  }
}

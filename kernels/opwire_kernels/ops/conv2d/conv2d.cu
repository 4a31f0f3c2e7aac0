// Reads the pixels under a filter: into columns for cuBLAS, or straight into their sum.
#include "ops/batch_conv/cuda/geometry.cuh"

constexpr int ROWS = 16;  // Each thread of gather_columns writes this many rows.

struct Layer {
  Geometry geometry;
  Divisor filter_height, filter_width, output_pixels, out_channels, group_out_channels;
  i64 channels, group_channels, image_pixels;
};

// Walks through the input pixels that one output pixel needs, in the order of a filter's weights.
// Rows and columns have 32 bits, which is far cheaper than 64. The image's sides and the padding
// are under 2^31, so a position in the padding fails the bounds test, even if it has wrapped.
template <class T>
class Taps {
 public:
  // Starts at weight number `first` of a filter. `x` points to the filter's first channel.
  __device__ __forceinline__ Taps(const Layer& layer, const T* x, i64 pixel, i64 first)
      : layer(layer) {
    const Geometry& geometry = layer.geometry;
    const Geometry::Position corner = geometry.corner(pixel);
    top = u32(corner.row);
    left = u32(corner.column);
    across = u32(layer.filter_width.peel(first));
    down = u32(layer.filter_height.peel(first));
    plane = settled(x + first * layer.image_pixels);
  }

  // Padding reads as 0.
  __device__ __forceinline__ float next() {
    const Geometry& geometry = layer.geometry;
    const u32 row = top + down * u32(geometry.down.step), height = u32(geometry.height);
    const u32 column = left + across * u32(geometry.across.step), width = u32(geometry.width);
    const T* pixel = settled(plane + (u64(row) * width + column));
    const float value = row < height && column < width ? widen(*pixel) : 0.f;
    if (++across == u32(layer.filter_width.value)) {
      across = 0;
      ++down;
    }
    if (down == u32(layer.filter_height.value)) {
      down = 0;
      plane += layer.image_pixels;
    }
    return value;
  }

 private:
  const Layer& layer;
  u32 top, left, down, across;
  const T* plane;
};

// A run of output pixels, numbered through the whole batch. Their columns have shape [rows, pitch].
struct Chunk {
  i64 first;
  Divisor length;
  i64 pitch, rows;
};

template <class T, class Column>
__global__ void __launch_bounds__(BLOCK)
    gather_columns(i64 first_block, const T* __restrict__ x, Column* __restrict__ columns,
                   Layer layer, Chunk chunk) {
  i64 run = first_block * BLOCK + thread_index();
  const i64 position = chunk.length.peel(run), first_row = run * ROWS;
  if (first_row >= chunk.rows) return;
  i64 sample = chunk.first + position;
  const i64 pixel = layer.output_pixels.peel(sample);
  x += sample * layer.channels * layer.image_pixels;
  Taps<T> taps(layer, x, pixel, first_row);
  columns += first_row * chunk.pitch + position;
  const int rows = int(min(chunk.rows - first_row, i64(ROWS)));
#pragma unroll 4
  for (int i = 0; i < rows; ++i, columns += chunk.pitch) *columns = narrow<Column>(taps.next());
}

// A thread computes one of the `size` results, from `depth` weights. `bias` may be null.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    convolve(i64 first_block, const T* __restrict__ x, const T* __restrict__ weight,
             const T* __restrict__ bias, T* __restrict__ y, Layer layer, i64 size, int depth) {
  const i64 index = first_block * BLOCK + thread_index();
  if (index >= size) return;
  i64 plane = index;
  const i64 pixel = layer.output_pixels.peel(plane);
  const i64 group = layer.group_out_channels.quotient(plane);  // Counted through the batch.
  const i64 channel = layer.out_channels.peel(plane);
  x += group * layer.group_channels * layer.image_pixels;
  weight += channel * depth;
  Taps<T> taps(layer, x, pixel, 0);
  float sum = 0;
#pragma unroll 3
  for (int i = 0; i < depth; ++i) sum += widen(weight[i]) * taps.next();
  y[index] = narrow<T>(bias ? sum + widen(bias[channel]) : sum);
}

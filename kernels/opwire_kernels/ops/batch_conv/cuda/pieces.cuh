// The share of a tile's results that a thread finishes at once: four channels of four pixels.
#pragma once

#include "ops/batch_conv/cuda/epilogue.cuh"
#include "ops/batch_conv/cuda/tile.cuh"

template <class T>
using PieceValues = Vector<T, 16>;  // [channel][pixel]

// Cuts a piece into runs, whose values are neighbours in memory and move in one access.
// A run has CHANNELS channels of each of PIXELS pixels.
template <int CHANNELS, int PIXELS>
struct Runs {
  static constexpr int LENGTH = CHANNELS * PIXELS, COUNT = 16 / LENGTH;

  // Where a run starts, within the piece.
  static __device__ __forceinline__ int channel(int run) { return run * PIXELS / 4 * CHANNELS; }
  static __device__ __forceinline__ int pixel(int run) { return run * PIXELS % 4; }

  // Where element `i` of a run is among the piece's values.
  static __device__ __forceinline__ int slot(int run, int i) {
    return (channel(run) + i % CHANNELS) * 4 + pixel(run) + i / CHANNELS;
  }
};

// A warp's pieces cover four channels of the whole tile. A lane's pixels are neighbours if rows are
// aligned for wide accesses, and otherwise a warp apart, so accesses coalesce in both cases.
// Epilogue uses it as it does a `Single`.
class Piece {
 public:
  const i64 row;

  __device__ __forceinline__ Piece(const Output& output, const Tile& tile, int channel)
      : row(tile.first_row + channel),
        output_(output),
        channel_(channel),
        pixel_(threadIdx.x % WARP * (aligned() ? 4 : 1)),
        channels_left_(tile.channels - channel),
        pixels_left_(tile.pixels - pixel_),
        index_(row * pitch() + i64(u32(tile.first_pixel + pixel_)) * (output.packed ? 4 : 1)) {}

  __device__ __forceinline__ bool exists() const { return pixels_left_ > 0; }

  __device__ __forceinline__ PieceValues<i32> sums(TileSums& tile) const {
    return aligned() ? read_sums<2>(tile) : read_sums<1>(tile);
  }

  // Only reading and writing depend on the layout, so the arithmetic between is compiled once.
  template <class T>
  __device__ __forceinline__ PieceValues<i32> read(const T* tensor) const {
    const T* first = settled(tensor + index_);
    if (aligned()) return output_.packed ? read_runs<4, 4>(first) : read_runs<1, 4>(first);
    return output_.packed ? read_runs<4, 1>(first) : read_runs<1, 1>(first);
  }

  __device__ __forceinline__ void write(i8* y, const PieceValues<float>& values) const {
    i8* first = settled(y + index_);
    if (aligned()) {
      output_.packed ? write_runs<4, 4>(first, values) : write_runs<1, 4>(first, values);
    } else {
      output_.packed ? write_runs<4, 1>(first, values) : write_runs<1, 1>(first, values);
    }
  }

  template <class T>
  __device__ __forceinline__ PieceValues<T> read_by_channel(const T* first) const {
    Vector<T, 4> channels;
    if (u32(output_.channels) % 4 == 0) {
      channels = load<4>(first);
    } else {
#pragma unroll
      for (int c = 0; c < 4; ++c) channels[c] = has(c, 0) ? first[c] : 0;
    }
    PieceValues<T> values;
#pragma unroll
    for (int i = 0; i < 16; ++i) values[i] = channels[i / 4];
    return values;
  }

 private:
  __device__ __forceinline__ i64 pitch() const { return u32(output_.pixels); }
  __device__ __forceinline__ bool aligned() const { return pitch() % 4 == 0; }

  // Whether a run that starts here is inside the tile. Runs that start at a later pixel than the
  // piece exist only where its pixels are a warp apart.
  __device__ __forceinline__ bool has(int channel, int pixel) const {
    return (channel == 0 || channel < channels_left_) &&
           (pixel == 0 || pixel * WARP < pixels_left_);
  }

  template <int PIXELS>
  __device__ __forceinline__ PieceValues<i32> read_sums(TileSums& tile) const {
    using Cut = Runs<2, PIXELS>;
    PieceValues<i32> sums;
#pragma unroll
    for (int run = 0; run < Cut::COUNT; ++run) {
      const int pair = (channel_ >> 1) + Cut::channel(run) / 2, p = Cut::pixel(run);
      const auto part = load<Cut::LENGTH>(PIXELS == 1 ? tile.at(pair, pixel_) + 2 * p * WARP
                                                      : tile.at(pair, pixel_ + p));
#pragma unroll
      for (int i = 0; i < Cut::LENGTH; ++i) sums[Cut::slot(run, i)] = part[i];
    }
    return sums;
  }

  template <int CHANNELS, int PIXELS, class T>
  __device__ __forceinline__ PieceValues<i32> read_runs(const T* first) const {
    using Cut = Runs<CHANNELS, PIXELS>;
    // Every load starts before any is used.
    Vector<T, Cut::LENGTH> runs[Cut::COUNT] = {};
#pragma unroll
    for (int run = 0; run < Cut::COUNT; ++run) {
      const int c = Cut::channel(run), p = Cut::pixel(run);
      if (has(c, p)) runs[run] = load<Cut::LENGTH>(first + c * pitch() + p * WARP * CHANNELS);
    }
    PieceValues<i32> values;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int run = i / Cut::LENGTH, element = i % Cut::LENGTH;
      values[Cut::slot(run, element)] = runs[run][element];
    }
    return values;
  }

  template <int CHANNELS, int PIXELS>
  __device__ __forceinline__ void write_runs(i8* first, const PieceValues<float>& values) const {
    using Cut = Runs<CHANNELS, PIXELS>;
#pragma unroll
    for (int run = 0; run < Cut::COUNT; ++run) {
      const int c = Cut::channel(run), p = Cut::pixel(run);
      Vector<float, Cut::LENGTH> part;
#pragma unroll
      for (int i = 0; i < Cut::LENGTH; ++i) part[i] = values[Cut::slot(run, i)];
      if (has(c, p)) store_rounded(first + c * pitch() + p * WARP * CHANNELS, part);
    }
  }

  const Output& output_;
  const int channel_, pixel_;  // The first, within the tile.
  const int channels_left_, pixels_left_;
  const i64 index_;
};

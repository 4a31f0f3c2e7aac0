// How the bands of one axis are stored. A band is the run of sources that one target sums.
#pragma once

#include "devices/cuda/common.cuh"

// Where a band lies, in a word that one load fetches. The top byte is its count of taps, less one,
// which axes.py keeps below 128. The rest is its first source.
struct Extent {
  u64 word;

  __device__ __forceinline__ static Extent of(i64 first, i64 count) {
    return {u64(count - 1) << 56 | u64(first)};
  }
  __device__ __forceinline__ i64 first() const { return i64(word << 8 >> 8); }
  __device__ __forceinline__ int count() const { return int(i64(word) >> 56) + 1; }
  // The source of a band that is known to have one tap.
  __device__ __forceinline__ i64 only() const { return i64(word); }
};

constexpr int CHUNK = 4;  // Weights of a band that one load fetches.
using Weights = Vector<float, CHUNK>;

// One buffer holds every band's Extent, and then their Weights as [chunks, pitch]. Weights past
// the end of a band are garbage.
struct Table {
  const Extent* extents;
  u32 pitch;  // The number of bands, rounded up to keep the weights aligned.

  // A band's first chunk. Its next one is `pitch` further on.
  __device__ __forceinline__ const Weights* weights(u32 band) const {
    return reinterpret_cast<const Weights*>(extents) + (pitch / 2 + band);
  }

  __device__ __forceinline__ const float& weight(u32 band, u32 tap) const {
    return weights(band + tap / CHUNK * pitch)->elements[tap % CHUNK];
  }
};

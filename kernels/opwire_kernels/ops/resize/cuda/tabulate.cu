// Fills in the table of one axis.
#include "ops/resize/cuda/bands.cuh"
#include "ops/resize/cuda/tables.cuh"

// The bands of `length` sums from `start` on.
struct Window {
  i64 start, length, taps;
};

// A thread for each weight.
__global__ void __launch_bounds__(BLOCK)
    tabulate(void* buffer, u32 pitch, Axis axis, Divisor segments, Window window) {
  const u32 entry = u32(thread_index());
  const u32 tap = entry / u32(window.length), slot = entry % u32(window.length);
  if (tap >= window.taps) return;
  Extent* extents = static_cast<Extent*>(buffer);
  i64 target = window.start + slot;
  const i64 segment = segments.peel(target);
  const Band band = band_of(axis, target);
  const i64 first = min(band.first + segment * window.taps, band.stop);
  if (tap == 0) extents[slot] = Extent::of(first, min(band.stop - first, window.taps));
  const i64 source = first + tap;
  if (source >= band.stop) return;
  const_cast<float&>(Table{extents, pitch}.weight(slot, tap)) =
      weight_of(axis, axis.transposed ? source : target, axis.transposed ? target : source);
}

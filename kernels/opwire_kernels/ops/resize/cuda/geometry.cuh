// Where a launch reads and writes. A tensor is [outer, rows, middle, columns, inner], and a line is
// its last two axes; see stages.py.
#pragma once

#include "ops/resize/cuda/bands.cuh"

struct Strides {
  i64 outer, row, middle;

  __device__ __forceinline__ i64 at(i64 outer_index, i64 row_index, i64 middle_index) const {
    return outer_index * outer + row_index * row + middle_index * middle;
  }
};

// What one launch covers: a window of rows and one of columns, in every plane.
struct Geometry {
  i64 lines;
  Divisor middle, rows, inner;
  i64 columns;
  Strides source, target;
  i64 target_start;  // Where the windows begin in the first plane.
  u32 row_pitch, column_pitch;

  // Most layouts have nothing between rows and columns, and are spared the division.
  __device__ __forceinline__ i64 peel_middle(i64& number) const {
    return middle.value == 1 ? 0 : middle.peel(number);
  }

  __device__ __forceinline__ Table row_table(const void* buffer) const {
    return {static_cast<const Extent*>(buffer), row_pitch};
  }
  __device__ __forceinline__ Table column_table(const void* buffer) const {
    return {static_cast<const Extent*>(buffer), column_pitch};
  }
};

struct Line {
  i64 source;  // Where the first line of its band starts.
  i64 target;
  int row;  // In its window.
  int count;
};

__device__ __forceinline__ Line locate(const Geometry& geometry, const Table& rows, i64 number) {
  const i64 middle = geometry.peel_middle(number);
  const int row = int(geometry.rows.peel(number));
  const Extent band = rows.extents[row];
  return {geometry.source.at(number, band.first(), middle),
          geometry.target.at(number, row, middle) + geometry.target_start, row, band.count()};
}

// The int8 `mma` instructions, with the fragment layouts of the PTX ISA.
#pragma once

#include "runtime.h"

namespace emulator {
// Sixteen steps of a row of A, or of a column of B, are one register in each of four lanes.
inline int fragment_dot(const LaneData* lanes, int row, int a_register, int column, int b_register,
                        unsigned wrapping_sum) {
  for (int step = 0; step < 16; ++step) {
    const signed char a = lanes[4 * row + step / 4].bytes[4 * a_register + step % 4];
    const signed char b = lanes[4 * column + step / 4].bytes[4 * b_register + step % 4];
    wrapping_sum += a * b;
  }
  return int(wrapping_sum);
}
}  // namespace emulator

inline void mma_m8n8k16(int& sum0, int& sum1, int a, int b) {
  const int registers[] = {a, b};
  const auto* lanes = emulator::warp_exchange(~0u, registers, sizeof registers, __LINE__);
  const int row = emulator::lane() / 4, column = emulator::lane() % 4 * 2;
  sum0 = emulator::fragment_dot(lanes, row, 0, column, 1, sum0);
  sum1 = emulator::fragment_dot(lanes, row, 0, column + 1, 1, sum1);
}

// a[0] and a[2] are in rows 0 to 7, a[1] and a[3] in rows 8 to 15. a[0], a[1] and b[0] are in the
// first half of the inner length.
inline void mma_m16n8k32(int (&sums)[4], const int (&a)[4], const int (&b)[2]) {
  const int registers[] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  const auto* lanes = emulator::warp_exchange(~0u, registers, sizeof registers, __LINE__);
  for (int i = 0; i < 4; ++i) {
    const int row = emulator::lane() / 4, lower = i / 2, column = emulator::lane() % 4 * 2 + i % 2;
    for (int half = 0; half < 2; ++half) {
      sums[i] = emulator::fragment_dot(lanes, row, 2 * half + lower, column, 4 + half, sums[i]);
    }
  }
}

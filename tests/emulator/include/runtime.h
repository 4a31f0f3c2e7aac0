// What a compiled module and the worker that loads it know of each other.
#pragma once

#include <cstddef>

struct dim3 {
  unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int WARP_SIZE = 32;

// What one lane shows the rest of its warp.
struct alignas(16) LaneData {
  unsigned char bytes[32];
};

// `site` tells barriers apart: threads that wait together must wait at the same one.
void block_barrier(int site);
// Waits for the whole warp, and returns every lane's data.
const LaneData* warp_exchange(unsigned mask, const void* data, size_t size, int site);
int lane();
void* dynamic_shared_memory();
[[noreturn]] void fail(const char* reason);

struct KernelEntry {
  void (*call)(void** arguments);
  void (*describe_parameters)(char* text);
};

struct ModuleEntry {
  const KernelEntry* kernels;
  // The module's zero-initialised statics, which are its __shared__ variables.
  char* statics_begin;
  char* statics_end;
};

}  // namespace emulator

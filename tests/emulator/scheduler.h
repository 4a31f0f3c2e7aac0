#pragma once

#include "runtime.h"

namespace emulator {

struct Launch {
  dim3 grid;
  dim3 block;
  unsigned dynamic_shared_bytes;
  unsigned reversed;  // Blocks, warps and lanes run last to first.
};

void run_grid(const ModuleEntry& module, int kernel, const Launch& launch, void** arguments);

}  // namespace emulator

// Runs a grid one block at a time, with a fiber for each thread. This file is not instrumented.
//
// A warp runs as far ahead of the others as barriers let it, and a lane as far ahead of its warp.
// So a missing barrier gives a wrong result in at least one of the two orders.
#include "scheduler.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 << 10;
constexpr int POISON = 0xff;  // NaN as a float, -1 as an integer.

enum class State { READY, AT_WARP_OPERATION, AT_BLOCK_BARRIER, FINISHED };

struct Context {
  void* registers[5];  // For __builtin_setjmp, which unlike swapcontext makes no system call.
};

struct Thread {
  Context context;
  dim3 index;
  bool has_stack;
  State state;
  int site;
  int exchanges;
};

Context scheduler;
Thread threads[MAX_THREADS];
// Two sets, since a lane may reach the next exchange while others still read this one.
LaneData lane_data[2][MAX_THREADS];
int thread_count, current;
bool reversed;
void (*kernel_call)(void**);
void** kernel_arguments;
void* dynamic_shared;

[[gnu::noinline]] void jump(Context& target) {
  __builtin_longjmp(target.registers, 1);
}

[[gnu::noinline]] void switch_context(Context& source, Context& target) {
  if (__builtin_setjmp(source.registers) == 0) jump(target);
}

void pause_thread(State state, int site) {
  Thread& thread = threads[current];
  thread.state = state;
  thread.site = site;
  switch_context(thread.context, scheduler);
}

void fiber_main() {
  while (true) {
    kernel_call(kernel_arguments);
    pause_thread(State::FINISHED, 0);
  }
}

[[gnu::noinline]] void start_fiber() {
  static ucontext_t start;
  getcontext(&start);
  void* stack =
      mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(stack, getpagesize(), PROT_NONE);
  start.uc_stack.ss_sp = stack;
  start.uc_stack.ss_size = STACK_BYTES;
  makecontext(&start, fiber_main, 0);
  if (__builtin_setjmp(scheduler.registers) == 0) setcontext(&start);
}

void resume_thread(int number) {
  current = number;
  Thread& thread = threads[number];
  threadIdx = thread.index;
  if (thread.has_stack) return switch_context(scheduler, thread.context);
  thread.has_stack = true;
  start_fiber();
}

// Releases a group of threads if all wait in `state`. Fails if only some do.
bool release(Thread* first, Thread* last, State state, const char* divergence) {
  const Thread* waiting = std::find_if(first, last, [&](Thread& t) { return t.state == state; });
  if (waiting == last) return false;
  current = int(waiting - threads);
  const int site = waiting->site;
  for (Thread* thread = first; thread != last; ++thread) {
    if (thread->state != state || thread->site != site) fail(divergence);
    thread->state = State::READY;
  }
  return true;
}

template <class Count>
Count in_order(Count step, Count count) {
  return reversed ? count - 1 - step : step;
}

void run_warp(int warp) {
  const int first = warp * WARP_SIZE;
  const int lanes = std::min(WARP_SIZE, thread_count - first);
  do {
    for (int step = 0; step < lanes; ++step) resume_thread(first + in_order(step, lanes));
  } while (release(threads + first, threads + first + lanes, State::AT_WARP_OPERATION,
                   "divergent warp operation"));
}

void run_block() {
  const int warps = (thread_count + WARP_SIZE - 1) / WARP_SIZE;
  for (int number = 0; number < thread_count; ++number) threads[number].exchanges = 0;
  do {
    for (int step = 0; step < warps; ++step) run_warp(in_order(step, warps));
  } while (
      release(threads, threads + thread_count, State::AT_BLOCK_BARRIER, "divergent __syncthreads"));
}

dim3 coordinates(size_t number, dim3 size) {
  return {unsigned(number % size.x), unsigned(number / size.x % size.y),
          unsigned(number / size.x / size.y)};
}

// ASan's memset would object to the red zones between the variables.
void poison_statics(const ModuleEntry& module) {
  static const auto unchecked_memset = reinterpret_cast<void* (*)(void*, int, size_t)>(
      dlsym(dlopen("libc.so.6", RTLD_NOW), "memset"));
  unchecked_memset(module.statics_begin, POISON, module.statics_end - module.statics_begin);
}

}  // namespace

void fail(const char* reason) {
  fprintf(stderr, "%s in block (%u, %u, %u), thread %d, line %d\n", reason, blockIdx.x, blockIdx.y,
          blockIdx.z, current, threads[current].site);
  _exit(EXIT_FAILURE);
}

int lane() {
  return current % WARP_SIZE;
}

void* dynamic_shared_memory() {
  return dynamic_shared;
}

void block_barrier(int site) {
  pause_thread(State::AT_BLOCK_BARRIER, site);
}

const LaneData* warp_exchange(unsigned mask, const void* data, size_t size, int site) {
  const int first = current - lane();
  if (mask != ~0u || first + WARP_SIZE > thread_count) fail("operation on a part of a warp");
  if (size > sizeof(LaneData)) fail("warp operation on too large a value");
  LaneData* slots = lane_data[threads[current].exchanges++ % 2];
  memcpy(slots[current].bytes, data, size);
  pause_thread(State::AT_WARP_OPERATION, site);
  return slots + first;
}

void run_grid(const ModuleEntry& module, int kernel, const Launch& launch, void** arguments) {
  kernel_call = module.kernels[kernel].call;
  kernel_arguments = arguments;
  reversed = launch.reversed;
  gridDim = launch.grid;
  blockDim = launch.block;
  thread_count = int(blockDim.x * blockDim.y * blockDim.z);
  for (int number = 0; number < thread_count; ++number) {
    threads[number].index = coordinates(number, blockDim);
  }
  if (posix_memalign(&dynamic_shared, 16, launch.dynamic_shared_bytes)) fail("out of memory");
  const size_t blocks = size_t(gridDim.x) * gridDim.y * gridDim.z;
  for (size_t step = 0; step < blocks; ++step) {
    blockIdx = coordinates(in_order(step, blocks), gridDim);
    memset(dynamic_shared, POISON, launch.dynamic_shared_bytes);
    poison_statics(module);
    run_block();
  }
  free(dynamic_shared);
}

}  // namespace emulator

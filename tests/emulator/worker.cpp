// The process that stands in for a GPU. It holds the device's memory under AddressSanitizer, and
// obeys commands from worker.py on its standard input. Any fault ends it, as one ends a CUDA
// context.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "scheduler.h"

namespace {

enum class Command : uint64_t { ALLOCATE, FREE, WRITE, READ, FILL, COPY, LOAD, DESCRIBE, LAUNCH };

void receive(void* target, size_t size) {
  if (fread(target, 1, size, stdin) != size) _Exit(EXIT_SUCCESS);
}

template <class T>
T receive() {
  T value;
  receive(&value, sizeof value);
  return value;
}

std::string receive_bytes() {
  std::string bytes(receive<size_t>(), '\0');
  receive(bytes.data(), bytes.size());
  return bytes;
}

void reply(const void* data, size_t size) {
  fwrite(&size, sizeof size, 1, stdout);
  fwrite(data, 1, size, stdout);
  fflush(stdout);
}

void allocate() {
  const auto size = receive<size_t>();
  void* address = nullptr;
  if (posix_memalign(&address, 256, size) == 0) memset(address, 0xff, size);
  reply(&address, sizeof address);
}

void load_module() {
  void* library = dlopen(receive_bytes().c_str(), RTLD_NOW);
  if (library == nullptr) emulator::fail(dlerror());
  const void* module = dlsym(library, "emulator_module");
  reply(&module, sizeof module);
}

void describe_kernel() {
  const auto* module = receive<emulator::ModuleEntry*>();
  char text[4096] = {};
  module->kernels[receive<size_t>()].describe_parameters(text);
  reply(text, strlen(text));
}

void launch_kernel() {
  const auto* module = receive<emulator::ModuleEntry*>();
  const auto kernel = receive<size_t>();
  std::vector<void*> arguments(receive<size_t>());
  const auto launch = receive<emulator::Launch>();
  for (void*& argument : arguments) {
    const auto size = receive<size_t>();
    receive(argument = malloc(size), size);
  }
  emulator::run_grid(*module, int(kernel), launch, arguments.data());
  for (void* argument : arguments) free(argument);
  reply("", 0);
}

void access_memory(Command command) {
  auto* address = receive<char*>();
  const auto size = receive<size_t>();
  if (command == Command::READ) return reply(address, size);
  if (command == Command::WRITE) receive(address, size);
  if (command == Command::FILL) memset(address, int(receive<size_t>()), size);
  if (command == Command::COPY) memcpy(address, receive<char*>(), size);
  reply("", 0);
}

}  // namespace

int main() {
  while (true) {
    switch (const auto command = receive<Command>()) {
      case Command::ALLOCATE:
        allocate();
        break;
      case Command::FREE:
        free(receive<void*>());
        break;
      case Command::LOAD:
        load_module();
        break;
      case Command::DESCRIBE:
        describe_kernel();
        break;
      case Command::LAUNCH:
        launch_kernel();
        break;
      default:
        access_memory(command);
    }
  }
}

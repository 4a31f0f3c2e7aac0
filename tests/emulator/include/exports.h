// Makes a module's kernels callable by the worker. It is included after each .cu file.
#pragma once

#include <cstdio>
#include <type_traits>
#include <utility>

#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "runtime.h"

// The linker defines these.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace emulator {

// Writes a type as NumPy's kind and size: "f4", "*u1" for a pointer, "V24" for a struct.
template <class T>
char* describe(char* text) {
  if constexpr (std::is_pointer_v<T>) {
    *text = '*';
    return describe<std::remove_cv_t<std::remove_pointer_t<T>>>(text + 1);
  } else if constexpr (std::is_void_v<T>) {
    return text + sprintf(text, "void ");
  } else {
    const char kind = std::is_same_v<T, bool>                                    ? 'b'
                      : std::is_floating_point_v<T> || std::is_same_v<T, __half> ? 'f'
                      : std::is_class_v<T>                                       ? 'V'
                      : std::is_signed_v<T> || std::is_enum_v<T>                 ? 'i'
                                                                                 : 'u';
    return text + sprintf(text, "%c%zu ", kind, sizeof(T));
  }
}

template <auto KERNEL>
struct Export;

template <class... Parameters, void (*KERNEL)(Parameters...)>
struct Export<KERNEL> {
  template <size_t... POSITIONS>
  static void unpack(void** arguments, std::index_sequence<POSITIONS...>) {
    KERNEL(*static_cast<Parameters*>(arguments[POSITIONS])...);
  }
  static void call(void** arguments) {
    unpack(arguments, std::index_sequence_for<Parameters...>{});
  }
  static void describe_parameters(char* text) { ((text = describe<Parameters>(text)), ...); }
  static constexpr KernelEntry entry{call, describe_parameters};
};

}  // namespace emulator

// Stands in for CUDA's header. It has no implicit conversions, so none can slip into a kernel.
#pragma once

struct __half {
  _Float16 value;
};

inline float __half2float(__half number) {
  return number.value;
}
inline __half __float2half_rn(float number) {
  return {_Float16(number)};
}

// Stands in for CUDA's header. A bfloat16 is the upper half of a float.
#pragma once

#include "cuda_language.h"

struct __nv_bfloat16 {
  unsigned short bits;
};

inline float __bfloat162float(__nv_bfloat16 number) {
  return __uint_as_float(unsigned(number.bits) << 16);
}

inline __nv_bfloat16 __float2bfloat16_rn(float number) {
  if (number != number) return {0x7fff};
  const unsigned bits = __float_as_uint(number);
  const unsigned odd = bits >> 16 & 1;
  return {static_cast<unsigned short>((bits + 0x7fff + odd) >> 16)};
}

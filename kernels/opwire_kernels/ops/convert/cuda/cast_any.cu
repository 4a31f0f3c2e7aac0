// One kernel for every pair of dtypes, which it is told at run time. An i64 holds any integer
// exactly and a double any float, so elements pass through one of those.
#include "devices/cuda/common.cuh"

constexpr int ELEMENTS_PER_THREAD = 8;

// __init__.py has the same order.
enum class DType : i32 { F16, BF16, F32, F64, BOOL, U8, I8, U16, I16, I32, I64 };

struct AnyCast {
  i64 lowest, highest;  // Of an integer target.
  DType source, target;
  bool through_float;  // Set if there is a scale or shift, or an integer becomes a small float.
};

template <class T>
using Elements = Vector<T, ELEMENTS_PER_THREAD>;

// A thread's elements. They lie a block apart, so a warp's accesses are dense for any dtype.
struct Share {
  i64 first;
  int room;  // From the first element to the end of the block's part.

  // An element beyond the end is 0.
  template <class T, class Wide, class Convert>
  __device__ __forceinline__ void read(const void* x, Elements<Wide>& values,
                                       Convert convert) const {
    const T* source = static_cast<const T*>(x) + first;
    Elements<T> loaded;
#pragma unroll
    for (int i = 0; i < ELEMENTS_PER_THREAD; ++i) {
      loaded[i] = i * BLOCK < room ? source[i * BLOCK] : T{};
    }
#pragma unroll
    for (int i = 0; i < ELEMENTS_PER_THREAD; ++i) values[i] = convert(loaded[i]);
  }

  template <class T, class Wide, class Convert>
  __device__ __forceinline__ void write(void* y, const Elements<Wide>& values,
                                        Convert convert) const {
    T* target = static_cast<T*>(y) + first;
#pragma unroll
    for (int i = 0; i < ELEMENTS_PER_THREAD; ++i) {
      if (i * BLOCK < room) target[i * BLOCK] = T(convert(values[i]));
    }
  }
};

__device__ __forceinline__ bool is_float(DType dtype) {
  return dtype <= DType::F64;
}

// Halves go to even, the result saturates, and NaN becomes 0.
__device__ __forceinline__ i64 nearest_integer(double value) {
  constexpr i64 HIGHEST = i64(~0ull >> 1);
  if (value >= 0x1p63) return HIGHEST;
  if (value < -0x1p63) return -HIGHEST - 1;
  return value == value ? i64(rint(value)) : 0;
}

// Rounding to float first could turn a near tie into an exact one, and so round wrongly. To prevent
// that, float's last bit is set whenever any lower bit is ("round to odd").
__device__ __forceinline__ __half nearest_half(double value) {
  constexpr u64 LAST_BIT = 1ull << 29;
  u64 bits;
  memcpy(&bits, &value, sizeof bits);
  if (bits % LAST_BIT != 0) bits = (bits - bits % LAST_BIT) | LAST_BIT;
  memcpy(&value, &bits, sizeof bits);
  return narrow<__half>(float(value));
}

__device__ __forceinline__ void read_floats(const void* x, DType dtype, Share share,
                                            Elements<double>& values) {
  const auto same = [](double element) { return element; };
  const auto from_half = [](__half element) { return widen(element); };
  const auto from_bfloat = [](__nv_bfloat16 element) { return widen(element); };
  if (dtype == DType::F16) return share.read<__half>(x, values, from_half);
  if (dtype == DType::BF16) return share.read<__nv_bfloat16>(x, values, from_bfloat);
  if (dtype == DType::F32) return share.read<float>(x, values, same);
  share.read<double>(x, values, same);
}

__device__ __forceinline__ void read_integers(const void* x, DType dtype, Share share,
                                              Elements<i64>& values) {
  const auto widened = [](i64 element) { return element; };
  if (dtype == DType::BOOL) return share.read<u8>(x, values, [](u8 byte) { return byte != 0; });
  if (dtype == DType::U8) return share.read<u8>(x, values, widened);
  if (dtype == DType::I8) return share.read<i8>(x, values, widened);
  if (dtype == DType::U16) return share.read<u16>(x, values, widened);
  if (dtype == DType::I16) return share.read<i16>(x, values, widened);
  if (dtype == DType::I32) return share.read<i32>(x, values, widened);
  share.read<i64>(x, values, widened);
}

__device__ __forceinline__ void write_floats(void* y, DType dtype, Share share,
                                             const Elements<double>& values) {
  const auto same = [](double value) { return value; };
  const auto to_half = [](double value) { return nearest_half(value); };
  const auto to_bfloat = [](double value) { return narrow<__nv_bfloat16>(float(value)); };
  if (dtype == DType::F16) return share.write<__half>(y, values, to_half);
  if (dtype == DType::BF16) return share.write<__nv_bfloat16>(y, values, to_bfloat);
  if (dtype == DType::F32) return share.write<float>(y, values, same);
  share.write<double>(y, values, same);
}

// The values are in the dtype's range, so only its width matters.
__device__ __forceinline__ void write_integers(void* y, DType dtype, Share share,
                                               const Elements<i64>& values) {
  const auto same = [](i64 value) { return value; };
  if (dtype <= DType::I8) return share.write<u8>(y, values, same);
  if (dtype <= DType::I16) return share.write<u16>(y, values, same);
  if (dtype == DType::I32) return share.write<u32>(y, values, same);
  share.write<u64>(y, values, same);
}

template <class From, class To, class Convert>
__device__ __forceinline__ void convert_each(const Elements<From>& from, Elements<To>& to,
                                             Convert convert) {
#pragma unroll
  for (int i = 0; i < ELEMENTS_PER_THREAD; ++i) to[i] = convert(from[i]);
}

__global__ void __launch_bounds__(BLOCK)
    cast_any(i64 first_block, const void* __restrict__ x, void* __restrict__ y, i64 size,
             float scale, float shift, AnyCast cast) {
  constexpr int TILE = BLOCK * ELEMENTS_PER_THREAD;
  const i64 first = (first_block + blockIdx.x) * TILE + threadIdx.x;
  if (first >= size) return;
  const Share share{first, int(min(size - first, i64(TILE)))};
  const auto scaled = [&](float value) { return __fadd_rn(__fmul_rn(value, scale), shift); };

  Elements<double> floats;
  Elements<i64> integers;
  if (is_float(cast.source)) {
    read_floats(x, cast.source, share, floats);
    if (cast.through_float) convert_each(floats, floats, scaled);
  } else {
    read_integers(x, cast.source, share, integers);
    if (cast.through_float) {
      convert_each(integers, floats, scaled);
    } else if (is_float(cast.target)) {
      convert_each(integers, floats, [](i64 value) { return double(value); });
    }
  }
  if (is_float(cast.target)) return write_floats(y, cast.target, share, floats);

  const bool has_floats = is_float(cast.source) || cast.through_float;
  if (has_floats && cast.target == DType::BOOL) {
    convert_each(floats, integers, [](double value) { return value != 0; });
  } else if (has_floats) {
    convert_each(floats, integers, [](double value) { return nearest_integer(value); });
  } else if (cast.target == DType::BOOL) {
    convert_each(integers, integers, [](i64 value) { return value != 0; });
  }
  convert_each(integers, integers,
               [&](i64 value) { return clamp(value, cast.lowest, cast.highest); });
  write_integers(y, cast.target, share, integers);
}

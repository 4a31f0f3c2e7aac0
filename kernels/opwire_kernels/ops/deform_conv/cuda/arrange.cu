// Moves tensors between their own layouts and those of columns.py, converting as they go.
#include "devices/cuda/common.cuh"

constexpr int STEPS = 8;  // Elements that a thread moves. It loads them all before it stores any.
constexpr int TILE = STEPS * BLOCK;
constexpr int BLOCK_BITS = 8;
static_assert(BLOCK == 1 << BLOCK_BITS);

template <class To, class From>
__device__ __forceinline__ To convert(From value) {
  if constexpr (same_type<To, From>) {
    return value;
  } else if constexpr (same_type<From, double>) {
    // Every NaN becomes the same one, since an atomic sum's NaN depends on the order of its terms.
    return narrow<To>(value == value ? float(value) : __uint_as_float(0x7fc00000u));
  } else {
    return narrow<To>(widen(value));
  }
}

// Evenly spaced elements of a tensor, of which a thread takes the first `count`, up to STEPS.
struct Walk {
  i64 start;
  i64 stride;
  int count;

  // Calls `visit(i, element)` for each.
  template <class T, class Visit>
  __device__ __forceinline__ void over(T* tensor, Visit visit) const {
    T* element = tensor + start;
#pragma unroll
    for (int i = 0; i < STEPS; ++i, element += stride) {
      element = settled(element);
      if (i < count) visit(i, *element);
    }
  }

  template <class To, class From>
  __device__ __forceinline__ Vector<To, STEPS> read(const From* source) const {
    From loaded[STEPS] = {};
    over(source, [&](int i, const From& element) { loaded[i] = element; });
    Vector<To, STEPS> values;
#pragma unroll
    for (int i = 0; i < STEPS; ++i) values[i] = convert<To>(loaded[i]);
    return values;
  }

  template <class To, class From>
  __device__ __forceinline__ void write(To* target, const Vector<From, STEPS>& values) const {
    over(target, [&](int i, To& element) { element = convert<To>(values[i]); });
  }
};

// A thread's share of a tile 2**width_bits wide: one column, and every few rows.
struct Share {
  int row, column, row_step, row_step_bits;

  __device__ __forceinline__ explicit Share(int width_bits)
      : row(threadIdx.x >> width_bits),
        column(threadIdx.x & ((1 << width_bits) - 1)),
        row_step(BLOCK >> width_bits),
        row_step_bits(BLOCK_BITS - width_bits) {}

  // For the tile at (top, left) of the matrix that starts at element `origin`.
  __device__ __forceinline__ Walk walk(i64 origin, i64 rows, i64 columns, i64 top, i64 left) const {
    // A tile starts at a multiple of its side, so `|` adds here.
    const i64 y = top | u32(row), x = left | u32(column);
    const int below = int(min(rows - y, i64(TILE)));
    const int count = x < columns ? (below + row_step - 1) >> row_step_bits : 0;
    return {origin + y * columns + x, columns << row_step_bits, count};
  }
};

// [count, rows, columns] to [count, columns, rows], each of `size` elements.
// A tile has 2**row_bits rows and 2**column_bits columns, at most BLOCK of either, so that it can
// suit thin matrices. In shared memory, its rows start `pitch` cells apart.
template <class From, class To>
__global__ void __launch_bounds__(BLOCK)
    transpose(i64 first_block, const From* __restrict__ source, To* __restrict__ target, i64 rows,
              i64 columns, i64 size, ShortDivisor tiles_down, ShortDivisor tiles_across,
              int row_bits, int column_bits, int pitch) {
  struct alignas(4) Cell {  // One to a bank, whatever the type.
    To value;
  };
  __shared__ Cell tile[TILE + BLOCK];
  int matrix = int(first_block) + blockIdx.x;
  const i64 left = i64(u32(tiles_across.peel(matrix))) << column_bits;
  const i64 top = i64(u32(tiles_down.peel(matrix))) << row_bits;
  const i64 origin = u32(matrix) * size;
  const Share in(column_bits), out(row_bits);

  Vector<To, STEPS> values = in.walk(origin, rows, columns, top, left).read<To>(source);
#pragma unroll
  for (int i = 0; i < STEPS; ++i) {
    tile[(in.row + i * in.row_step) * pitch + in.column].value = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < STEPS; ++i) {
    values[i] = tile[out.column * pitch + out.row + i * out.row_step].value;
  }
  out.walk(origin, columns, rows, left, top).write(target, values);
}

// A few channels of one position: in a tensor, in a matrix, and in the bias.
struct Channels {
  Walk whole, packed, bias;
};

// Positions first..first+length-1 of [N, channels, pixels], and the matrix [channels, pitch].
struct Positions {
  i64 first;
  Divisor length;
  i64 pitch;
  i64 channels;
  Divisor pixels;

  __device__ __forceinline__ Channels of_this_thread(i64 first_block) const {
    i64 run = (first_block + blockIdx.x) * BLOCK + threadIdx.x;
    const i64 position = length.peel(run), channel = run * STEPS;
    i64 sample = first + position;
    const i64 pixel = pixels.peel(sample);
    const int count = int(min(channels - channel, i64(STEPS)));
    return {{(sample * channels + channel) * pixels.value + pixel, pixels.value, count},
            {channel * pitch + position, pitch, count},
            {channel, 1, count}};
  }
};

template <class T, class Column>
__global__ void __launch_bounds__(BLOCK) pack(i64 first_block, const T* __restrict__ grad,
                                              Column* __restrict__ matrix, Positions positions) {
  const Channels channels = positions.of_this_thread(first_block);
  channels.packed.write(matrix, channels.whole.read<Column>(grad));
}

// `bias` may be null.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    unpack(i64 first_block, const float* __restrict__ matrix, const T* __restrict__ bias,
           T* __restrict__ y, Positions positions) {
  const Channels channels = positions.of_this_thread(first_block);
  Vector<float, STEPS> sums = channels.packed.read<float>(matrix);
  if (bias) {
    const Vector<float, STEPS> terms = channels.bias.read<float>(bias);
#pragma unroll
    for (int i = 0; i < STEPS; ++i) sums[i] += terms[i];
  }
  channels.whole.write(y, sums);
}

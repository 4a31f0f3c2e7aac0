// The gradient of replicate and reflect padding, as gathers whose sums have a fixed order.
#include "padding/rows.cuh"

// The padded positions that read one index: its own, then a run in each border.
struct Terms {
  i64 own, before, after;
  int befores, afters;

  __device__ __forceinline__ Terms(i64 index, const Axis& axis, Mode mode) {
    const i64 from_end = axis.length - 1 - index;
    own = axis.front + index;
    if (mode == Mode::REFLECT) {
      before = axis.front - index;
      after = own + 2 * from_end;
      befores = index > 0 && index <= axis.front;
      afters = from_end > 0 && from_end <= axis.back;
    } else {
      before = 0;
      after = own + 1;
      befores = index == 0 ? int(axis.front) : 0;
      afters = from_end == 0 ? int(axis.back) : 0;
    }
  }

  __device__ __forceinline__ int count() const { return 1 + befores + afters; }

  __device__ __forceinline__ i64 operator[](int term) const {
    return term == 0 ? own : term <= befores ? before + (term - 1) : after + (term - 1 - befores);
  }
};

struct TermRow {
  i64 start;  // The first element of one of the rows of grad that add to a row of x_grad.
  int count;  // How many such rows there are.
};

__device__ __forceinline__ TermRow term_row(i64 row, u32 term, const Rows& rows) {
  TermRow found{0, 1};
  i64 stride = rows.along.padded_length() * rows.pixel.value;
#pragma unroll 1
  for (int axis = 0; axis < int(rows.outer_count); ++axis) {
    const Terms terms(rows.outer_lengths[axis].peel(row), rows.outer[axis], rows.mode);
    i64 position = terms.own;
    if (term > 0) {
      position = terms[term % u32(terms.count())];
      term /= u32(terms.count());
    }
    found.start += position * stride;
    found.count *= terms.count();
    stride *= rows.outer[axis].padded_length();
  }
  found.start += row * stride;
  return found;
}

template <class T>
__device__ __forceinline__ auto strided_sum(const T* first, int count, i64 stride) {
  decltype(widen(*first)) sum = 0;
#pragma unroll 1
  for (int term = 0; term < count; ++term) sum += widen(first[term * stride]);
  return sum;
}

template <class T>
__device__ __forceinline__ T sum_terms(const T* grad, i64 element, const Rows& rows) {
  const i64 pixel = rows.pixel.value;
  i64 row = element;
  i64 index = rows.width.peel(row);
  const i64 channel = rows.pixel.peel(index);
  const Terms along(index, rows.along, rows.mode);
  decltype(widen(*grad)) sum = 0;
  TermRow source{0, 1};
#pragma unroll 1
  for (int term = 0; term < source.count; ++term) {
    source = term_row(row, term, rows);
    const T* line = grad + source.start + channel;
    sum += widen(line[along.own * pixel]) +
           strided_sum(line + along.before * pixel, along.befores, pixel) +
           strided_sum(line + along.after * pixel, along.afters, pixel);
  }
  return narrow<T>(sum);
}

// A range of columns, or of the elements of a vector.
template <class Index>
struct Span {
  Index start, stop;
};

// Copies the vector at `start` from the body of grad. Returns the elements which that made right.
template <class T>
__device__ __forceinline__ Span<int> copy_body(const T* grad, T* x_grad, i64 start,
                                               const Rows& rows, Span<i64> single_terms) {
  constexpr i64 N = PER_VECTOR<T>;
  i64 row = start;
  const i64 column = rows.width.peel(row);
  const TermRow source = term_row(row, 0, rows);
  const i64 run = source.start + rows.along.front * rows.pixel.value + column;
  const bool fits = start + N <= rows.result_size && can_load_run<T>(run, rows.source_size);
  if (source.count > 1 || !fits) return {0, 0};
  store(reinterpret_cast<u32*>(x_grad + start), load_run(grad, run));
  return {int(clamp(single_terms.start - column, i64(0), N)),
          int(clamp(single_terms.stop - column, i64(0), N))};
}

// Columns in `single_terms` get nothing from the borders of their row.
template <class T>
__global__ void __launch_bounds__(BLOCK, 4)
    gather(const T* __restrict__ grad, T* __restrict__ x_grad, const __grid_constant__ Rows rows,
           Span<i64> single_terms) {
  constexpr int N = PER_VECTOR<T>;
  __shared__ Backlog<TILE_VECTORS * N> sums;
  sums.clear();
  const i64 tile = i64(blockIdx.x) * TILE_VECTORS * N;
  const int size = int(min(rows.result_size - tile, i64(TILE_VECTORS * N)));
#pragma unroll 1
  for (int offset = threadIdx.x * N; offset < size; offset += BLOCK * N) {
    const Span<int> done = copy_body(grad, x_grad, tile + offset, rows, single_terms);
    const int done_count = done.stop - done.start;
    const int left = min(N, size - offset) - done_count;
    if (left == 0) continue;
    u16* slots = sums.reserve(left);
#pragma unroll 1
    for (int i = 0; i < left; ++i) slots[i] = offset + (i < done.start ? i : i + done_count);
  }
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < sums.count; i += BLOCK) {
    const i64 element = tile + sums.offsets[i];
    x_grad[element] = sum_terms(grad, element, rows);
  }
}

// One pass of folding.py. A group's terms lie as far apart as the shrunken border is wide, so that
// neighbouring threads read neighbouring elements.
template <class Source, class Target>
__global__ void __launch_bounds__(BLOCK)
    fold_borders(const Source* __restrict__ source, Target* __restrict__ target, i64 size,
                 Axis from, Axis to, Divisor padded_length, Divisor inner) {
  const i64 element = thread_index();
  if (element >= size) return;
  i64 outer = element;
  const i64 channel = inner.peel(outer);
  const i64 position = padded_length.peel(outer);
  const i64 index = position - to.front;
  i64 first = from.front + index, stop = first + 1, step = 1;
  if (index >= from.length - 1) {
    stop = from.padded_length();
    step = to.back + 1;
  } else if (index <= 0) {
    first = position;
    stop = from.front + 1;
    step = to.front + 1;
  }
  const Source* line = source + outer * from.padded_length() * inner.value + channel;
  decltype(widen(*line)) sum = 0;
  for (i64 term = first; term < stop; term += step) sum += widen(line[term * inner.value]);
  target[element] = narrow<Target>(sum);
}

// The gradient of replicate and reflect padding, as gathers whose sums have a fixed order.
#include "padding/rows.cuh"

// The padded positions that read one index: its own, then a run in each border.
template <class Index>
struct Terms {
  Index own, before, after;
  int befores, afters;

  __device__ __forceinline__ Terms(Index index, const Axis<Index>& axis, Mode mode) {
    const Index from_end = axis.length - 1 - index;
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

  __device__ __forceinline__ Index operator[](int term) const {
    return term == 0 ? own : term <= befores ? before + (term - 1) : after + (term - 1 - befores);
  }
};

template <class Index>
struct TermRow {
  Index start;  // The first element of one of the rows of grad that add to a row of x_grad.
  int count;    // How many such rows there are.
};

template <class Index>
__device__ __forceinline__ TermRow<Index> term_row(Index row, int term, const Rows<Index>& rows) {
  TermRow<Index> found{0, 1};
  Index stride = rows.along.padded_length() * rows.pixel.value;
#pragma unroll 1
  for (int axis = 0; axis < rows.outer_count; ++axis) {
    const Terms<Index> terms(rows.outer_lengths[axis].peel(row), rows.outer[axis], rows.mode);
    Index position = terms.own;
    if (term > 0) {
      position = terms[term % terms.count()];
      term /= terms.count();
    }
    found.start += position * stride;
    found.count *= terms.count();
    stride *= rows.outer[axis].padded_length();
  }
  found.start += row * stride;
  return found;
}

template <class T, class Index>
__device__ __forceinline__ auto strided_sum(const T* first, int count, Index stride) {
  decltype(widen(*first)) sum = 0;
#pragma unroll 1
  for (int term = 0; term < count; ++term) sum += widen(first[term * stride]);
  return sum;
}

template <class T, class Index>
__device__ __forceinline__ T sum_terms(const T* grad, Index element, const Rows<Index>& rows) {
  const Index pixel = rows.pixel.value;
  Index row = element;
  Index index = rows.width.peel(row);
  const Index channel = rows.pixel.peel(index);
  const Terms<Index> along(index, rows.along, rows.mode);
  decltype(widen(*grad)) sum = 0;
  TermRow<Index> source{0, 1};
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
template <class T, class Index>
__device__ __forceinline__ Span<int> copy_body(const T* grad, T* x_grad, Index start,
                                               const Rows<Index>& rows, Span<Index> single_terms) {
  constexpr Index N = PER_VECTOR<T>;
  Index row = start;
  const Index column = rows.width.peel(row);
  const TermRow<Index> source = term_row(row, 0, rows);
  const Index run = source.start + rows.along.front * rows.pixel.value + column;
  const bool fits = start + N <= rows.result_size && can_load_run<T>(run, rows.source_size);
  if (source.count > 1 || !fits) return {0, 0};
  store(reinterpret_cast<u32*>(x_grad + start), load_run(grad, run));
  return {int(clamp(single_terms.start - column, Index(0), N)),
          int(clamp(single_terms.stop - column, Index(0), N))};
}

// Columns in `single_terms` get nothing from the borders of their row. Without a block count in
// the bounds, the compiler aims at more blocks and spills.
template <class T, class Index>
__global__ void __launch_bounds__(BLOCK, 4)
    gather(const T* __restrict__ grad, T* __restrict__ x_grad,
           const __grid_constant__ Rows<Index> rows, Span<Index> single_terms) {
  constexpr int N = PER_VECTOR<T>;
  __shared__ Backlog<TILE_VECTORS * N> sums;
  sums.clear();
  const Index tile = Index(blockIdx.x) * TILE_VECTORS * N;
  const int size = int(min(rows.result_size - tile, Index(TILE_VECTORS * N)));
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
    const Index element = tile + sums.offsets[i];
    x_grad[element] = sum_terms(grad, element, rows);
  }
}

// One pass of folding.py. A group's terms lie as far apart as the shrunken border is wide, so that
// neighbouring threads read neighbouring elements.
template <class Source, class Target>
__global__ void __launch_bounds__(BLOCK)
    fold_borders(const Source* __restrict__ source, Target* __restrict__ target, i64 size,
                 Axis<i64> from, Axis<i64> to, Divisor padded_length, Divisor inner) {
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

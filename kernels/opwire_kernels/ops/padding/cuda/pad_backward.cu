// The gradient of padding that repeats elements, as gathers whose sums have a fixed order.
#include "ops/padding/cuda/rows.cuh"

// The padded positions that read one index: its own, then a run in each border.
template <class Index>
struct Terms {
  Index own, before, after;
  int befores, afters;

  __device__ __forceinline__ Terms(Index index, const RepeatingAxis<Index>& axis, int slope) {
    own = axis.front + index;
    if (slope != 0) {
      // Each is counted from the start of its border, where one comparison checks both ends.
      before = slope * (index - axis.front_base) + axis.front;
      const Index in_back = slope * (index - axis.back_base) - axis.length;
      befores = unsigned_of(before) < unsigned_of(axis.front);
      afters = unsigned_of(in_back) < unsigned_of(axis.back);
      after = axis.front + axis.length + in_back;
    } else {
      before = 0;
      after = own + 1;
      befores = index == 0 ? int(axis.front) : 0;
      afters = index == axis.length - 1 ? int(axis.back) : 0;
    }
  }

  __device__ __forceinline__ int count() const { return 1 + befores + afters; }

  __device__ __forceinline__ Index operator[](int term) const {
    return term == 0 ? own : term <= befores ? before + (term - 1) : after + (term - 1 - befores);
  }
};

// One of the rows of grad that add to a row of x_grad.
template <class Index>
struct TermRow {
  Index body;  // Where its part without the borders starts.
  int count;   // How many such rows there are.
};

template <class Index>
__device__ __forceinline__ TermRow<Index> term_row(Index row, int term, const Rows<Index>& rows) {
  TermRow<Index> found{rows.along.front * rows.pixel.value, 1};
  Index stride = rows.along.padded_length() * rows.pixel.value;
#pragma unroll 1
  for (int axis = 0; axis < rows.outer_count; ++axis) {
    const Terms<Index> terms(rows.outer_lengths[axis].peel(row), rows.outer[axis], rows.slope);
    // `term` has a digit for each axis. It rarely has two, so the slow division is rare too.
    const int higher_digits = term < terms.count() ? 0 : term / terms.count();
    found.body += terms[term - higher_digits * terms.count()] * stride;
    found.count *= terms.count();
    term = higher_digits;
    stride *= rows.outer[axis].padded_length();
  }
  found.body += row * stride;
  return found;
}

// What a tile keeps for a row of x_grad. Few rows have more than two terms.
template <class Index>
struct TermRows {
  Index first_body, second_body, count;
};

template <class Index>
__device__ __forceinline__ TermRows<Index> term_rows(Index row, const Rows<Index>& rows) {
  const TermRow<Index> first = term_row(row, 0, rows);
  return {first.body, first.count > 1 ? term_row(row, 1, rows).body : 0, first.count};
}

template <class T, class Index>
using GradientTile = Tile<T, Index, TermRows<Index>>;

// Sums along each row of grad, then over the rows.
template <class T, class Index>
__device__ __forceinline__ T sum_terms(const T* grad, Index element, const Rows<Index>& rows,
                                       const GradientTile<T, Index>& tile) {
  Index row = element;
  const Index column = rows.width.peel(row);
  const Terms<Index> along(rows.pixel.quotient(column), rows.along, rows.slope);
  const TermRows<Index>& sources = tile.entry(row);
  decltype(widen(*grad)) sum = 0;
  Index body = sources.first_body;
#pragma unroll 1
  for (int next = 1;; ++next) {
    const Index own = body + column;
    auto row_sum = widen(__ldg(grad + own));
#pragma unroll 1
    for (int term = 1; term < along.count(); ++term) {
      row_sum += widen(__ldg(grad + (own + (along[term] - along.own) * rows.pixel.value)));
    }
    sum += row_sum;
    if (next == sources.count) return narrow<T>(sum);
    body = next == 1 ? sources.second_body : term_row(tile.first_row + row, next, rows).body;
  }
}

// Elements with one term are copied from the body of grad. The others are summed afterwards, by a
// thread for each. They are listed in pieces of up to four, since a border is rarely wider.
template <class T, class Index>
__global__ void __launch_bounds__(BLOCK, 4)
    gather(i64 first_block, const T* __restrict__ grad, T* __restrict__ x_grad,
           const __grid_constant__ Rows<Index> rows) {
  constexpr int N = PER_VECTOR<T>;
  constexpr int PIECES = N > 4 ? 2 : 1, PIECE = N / PIECES;
  __shared__ Backlog<BLOCK * VECTORS_PER_THREAD * PIECES> pieces;
  pieces.clear();
  const GradientTile<T, Index> tile(first_block, x_grad, rows,
                                    [&](Index row) { return term_rows(row, rows); });
  __syncthreads();

  Run<T> runs[VECTORS_PER_THREAD];
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) {
    const Index start = tile.first_element(i);
    Index row = start;
    const Index column = rows.width.peel(row);
    const TermRows<Index>& sources = tile.entry(row);
    const bool first_is_plain = rows.plain.holds(column, PIECE);
    const bool last_is_plain = rows.plain.holds(column + N - PIECE, PIECE);
    const bool is_worth_copying =
        (first_is_plain | last_is_plain) & (sources.count == 1) & (start <= tile.stop - N);
    runs[i].try_load(is_worth_copying, grad, sources.first_body + column, rows.source_size);
    if (runs[i].is_loaded() & first_is_plain & last_is_plain) continue;
    // Left to sum: the first piece, the last one, or all that the vector has.
    const int count = runs[i].is_loaded() ? 1 : PIECES;
    u16* slots = pieces.reserve(count);
    slots[0] = tile.offset(i) + (runs[i].is_loaded() & first_is_plain ? PIECE : 0);
    if (count > 1) slots[1] = tile.offset(i) + PIECE;
  }
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) runs[i].store_if_loaded(tile.target(i));
  __syncthreads();

#pragma unroll 1
  for (u32 i = threadIdx.x; i < u32(pieces.count) * PIECE; i += blockDim.x) {
    const Index element = tile.start + int(pieces.offsets[i / PIECE] + i % PIECE);
    if (element < tile.stop) tile.elements[element] = sum_terms(grad, element, rows, tile);
  }
}

// One pass of folding.py. A group's terms lie as far apart as the shrunken border is wide, so that
// neighbouring threads read neighbouring elements.
template <class Source, class Target>
__global__ void __launch_bounds__(BLOCK)
    fold_borders(i64 first_block, const Source* __restrict__ source, Target* __restrict__ target,
                 i64 size, Axis<i64> from, Axis<i64> to, Divisor padded_length, Divisor inner) {
  const i64 element = first_block * BLOCK + thread_index();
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

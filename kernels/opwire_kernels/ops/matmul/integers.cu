// Matrix products of integers, which cuBLAS lacks. They wrap, so signs make no difference, and
// neither does the order of a sum.
#include "devices/cuda/common.cuh"

constexpr i64 PART = 256;  // Terms that one thread adds.

// c[m, n] = a[m, k] @ b[k, n], for each matrix of a batch. Matrices are dense, and a stride is the
// number of elements from one to the next.
struct Product {
  Divisor m, n, parts;
  i64 k, threads;
  i64 a_stride, b_stride, c_stride;
};

// `c` starts as zeros. Threads are numbered by (matrix, row, part, column), in C's order.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    add_products(i64 first_block, const T* __restrict__ a, const T* __restrict__ b, u64* c,
                 Product product) {
  i64 matrix = first_block * BLOCK + thread_index();
  if (matrix >= product.threads) return;
  const i64 n = product.n.value, column = product.n.peel(matrix);
  const i64 first = product.parts.peel(matrix) * PART, row = product.m.peel(matrix);
  a += matrix * product.a_stride + row * product.k + first;
  b += matrix * product.b_stride + first * n + column;
  const int terms = int(min(product.k - first, PART));
  using Sum = decltype(T() * 1u);  // Unsigned, of 32 bits unless T has more.
  Sum sum = 0;
#pragma unroll 4
  for (int i = 0; i < terms; ++i, b += n) sum += Sum(a[i]) * *b;
  atomicAdd(c + matrix * product.c_stride + row * n + column, u64(sum));
}

template <class T>
__global__ void __launch_bounds__(BLOCK)
    keep_low_bits(i64 first_block, const u64* __restrict__ sums, T* __restrict__ y, i64 size) {
  const i64 i = first_block * BLOCK + thread_index();
  if (i < size) y[i] = T(sums[i]);
}

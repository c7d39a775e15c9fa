// Combining the values of many threads in a fixed order. Atomic adds would be simpler, but their
// order varies, and with it the last bits of the result.
#include "common.cuh"

// Combines along x, for `grids.by_row`, and gives every thread the result. Within a warp values
// move by shuffles. A row that takes a whole block also passes through shared memory.
template <class Combine>
INLINE float over_row(float value, Combine combine) {
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  }
  if (blockDim.x == WARP) return value;

  __shared__ float of_warp[THREADS / WARP];
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();  // All have written.
  value = of_warp[0];
  for (int warp = 1; warp < THREADS / WARP; warp++) value = combine(value, of_warp[warp]);
  __syncthreads();  // All have read, so the next call may write.
  return value;
}

INLINE float row_sum(float value) {
  return over_row(value, [](float a, float b) { return a + b; });
}

INLINE float row_max(float value) {
  return over_row(value, [](float a, float b) { return larger(a, b); });
}

// Combines along y, for `grids.by_column`, as a tree. Threads with threadIdx.y == 0 get the result.
template <class T, class Combine>
INLINE T over_column(T value, Combine combine) {
  __shared__ T cells[THREADS];
  const int me = threadIdx.y * blockDim.x + threadIdx.x;
  cells[me] = value;
  for (u32 half = blockDim.y / 2; half > 0; half /= 2) {
    __syncthreads();  // The level below is complete.
    if (threadIdx.y < half) cells[me] = value = combine(value, cells[me + half * blockDim.x]);
  }
  __syncthreads();  // The last level has been read, so the next call may write.
  return value;
}

// Stores in sums[column] the total of term(row) over the rows that fall to this block.
template <class Term>
INLINE void sum_column(Pack* sums, i64 rows, i64 columns, Term term) {
  const i64 column = thread_x();
  Pack sum = filled(0);
  // A thread beyond the last column has no rows, but must still reach the barriers.
  for (i64 row : grid_y(column < columns ? rows : 0)) sum += term(row);
  sum = over_column(sum, [](Pack a, Pack b) { return a + b; });
  if (threadIdx.y == 0 && column < columns) sums[column] = sum;
}

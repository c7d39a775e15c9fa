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

// Stores the totals of a column's `sum`s. A thread beyond the last column must call it too.
INLINE void store_column_sum(Pack* sums, i64 columns, Pack sum) {
  sum = over_column(sum, [](Pack a, Pack b) { return a + b; });
  if (threadIdx.y == 0 && thread_x() < columns) sums[thread_x()] = sum;
}

// The rows of its column that fall to this thread: none, if it lies beyond the last column.
INLINE Range rows_of_column(i64 rows, i64 columns) {
  return grid_y(thread_x() < columns ? rows : 0);
}

// For y = x̂·weight + bias: this block's part of Σ dy·x̂ and of Σ dy, into (parts, 2, columns).
template <class Standardized>
INLINE void sum_weight_and_bias(Pack* sums, const Pack* dy, i64 rows, i64 columns,
                                Standardized standardized) {
  Sum<Pack> of_weight, of_bias;
  for (i64 row : rows_of_column(rows, columns)) {
    const Pack g = dy[row * columns + thread_x()];
    of_weight += g * standardized(row);
    of_bias += g;
  }
  store_column_sum(sums + 2 * blockIdx.y * columns, columns, of_weight.total);
  store_column_sum(sums + (2 * blockIdx.y + 1) * columns, columns, of_bias.total);
}

// Transposing through a tile in shared memory, so that reads and writes both follow rows.
#include "common.cuh"

// x is (batch, rows, columns) and y is (batch, columns, rows). A block is WARP threads wide.
KERNEL transpose(const float* __restrict__ x, float* __restrict__ y, i64 batch, i64 rows,
                 i64 columns) {
  __shared__ float tile[WARP][WARP + 1];  // The spare cell spreads a column over all the banks.
  const i64 down = (rows + WARP - 1) / WARP, across = (columns + WARP - 1) / WARP;
  const int lane = threadIdx.x;
  for (i64 number : Range{blockIdx.x, batch * down * across, gridDim.x}) {
    const i64 matrix = number / (down * across) * rows * columns;
    const i64 top = number / across % down * WARP, left = number % across * WARP;
    for (int i = threadIdx.y; i < WARP; i += blockDim.y) {
      if (top + i < rows && left + lane < columns) {
        tile[i][lane] = x[matrix + (top + i) * columns + left + lane];
      }
    }
    __syncthreads();  // The tile is full.
    for (int i = threadIdx.y; i < WARP; i += blockDim.y) {
      if (left + i < columns && top + lane < rows) {
        y[matrix + (left + i) * rows + top + lane] = tile[lane][i];
      }
    }
    __syncthreads();  // The tile is free again.
  }
}

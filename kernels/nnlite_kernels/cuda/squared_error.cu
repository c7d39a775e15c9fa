// The squared error, summed as it is found.
#include "reduce.cuh"

// Each block writes its own part of the sum.
KERNEL forward(const Pack* __restrict__ x, const Pack* __restrict__ target,
               float* __restrict__ parts, i64 count, float scale) {
  float sum = 0;
  for (i64 i : grid_x(count)) {
    const Pack error = x[i] - target[i];
    sum += sum_of_lanes(error * error);
  }
  sum = row_sum(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum * scale;
}

KERNEL backward(const Pack* __restrict__ x, const Pack* __restrict__ target,
                const float* __restrict__ dy, Pack* __restrict__ dx, i64 count, float scale) {
  for (i64 i : grid_x(count)) dx[i] = (x[i] - target[i]) * (2 * scale * *dy);
}

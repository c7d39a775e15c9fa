// Softmax and its logarithm, along rows: a warp for each, or a block if they are long.
#include "softmax.cuh"

KERNEL forward(const float* __restrict__ x, float* __restrict__ y, i64 rows, i64 columns,
               bool logarithm) {
  for (i64 row : grid_y(rows)) {
    const float* logits = x + row * columns;
    const Normalizer by = normalizer(columns, [=](i64 j) { return logits[j]; });
    for (i64 j : block_x(columns)) {
      y[row * columns + j] = logarithm ? by.log_probability(logits[j]) : by.probability(logits[j]);
    }
  }
}

// dx = y·(dy − Σ y·dy), or dy − e^y·Σ dy for the logarithm.
KERNEL backward(const float* __restrict__ y, const float* __restrict__ dy, float* __restrict__ dx,
                i64 rows, i64 columns, bool logarithm) {
  for (i64 row : grid_y(rows)) {
    const i64 start = row * columns;
    Sum<float> mine;
    for (i64 j : block_x(columns)) mine += dy[start + j] * (logarithm ? 1 : y[start + j]);
    const float sum = row_sum(mine.total);
    for (i64 j : block_x(columns)) {
      const float value = y[start + j], g = dy[start + j];
      dx[start + j] = logarithm ? g - expf(value) * sum : value * (g - sum);
    }
  }
}

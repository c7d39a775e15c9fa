// Layer norm: a warp for each row, or a block if they are long. A row stays in the cache, so the
// variance can afford a pass of its own, which keeps it accurate when the mean is large.
#include "reduce.cuh"

// `saved` is (rows, 2): the mean and 1/σ.
INLINE Pack standardized(Pack x, const float* saved, i64 row) {
  return (x - saved[2 * row]) * saved[2 * row + 1];
}

template <class Term>
INLINE float row_mean(i64 columns, Term term) {
  Sum<float> sum;
  for (i64 j : block_x(columns)) sum += sum_of_lanes(term(j));
  return row_sum(sum.total) / (columns * WIDTH);
}

KERNEL forward(const Pack* __restrict__ x, const Pack* __restrict__ weight,
               const Pack* __restrict__ bias, Pack* __restrict__ y, float* __restrict__ saved,
               i64 rows, i64 columns, float eps) {
  for (i64 row : grid_y(rows)) {
    const Pack* values = x + row * columns;
    const float mean = row_mean(columns, [=](i64 j) { return values[j]; });
    const float variance =
        row_mean(columns, [=](i64 j) { return (values[j] - mean) * (values[j] - mean); });
    const float scale = rsqrtf(variance + eps);
    for (i64 j : block_x(columns)) {
      const Pack standard = (values[j] - mean) * scale;
      y[row * columns + j] = standard * or_else(weight, j, 1) + or_else(bias, j, 0);
    }
    if (threadIdx.x == 0) saved[2 * row] = mean, saved[2 * row + 1] = scale;
  }
}

// dx = (g − mean(g) − x̂·mean(g·x̂)) / σ, where g = dy·weight.
KERNEL input_gradient(const Pack* __restrict__ x, const float* __restrict__ saved,
                      const Pack* __restrict__ dy, const Pack* __restrict__ weight,
                      Pack* __restrict__ dx, i64 rows, i64 columns) {
  for (i64 row : grid_y(rows)) {
    const auto g = [=](i64 j) { return dy[row * columns + j] * or_else(weight, j, 1); };
    const auto standard = [=](i64 j) { return standardized(x[row * columns + j], saved, row); };
    const float level = row_mean(columns, g);
    const float slope = row_mean(columns, [=](i64 j) { return g(j) * standard(j); });
    for (i64 j : block_x(columns)) {
      dx[row * columns + j] = (g(j) - level - standard(j) * slope) * saved[2 * row + 1];
    }
  }
}

KERNEL parameter_gradients(const Pack* __restrict__ x, const float* __restrict__ saved,
                           const Pack* __restrict__ dy, Pack* __restrict__ sums, i64 rows,
                           i64 columns) {
  sum_weight_and_bias(sums, dy, rows, columns, [=](i64 row) {
    return standardized(x[row * columns + thread_x()], saved, row);
  });
}

// Batch norm over a (pixels, channels) matrix. The statistics take one pass, by Welford's method:
// the mean of squares minus the squared mean would lose every digit when the mean is large.
#include "flag.cuh"
#include "reduce.cuh"

// Of `count` values: their mean, and the sum of their squared distances from it.
struct Moments {
  Pack mean, squares;
  float count;
};

INLINE Moments no_values() { return {filled(0), filled(0), 0}; }

// Chan's formula for the moments of two groups together.
INLINE Moments merged(Moments a, Moments b) {
  if (b.count == 0) return a;
  const float count = a.count + b.count, share = b.count / count;
  const Pack gap = b.mean - a.mean;
  return {a.mean + gap * share, a.squares + b.squares + gap * (gap * (a.count * share)), count};
}

template <class Group>
INLINE Moments column_moments(i64 rows, i64 columns, Group group) {
  Moments moments = no_values();
  for (i64 row : rows_of_column(rows, columns)) moments = merged(moments, group(row));
  return over_column(moments, [](Moments a, Moments b) { return merged(a, b); });
}

// Writes one row of each result for each block along y.
KERNEL partial_moments(const Pack* __restrict__ x, Pack* __restrict__ means,
                       Pack* __restrict__ squares, float* __restrict__ counts, i64 rows,
                       i64 columns) {
  const i64 column = thread_x(), part = blockIdx.y;
  const Moments moments = column_moments(rows, columns, [=](i64 row) {
    return Moments{x[row * columns + column], filled(0), 1};
  });
  if (threadIdx.y > 0 || column >= columns) return;
  means[part * columns + column] = moments.mean;
  squares[part * columns + column] = moments.squares;
  if (column == 0) counts[part] = moments.count;
}

KERNEL total_moments(const Pack* __restrict__ means, const Pack* __restrict__ squares,
                     const float* __restrict__ counts, Pack* __restrict__ mean,
                     Pack* __restrict__ variance, i64 parts, i64 columns) {
  const i64 column = thread_x();
  const Moments moments = column_moments(parts, columns, [=](i64 part) {
    return Moments{means[part * columns + column], squares[part * columns + column], counts[part]};
  });
  if (threadIdx.y > 0 || column >= columns) return;
  mean[column] = moments.mean;
  variance[column] = moments.squares * (1 / moments.count);
}

// Moves the running statistics toward the batch's: by `share` of the way, or by `*given_share`.
KERNEL track(float* running_mean, float* running_variance, const float* __restrict__ mean,
             const float* __restrict__ variance, i64 channels, float unbias, float share,
             const float* __restrict__ given_share, const u64* __restrict__ flag) {
  if (is_set(flag)) return;
  if (given_share) share = *given_share;
  for (i64 i : grid_x(channels)) {
    running_mean[i] = (1 - share) * running_mean[i] + share * mean[i];
    running_variance[i] = (1 - share) * running_variance[i] + share * (variance[i] * unbias);
  }
}

// Takes a channel's values to mean 0 and variance 1.
struct Standardizer {
  Pack mean, scale;
  INLINE Standardizer(Pack mean, Pack variance, float eps)
      : mean(mean), scale(map([=](float v) { return rsqrtf(v + eps); }, variance)) {}
  INLINE Pack operator()(Pack x) const { return (x - mean) * scale; }
};

KERNEL normalize(const Pack* __restrict__ x, const Pack* __restrict__ mean,
                 const Pack* __restrict__ variance, const Pack* __restrict__ weight,
                 const Pack* __restrict__ bias, Pack* __restrict__ y, i64 rows, i64 columns,
                 float eps) {
  for (i64 column : grid_x(columns)) {
    const Standardizer standard(mean[column], variance[column], eps);
    const Pack scale = or_else(weight, column, 1), shift = or_else(bias, column, 0);
    for (i64 row : grid_y(rows)) {
      y[row * columns + column] = standard(x[row * columns + column]) * scale + shift;
    }
  }
}

// `sums` is (parts, 2, columns): the weight's gradient and the bias's.
KERNEL parameter_gradients(const Pack* __restrict__ x, const Pack* __restrict__ mean,
                           const Pack* __restrict__ variance, const Pack* __restrict__ dy,
                           Pack* __restrict__ sums, i64 rows, i64 columns, float eps) {
  const i64 column = min(thread_x(), columns - 1);
  const Standardizer standard(mean[column], variance[column], eps);
  sum_weight_and_bias(sums, dy, rows, columns,
                      [=](i64 row) { return standard(x[row * columns + column]); });
}

// dx = weight/σ · (dy − mean(dy) − x̂·mean(dy·x̂)). The means are there only if the statistics were
// the batch's own, and `sums` then holds the totals from `parameter_gradients`.
KERNEL input_gradient(const Pack* __restrict__ x, const Pack* __restrict__ mean,
                      const Pack* __restrict__ variance, const Pack* __restrict__ dy,
                      const Pack* __restrict__ weight, const Pack* __restrict__ sums,
                      Pack* __restrict__ dx, i64 rows, i64 columns, float eps) {
  for (i64 column : grid_x(columns)) {
    const Standardizer standard(mean[column], variance[column], eps);
    const Pack scale = standard.scale * or_else(weight, column, 1);
    const Pack slope = or_else(sums, column, 0) * (1.0f / rows);
    const Pack level = or_else(sums, columns + column, 0) * (1.0f / rows);
    for (i64 row : grid_y(rows)) {
      const i64 i = row * columns + column;
      Pack g = dy[i];
      if (sums) g = g - level - standard(x[i]) * slope;
      dx[i] = g * scale;
    }
  }
}

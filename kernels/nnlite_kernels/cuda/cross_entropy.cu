// Softmax cross-entropy. No matrix of probabilities or one-hot targets is ever stored: the
// backward pass rebuilds each from the logits and two numbers a row.
//
// A label outside the classes has set the flag already. Here it only matches no class.
#include "softmax.cuh"

// The target's probability of a class, times that class's weight.
struct Target {
  i64 label, classes;
  float smoothing;
  const float* weight;
  INLINE float probability(i64 j) const {
    return (j == label ? 1 - smoothing : 0) + smoothing / classes;
  }
  INLINE float weighted(i64 j) const { return (weight ? weight[j] : 1) * probability(j); }
};

// `saved` is (rows, 3): the normalizer's two numbers, and the sum of the weighted target.
// `shares` gets the weight with which each row counts in a mean.
KERNEL forward(const float* __restrict__ x, const i64* __restrict__ labels,
               const float* __restrict__ weight, float* __restrict__ losses,
               float* __restrict__ shares, float* __restrict__ saved, i64 rows, i64 classes,
               i64 ignored, float smoothing) {
  for (i64 row : grid_y(rows)) {
    const Target target{labels[row], classes, smoothing, weight};
    if (target.label == ignored) {
      if (threadIdx.x == 0) losses[row] = shares[row] = 0;
      continue;
    }
    const float* logits = x + row * classes;
    const Normalizer by = normalizer(classes, [=](i64 j) { return logits[j]; });
    Sum<float> my_loss, my_mass;
    for (i64 j : block_x(classes)) {
      const float log_q = by.log_probability(logits[j]);
      const bool empty = target.probability(j) == 0 && log_q == -INF;  // 0·log 0 is 0.
      my_loss += -target.weighted(j) * (empty ? 0 : log_q);
      my_mass += target.weighted(j);
    }
    const float loss = row_sum(my_loss.total), mass = row_sum(my_mass.total);
    if (threadIdx.x == 0) {
      const bool known = 0 <= target.label && target.label < classes;
      losses[row] = loss;
      shares[row] = weight && known ? weight[target.label] : 1;
      saved[3 * row] = by.largest, saved[3 * row + 1] = by.sum, saved[3 * row + 2] = mass;
    }
  }
}

// One block adds up the rows. A mean over no weight at all is 0.
KERNEL total(const float* __restrict__ losses, const float* __restrict__ shares,
             float* __restrict__ result, float* __restrict__ divisor, i64 rows, bool mean) {
  Sum<float> my_loss, my_share;
  for (i64 row : block_x(rows)) my_loss += losses[row], my_share += shares[row];
  const float loss = row_sum(my_loss.total), share = row_sum(my_share.total);
  if (threadIdx.x == 0) {
    *divisor = mean && share != 0 ? share : 1;
    *result = loss / *divisor;
  }
}

// With a divisor, `dy` is one number. With none, it holds one for each row.
KERNEL backward(const float* __restrict__ x, const i64* __restrict__ labels,
                const float* __restrict__ weight, const float* __restrict__ saved,
                const float* __restrict__ dy, const float* __restrict__ divisor,
                float* __restrict__ dx, i64 rows, i64 classes, i64 ignored, float smoothing) {
  for (i64 row : grid_y(rows)) {
    const Target target{labels[row], classes, smoothing, weight};
    if (target.label == ignored) {
      for (i64 j : grid_x(classes)) dx[row * classes + j] = 0;
      continue;
    }
    const Normalizer by{saved[3 * row], saved[3 * row + 1]};
    const float mass = saved[3 * row + 2], g = divisor ? *dy / *divisor : dy[row];
    for (i64 j : grid_x(classes)) {
      dx[row * classes + j] = g * (mass * by.probability(x[row * classes + j]) - target.weighted(j));
    }
  }
}

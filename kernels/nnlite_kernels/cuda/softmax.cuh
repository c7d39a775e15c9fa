// What softmax, cross-entropy and attention all need to know of a row of logits.
#include "reduce.cuh"

// The row's largest logit, and the sum of e^(logit - largest), which cannot overflow.
struct Normalizer {
  float largest, sum;
  INLINE float probability(float logit) const { return expf(logit - largest) / sum; }
  INLINE float log_probability(float logit) const { return logit - largest - logf(sum); }
};

// The second pass finds the row in the cache, so memory is read only once.
template <class Logit>
INLINE Normalizer normalizer(i64 columns, Logit logit) {
  float largest = -INF;
  Sum<float> sum;
  for (i64 j : block_x(columns)) largest = larger(largest, logit(j));
  largest = row_max(largest);
  for (i64 j : block_x(columns)) sum += expf(logit(j) - largest);
  return {largest, row_sum(sum.total)};
}

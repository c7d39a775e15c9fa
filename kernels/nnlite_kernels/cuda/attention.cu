// Attention's weights. Scaling, masking and softmax are one pass over the scores, in place.
#include "softmax.cuh"

// How many elements the mask moves on by along each axis: 0 where it is broadcast.
struct Steps {
  i64 sample, head, query, key;
};

// The scores are (rows, keys), with a row for each sample, head and query.
KERNEL weigh(float* scores, const bool* __restrict__ allowed, const float* __restrict__ added,
             Steps step, i64 rows, i64 heads, i64 queries, i64 keys, float scale, bool causal) {
  for (i64 row : grid_y(rows)) {
    const i64 query = row % queries, head = row / queries % heads, sample = row / queries / heads;
    const i64 mask = sample * step.sample + head * step.head + query * step.query;
    float* values = scores + row * keys;
    // A thread reads back only what it wrote itself.
    for (i64 key : block_x(keys)) {
      const i64 at = mask + key * step.key;
      const bool hidden = (causal && key > query) || (allowed && !allowed[at]);
      values[key] = hidden ? -INF : values[key] * scale + (added ? added[at] : 0);
    }
    const Normalizer by = normalizer(keys, [=](i64 key) { return values[key]; });
    const bool blind = by.largest == -INF;
    for (i64 key : block_x(keys)) values[key] = blind ? 0 : by.probability(values[key]);
  }
}

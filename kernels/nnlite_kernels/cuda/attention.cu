// Attention's weights. Scaling, masking and softmax are one pass over the scores, in place.
#include "softmax.cuh"

// How many elements the mask moves on by along each axis: 0 where it is broadcast.
struct Steps {
  i64 sample, head, query, key;
};

// Where a row of the scores has its mask. There is a row for each sample, head and query.
struct Row {
  i64 query, start, step;
  INLINE Row(i64 row, i64 heads, i64 queries, Steps by) : query(row % queries), step(by.key) {
    start = row / queries / heads * by.sample + row / queries % heads * by.head + query * by.query;
  }
  INLINE i64 at(i64 key) const { return start + key * step; }
  INLINE bool hides(i64 key, const bool* allowed, bool causal) const {
    return (causal && key > query) || (allowed && !allowed[at(key)]);
  }
};

KERNEL weigh(float* scores, const bool* __restrict__ allowed, const float* __restrict__ added,
             Steps step, i64 rows, i64 heads, i64 queries, i64 keys, bool causal, float scale) {
  for (i64 row : grid_y(rows)) {
    const Row mask(row, heads, queries, step);
    float* values = scores + row * keys;
    // A thread reads back only what it wrote itself.
    for (i64 key : block_x(keys)) {
      const float score = values[key] * scale + (added ? added[mask.at(key)] : 0);
      values[key] = mask.hides(key, allowed, causal) ? -INF : score;
    }
    const Normalizer by = normalizer(keys, [=](i64 key) { return values[key]; });
    const bool blind = by.largest == -INF;
    for (i64 key : block_x(keys)) values[key] = blind ? 0 : by.probability(values[key]);
  }
}

// Turns the weights' gradient into the scores', in place. A hidden score gets 0, even beside a NaN.
KERNEL unweigh(float* slopes, const bool* __restrict__ allowed, const float* __restrict__ weights,
               Steps step, i64 rows, i64 heads, i64 queries, i64 keys, bool causal) {
  for (i64 row : grid_y(rows)) {
    const Row mask(row, heads, queries, step);
    const float* weight = weights + row * keys;
    float* slope = slopes + row * keys;
    Sum<float> mine;
    float mass = 0;
    for (i64 key : block_x(keys)) mine += slope[key] * weight[key], mass += weight[key];
    const float mean = row_sum(mine.total);
    const bool blind = row_sum(mass) == 0;
    for (i64 key : block_x(keys)) {
      slope[key] = blind || mask.hides(key, allowed, causal) ? 0 : weight[key] * (slope[key] - mean);
    }
  }
}

// Gradient clipping, for all the gradients at once. The norm stays on the GPU from end to end.
#include "reduce.cuh"
#include "tables.cuh"

// The Euclidean norm, found by a whole block. Dividing by the largest value first keeps the squares
// from overflowing or vanishing, with no doubles, which most cards compute slowly.
INLINE float norm(const float* values, i64 count) {
  float largest = 0, sum = 0;
  for (i64 i : block_x(count)) largest = larger(largest, fabsf(values[i]));
  largest = row_max(largest);
  if (!(0 < largest && largest < INF)) return largest;
  for (i64 i : block_x(count)) sum += (values[i] / largest) * (values[i] / largest);
  return largest * sqrtf(row_sum(sum));
}

// A norm is the norm of its parts' norms. This table's parts start at parts[offset].
KERNEL chunk_norms(const Table table, float* __restrict__ parts, i64 offset) {
  const Chunk chunk = find_chunk(table);
  const float result = norm(table.entries[chunk.entry].arrays[0] + chunk.start, chunk.size);
  if (threadIdx.x == 0) parts[offset + blockIdx.x] = result;
}

// A block for each tensor. One more block, if there is one, takes the first `count` parts.
KERNEL tensor_norms(const Table table, const float* __restrict__ parts, i64 offset,
                    float* __restrict__ each, i64 first, float* __restrict__ total, i64 count) {
  float* target = total;
  if (blockIdx.x < table.count) {
    parts += offset + table.entries[blockIdx.x].first_block;
    count = (table.entries[blockIdx.x].size + CHUNK - 1) / CHUNK;
    target = each + first + blockIdx.x;
  }
  const float result = norm(parts, count);
  if (threadIdx.x == 0) *target = result;
}

// There is one norm for all, or one for `each` tensor.
KERNEL shrink(const Table table, const float* __restrict__ norms, bool each, i64 first, float limit,
              float eps) {
  const Chunk chunk = find_chunk(table);
  const float size = norms[each ? first + chunk.entry : 0] + eps, factor = limit / size;
  if (size <= limit) return;
  float* values = table.entries[chunk.entry].arrays[0] + chunk.start;
  for (i64 i : block_x(chunk.size)) values[i] *= factor;
}

KERNEL clamp(const Table table, float limit) {
  const Chunk chunk = find_chunk(table);
  float* values = table.entries[chunk.entry].arrays[0] + chunk.start;
  for (i64 i : block_x(chunk.size)) {
    if (fabsf(values[i]) > limit) values[i] = copysignf(limit, values[i]);
  }
}

// One launch for many tensors. A model has dozens of small ones, and a launch costs more than
// stepping any of them. Their addresses travel in the launch's own arguments, so nothing is
// uploaded. Each block takes one chunk, and looks up whose chunk it is.
#include "common.cuh"

constexpr int CHUNK = 4096;

struct Entry {
  float* arrays[5];
  i64 size, first_block;
};

// A launch's arguments are limited to 4 KB.
struct Table {
  Entry entries[70];
  int count;
};

struct Chunk {
  int entry, size;
  i64 start;
};

INLINE Chunk find_chunk(const Table& table) {
  int low = 0, high = table.count;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (table.entries[middle].first_block <= blockIdx.x ? low : high) = middle;
  }
  const i64 start = (blockIdx.x - table.entries[low].first_block) * CHUNK;
  const i64 left = table.entries[low].size - start;
  return {low, left < CHUNK ? int(left) : CHUNK, start};
}

// The checks that set the flag. The first fault stays in it until the host has read it.
#include "flag.cuh"
#include "tables.cuh"

KERNEL check_range(const i64* __restrict__ indices, i64 count, i64 low, i64 high, i64 ignore,
                   u64 site, u64* flag) {
  for (i64 i : grid_x(count)) {
    const i64 index = indices[i];
    if ((low <= index && index < high) || index == ignore) continue;
    if (atomicCAS(&flag[BAD_INDEX_SITE], 0ull, site) == 0) {
      flag[BAD_INDEX] = index;
      flag[BAD_INDEX_LOW] = low;
      flag[BAD_INDEX_HIGH] = high;
    }
    return;
  }
}

// Array i of the table is number `first` + i. The flag keeps the lowest number, inverted.
KERNEL check_finite(const Table table, u64 first, u64* flag) {
  const Chunk chunk = find_chunk(table);
  const float* values = table.entries[chunk.entry].arrays[0] + chunk.start;
  bool finite = true;
  for (i64 i : block_x(chunk.size)) finite &= fabsf(values[i]) < INF;
  if (!finite) atomicMax(&flag[NON_FINITE], ~(first + chunk.entry));
}

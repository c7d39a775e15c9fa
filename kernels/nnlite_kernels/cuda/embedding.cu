// An embedding, and a gradient for it that repeats to the bit.
//
// An index may occur many times, and adding its rows atomically would add them in a varying order.
// Instead its last occurrence owns it. The owner's block finds the others, 32 to a ballot, and adds
// them in order. That takes no sort, and only integer atomics, whose order does not matter.
//
// An index outside the table has set the flag already. Here it only touches no memory.
#include "reduce.cuh"

KERNEL look_up(const Pack* __restrict__ table, const i64* __restrict__ indices,
               Pack* __restrict__ y, i64 count, i64 rows, i64 columns) {
  for (i64 i : grid_y(count)) {
    const i64 row = indices[i];
    const Pack* source = 0 <= row && row < rows ? table + row * columns : nullptr;
    for (i64 column : grid_x(columns)) y[i * columns + column] = or_else(source, column, 0);
  }
}

// Both take the positions from `start` to `stop`. `owners` starts as zeros, and only ever grows.
KERNEL find_owners(const i64* __restrict__ indices, u64* __restrict__ owners, i64 start, i64 stop,
                   i64 rows) {
  for (i64 i : grid_x(stop - start)) {
    const i64 row = indices[start + i];
    if (0 <= row && row < rows) atomicMax(&owners[row], u64(start + i));
  }
}

// A warp spans the columns, and the block's warps share the search.
KERNEL add_rows(const Pack* __restrict__ dy, const i64* __restrict__ indices,
                const u64* __restrict__ owners, Pack* __restrict__ table, i64 start, i64 stop,
                i64 rows, i64 columns, i64 padding) {
  const i64 column = thread_x();
  for (i64 owner : Range{start + blockIdx.y, stop, gridDim.y}) {
    const i64 row = indices[owner];
    if (row < 0 || row >= rows || row == padding || owners[row] != owner) continue;
    Sum<Pack> share;
    for (i64 first : Range{start + threadIdx.y * WARP, owner + 1, THREADS}) {
      const i64 mine = first + threadIdx.x;
      u32 hits = __ballot_sync(WHOLE_WARP, mine <= owner && indices[mine] == row);
      for (; hits && column < columns; hits &= hits - 1) {
        share += dy[(first + __ffs(hits) - 1) * columns + column];
      }
    }
    const Pack sum = over_column(share.total, [](Pack a, Pack b) { return a + b; });
    if (threadIdx.y == 0 && column < columns) table[row * columns + column] += sum;
  }
}

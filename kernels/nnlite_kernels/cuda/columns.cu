// A bias: adding it to each row of a matrix, and its gradient, the sum of each column.
#include "reduce.cuh"

KERNEL add_bias(Pack* __restrict__ x, const Pack* __restrict__ bias, i64 rows, i64 columns) {
  for (i64 column : grid_x(columns)) {
    const Pack shift = bias[column];
    for (i64 row : grid_y(rows)) x[row * columns + column] += shift;
  }
}

// Writes one row of sums for each block along y.
KERNEL sum_columns(const Pack* __restrict__ x, Pack* __restrict__ sums, i64 rows, i64 columns) {
  Sum<Pack> sum;
  for (i64 row : rows_of_column(rows, columns)) sum += x[row * columns + thread_x()];
  store_column_sum(sums + blockIdx.y * columns, columns, sum.total);
}

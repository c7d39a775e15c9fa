// Dropout with no stored mask. Whether an element stays is a hash of a key and its index, so the
// backward pass is this same kernel, and the mask is the CPU's to the bit.
#include "common.cuh"

INLINE u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}

// Memory is (images, pixels, channels), but indices count as in (images, channels, pixels).
// An array in plain row-major order is one image of one pixel.
KERNEL dropout(const Pack* __restrict__ x, Pack* __restrict__ y, i64 images, i64 pixels,
               i64 columns, u32 first_key, u32 second_key, u32 threshold, float scale) {
  for (i64 row : grid_y(images * pixels)) {
    const u32 row_index = row / pixels * (pixels * columns * WIDTH) + row % pixels;
    for (i64 column : grid_x(columns)) {
      Pack values = x[row * columns + column];
#pragma unroll
      for (int i = 0; i < WIDTH; i++) {
        const u32 index = row_index + u32(column * WIDTH + i) * u32(pixels);
        values[i] *= mix(mix(index ^ first_key) + second_key) >= threshold ? scale : 0;
      }
      y[row * columns + column] = values;
    }
  }
}

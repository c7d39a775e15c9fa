// The two copies that turn a convolution into a matrix product.
//
// `patches` has a row for each of the windows first, ..., first + count - 1. A row is laid out as
// (groups, taps, depth), where depth is the packs of channels in one group. With the channels
// innermost, both the image and the patches are read and written in contiguous runs.
#include "windows.cuh"

KERNEL unfold(Geometry geometry, const Pack* __restrict__ x, Pack* __restrict__ patches, i64 first,
              i64 count, int groups, int depth) {
  const u32 taps = geometry.taps(), length = groups * taps * depth;
  for (u32 cell : grid_x(length)) {
    const u32 tap = cell / depth % taps, column = cell / depth / taps * depth + cell % depth;
    const int i = tap / geometry.across.taps, j = tap % geometry.across.taps;
    for (i64 row : grid_y(count)) {
      const i64 pixel = geometry.pixel_under(geometry.window(first + row), i, j);
      Pack value = filled(0);
      if (pixel >= 0) value = x[pixel * groups * depth + column];
      patches[row * length + cell] = value;
    }
  }
}

// Adds the patches back up, for the pixels from `start` to `stop`. Those below `fresh` hold what
// earlier patches gave them, and the rest hold nothing yet.
KERNEL fold(Geometry geometry, const Pack* __restrict__ patches, Pack* __restrict__ x, i64 first,
            i64 count, int groups, int depth, i64 start, i64 fresh, i64 stop) {
  const u32 taps = geometry.taps(), columns = groups * depth;
  for (u32 column : grid_x(columns)) {
    const Pack* cells = patches + i64(column / depth) * taps * depth + column % depth;
    for (i64 i : grid_y(stop - start)) {
      const i64 pixel = start + i;
      Sum<Pack> sum;
      if (pixel < fresh) sum.total = x[pixel * columns + column];
      geometry.for_windows_over(pixel, [&](i64 window, int tap) {
        const i64 row = window - first;
        if (0 <= row && row < count) sum += cells[row * taps * columns + tap * depth];
      });
      x[pixel * columns + column] = sum.total;
    }
  }
}

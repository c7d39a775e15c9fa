// Pooling. Threads along x take neighbouring channels, so every access is contiguous.
#include "windows.cuh"

// Notes the tap that won: the first NaN, or else the first of the largest values.
KERNEL max_forward(Geometry geometry, const Pack* __restrict__ x, Pack* __restrict__ y,
                   ShortPack* __restrict__ winners, i64 windows, i64 columns) {
  constexpr u16 NOBODY = 0xffff;
  for (i64 window : grid_y(windows)) {
    for (i64 column : grid_x(columns)) {
      Pack best = filled(-INF);
      ShortPack winner;
#pragma unroll
      for (int i = 0; i < WIDTH; i++) winner[i] = NOBODY;
      geometry.for_pixels_in(window, [&](i64 pixel, int tap) {
        const Pack value = x[pixel * columns + column];
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
          const bool beats = best[i] == best[i] && !(value[i] <= best[i]);
          if (beats || winner[i] == NOBODY) best[i] = value[i], winner[i] = tap;
        }
      });
      y[window * columns + column] = best;
      winners[window * columns + column] = winner;
    }
  }
}

KERNEL sum_forward(Geometry geometry, const Pack* __restrict__ x, Pack* __restrict__ y,
                   i64 windows, i64 columns, float scale) {
  for (i64 window : grid_y(windows)) {
    for (i64 column : grid_x(columns)) {
      Sum<Pack> sum;
      geometry.for_pixels_in(window, [&](i64 pixel, int) { sum += x[pixel * columns + column]; });
      y[window * columns + column] = sum.total * scale;
    }
  }
}

// A pixel collects from the windows that it won. With no winners, it collects from all.
KERNEL backward(Geometry geometry, const Pack* __restrict__ dy,
                const ShortPack* __restrict__ winners, Pack* __restrict__ dx, i64 pixels,
                i64 columns, float scale) {
  for (i64 pixel : grid_y(pixels)) {
    for (i64 column : grid_x(columns)) {
      Sum<Pack> sum;
      geometry.for_windows_over(pixel, [&](i64 window, int tap) {
        Pack g = dy[window * columns + column];
        if (winners) {
          const ShortPack winner = winners[window * columns + column];
#pragma unroll
          for (int i = 0; i < WIDTH; i++) g[i] = winner[i] == tap ? g[i] : 0;
        }
        sum += g;
      });
      dx[pixel * columns + column] = sum.total * scale;
    }
  }
}

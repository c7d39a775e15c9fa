// Convolution as a product whose patches are never stored. A block fetches a tile of each factor
// straight from the images and the filters into shared memory, and each thread sums 4 × 4 results.
// Images are channels-last, and filters are read and written as PyTorch lays them out.
#include "windows.cuh"

constexpr int TILE = 64, SLICE = 16, EACH = 4;

// A group has `depth` input channels and `filters` output channels.
struct Layer {
  int groups, depth, filters;
};

// Calls store(m, n, the sum over k of a(m, k) · b(n, k)) for the tile that starts at (top, left).
// Neighbouring threads fetch neighbouring k if ALONG_K, and otherwise neighbouring m and n.
template <bool ALONG_K, class A, class B, class Store>
INLINE void tile_product(u32 top, u32 rows, u32 left, u32 columns, u32 first, u32 last, A a, B b,
                         Store store) {
  __shared__ float of_a[SLICE][TILE + 1], of_b[SLICE][TILE + 1];
  const int x = threadIdx.x % SLICE, y = threadIdx.x / SLICE;
  float total[EACH][EACH] = {};
  for (u32 start = first; start < last; start += SLICE) {
#pragma unroll 1
    for (int cell = threadIdx.x; cell < SLICE * TILE; cell += THREADS) {
      const u32 k = ALONG_K ? cell % SLICE : cell / TILE, i = ALONG_K ? cell / SLICE : cell % TILE;
      of_a[k][i] = start + k < last && top + i < rows ? a(top + i, start + k) : 0;
      of_b[k][i] = start + k < last && left + i < columns ? b(left + i, start + k) : 0;
    }
    __syncthreads();  // The tiles are whole.
    float part[EACH][EACH] = {};  // Summing in two stages keeps the digits of a long sum.
#pragma unroll 4
    for (int k = 0; k < SLICE; k++) {
#pragma unroll
      for (int i = 0; i < EACH * EACH; i++) {
        part[i / EACH][i % EACH] += of_a[k][y + i / EACH * SLICE] * of_b[k][x + i % EACH * SLICE];
      }
    }
#pragma unroll
    for (int i = 0; i < EACH * EACH; i++) total[i / EACH][i % EACH] += part[i / EACH][i % EACH];
    __syncthreads();  // The tiles are spent.
  }
#pragma unroll
  for (int i = 0; i < EACH * EACH; i++) {
    const u32 m = top + y + i / EACH * SLICE, n = left + x + i % EACH * SLICE;
    if (m < rows && n < columns) store(m, n, total[i / EACH][i % EACH]);
  }
}

// Calls f(batch, top, left) for this block's share of the tiles of `count` matrices.
template <class F>
INLINE void for_tiles(u32 count, u32 rows, u32 columns, F f) {
  const u32 down = (rows + TILE - 1) / TILE, across = (columns + TILE - 1) / TILE;
  for (u32 tile = blockIdx.x; tile < count * down * across; tile += gridDim.x) {
    f(tile / across / down, tile / across % down * TILE, tile % across * TILE);
  }
}

// What lies under a window, at the cell (tap, channel) of one group.
INLINE float patch(const Geometry& geometry, Layer layer, const float* x, u32 group, u32 window,
                   u32 cell) {
  const u32 tap = cell / layer.depth, width = geometry.across.taps;
  const i64 pixel = geometry.pixel_under(geometry.window(window), tap / width, tap % width);
  return pixel < 0 ? 0 : x[(pixel * layer.groups + group) * layer.depth + cell % layer.depth];
}

INLINE i64 weight_at(const Geometry& geometry, Layer layer, u32 filter, u32 channel, u32 tap) {
  return (i64(filter) * layer.depth + channel) * geometry.taps() + tap;
}

KERNEL forward(Geometry geometry, Layer layer, const float* __restrict__ x,
               const float* __restrict__ weight, float* __restrict__ y, u32 windows) {
  for_tiles(layer.groups, windows, layer.filters, [&](u32 group, u32 top, u32 left) {
    const u32 base = group * layer.filters;
    tile_product<true>(
        top, windows, left, layer.filters, 0, geometry.taps() * layer.depth,
        [&](u32 window, u32 cell) { return patch(geometry, layer, x, group, window, cell); },
        [&](u32 n, u32 cell) {
          return weight[weight_at(geometry, layer, base + n, cell % layer.depth, cell / layer.depth)];
        },
        [&](i64 window, u32 n, float sum) { y[window * layer.groups * layer.filters + base + n] = sum; });
  });
}

// `parts` has one sum for each `step` windows.
KERNEL weight_gradient(Geometry geometry, Layer layer, const float* __restrict__ x,
                       const float* __restrict__ dy, float* __restrict__ parts, u32 windows,
                       u32 step) {
  const u32 cells = geometry.taps() * layer.depth, all = layer.groups * layer.filters;
  const u32 count = (windows + step - 1) / step * layer.groups;
  for_tiles(count, layer.filters, cells, [&](u32 batch, u32 top, u32 left) {
    const u32 part = batch / layer.groups, group = batch % layer.groups;
    const u32 base = group * layer.filters;
    tile_product<false>(
        top, layer.filters, left, cells, part * step, min(part * step + step, windows),
        [&](u32 m, i64 window) { return dy[window * all + base + m]; },
        [&](u32 cell, u32 window) { return patch(geometry, layer, x, group, window, cell); },
        [&](u32 m, u32 cell, float sum) {
          const u32 filter = part * all + base + m;
          parts[weight_at(geometry, layer, filter, cell % layer.depth, cell / layer.depth)] = sum;
        });
  });
}

// The window along one axis that has this tap on the pixel, or -1.
INLINE int window_with(const Axis& axis, int pixel, int tap) {
  const int start = pixel + axis.before - tap * axis.dilation, window = start / axis.stride;
  return start >= 0 && window * axis.stride == start && window < axis.windows ? window : -1;
}

KERNEL input_gradient(Geometry geometry, Layer layer, const float* __restrict__ dy,
                      const float* __restrict__ weight, float* __restrict__ dx, u32 pixels) {
  const Axis down = geometry.down, across = geometry.across;
  const u32 filters = layer.filters, all = layer.groups * filters;
  for_tiles(layer.groups, pixels, layer.depth, [&](u32 group, u32 top, u32 left) {
    const u32 base = group * filters;
    tile_product<true>(
        top, pixels, left, layer.depth, 0, geometry.taps() * filters,
        [&](u32 pixel, u32 cell) {
          const Place at = place(pixel, down.pixels, across.pixels);
          const int row = window_with(down, at.row, cell / filters / across.taps);
          const int column = window_with(across, at.column, cell / filters % across.taps);
          if (row < 0 || column < 0) return 0.f;
          const i64 window = (at.image * down.windows + row) * across.windows + column;
          return dy[window * all + base + cell % filters];
        },
        [&](u32 n, u32 cell) {
          return weight[weight_at(geometry, layer, base + cell % filters, n, cell / filters)];
        },
        [&](i64 pixel, u32 n, float sum) { dx[(pixel * layer.groups + group) * layer.depth + n] = sum; });
  });
}

// Above, a window that does not exist counts as 0, which an infinite weight turns into NaN. So any
// NaN is summed again from the true terms alone.
KERNEL mend(Geometry geometry, Layer layer, const float* __restrict__ dy,
            const float* __restrict__ weight, float* __restrict__ dx, i64 count) {
  const u32 channels = layer.groups * layer.depth;
  for (i64 i : grid_x(count)) {
    if (dx[i] == dx[i]) continue;
    const u32 channel = i % channels, base = channel / layer.depth * layer.filters;
    Sum<float> sum;
    geometry.for_windows_over(i / channels, [&](i64 window, int tap) {
      for (u32 filter = base; filter < base + layer.filters; filter++) {
        sum += dy[window * layer.groups * layer.filters + filter] *
               weight[weight_at(geometry, layer, filter, channel % layer.depth, tap)];
      }
    });
    dx[i] = sum.total;
  }
}

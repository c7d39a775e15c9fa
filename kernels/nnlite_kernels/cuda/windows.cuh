// A window that slides over channels-last images, seen from both ends: the pixels that a window
// covers, and the windows that cover a pixel. With the second, a gradient is gathered by the thread
// that owns it instead of being scattered with atomic adds, so it repeats to the bit.
//
// Pixels and windows are numbered through the whole batch, and there are under 2^31 of each, which
// keeps divisions in 32 bits. Offsets into memory have 64.
#include "common.cuh"

// The geometry along one axis. `before` is the padding at its start.
struct Axis {
  int pixels, windows, taps, stride, dilation, before;

  INLINE int pixel(int window, int tap) const { return window * stride + tap * dilation - before; }
  INLINE bool holds(int pixel) const { return 0 <= pixel && pixel < pixels; }

  // Calls f(window, tap) for each window that has a tap on the pixel.
  template <class F>
  INLINE void for_windows_over(int pixel, F f) const {
    const int padded = pixel + before;
    for (int window = min(padded / stride, windows - 1); window >= 0; window--) {
      const int offset = padded - window * stride;
      if (offset > (taps - 1) * dilation) break;
      if (dilation == 1) f(window, offset);
      else if (offset % dilation == 0) f(window, offset / dilation);
    }
  }
};

struct Place {
  int image, row, column;
};

INLINE Place place(u32 number, u32 rows, u32 columns) {
  return {int(number / columns / rows), int(number / columns % rows), int(number % columns)};
}

struct Geometry {
  Axis down, across;

  INLINE int taps() const { return down.taps * across.taps; }
  INLINE Place window(i64 number) const { return place(number, down.windows, across.windows); }

  // The number of the pixel under a window's tap (i, j), or -1 in the padding.
  INLINE i64 pixel_under(Place window, int i, int j) const {
    const int row = down.pixel(window.row, i), column = across.pixel(window.column, j);
    if (!down.holds(row) || !across.holds(column)) return -1;
    return (window.image * down.pixels + row) * across.pixels + column;
  }

  // Calls f(pixel, tap) for the pixels of a window, in row-major order, leaving out the padding.
  template <class F>
  INLINE void for_pixels_in(i64 number, F f) const {
    const Place at = window(number);
    for (int i = 0; i < down.taps; i++) {
      for (int j = 0; j < across.taps; j++) {
        if (const i64 pixel = pixel_under(at, i, j); pixel >= 0) f(pixel, i * across.taps + j);
      }
    }
  }

  // Calls f(window, tap) for the windows that cover a pixel.
  template <class F>
  INLINE void for_windows_over(i64 number, F f) const {
    const Place at = place(number, down.pixels, across.pixels);
    down.for_windows_over(at.row, [&](int row, int i) {
      across.for_windows_over(at.column, [&](int column, int j) {
        f(i64((at.image * down.windows + row) * across.windows + column), i * across.taps + j);
      });
    });
  }
};

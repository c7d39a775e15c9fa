"""The geometry of a sliding window, as windows.cuh takes it."""

from typing import NamedTuple, TypeAlias

Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = tuple[Pair, Pair]


class Axis(NamedTuple):
    pixels: int
    windows: int
    taps: int
    stride: int
    dilation: int
    before: int


class Geometry(NamedTuple):
    images: int
    down: Axis
    across: Axis

    @property
    def fields(self) -> dict[str, Axis]:
        return {"down": self.down, "across": self.across}

    @property
    def pixel_shape(self) -> tuple[int, int, int]:
        return self.images, self.down.pixels, self.across.pixels

    @property
    def window_shape(self) -> tuple[int, int, int]:
        return self.images, self.down.windows, self.across.windows

    @property
    def pixels(self) -> int:
        return self.images * self.down.pixels * self.across.pixels

    @property
    def windows(self) -> int:
        return self.images * self.down.windows * self.across.windows

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps

    @property
    def fits_32_bits(self) -> bool:
        reach = (a.windows * a.stride + a.taps * a.dilation + a.before + a.pixels for a in self[1:])
        return max(self.pixels, self.windows, *reach) < 2**31


def slide(
    shape: tuple[int, ...], kernel: tuple[int, ...], stride: Pair, padding: Padding, dilation: Pair
) -> Geometry:
    """All the windows that fit in padded images of this (N, C, H, W) shape."""
    down, across = (
        Axis(
            size,
            (before + size + after - (taps - 1) * gap - 1) // step + 1,
            taps,
            step,
            gap,
            before,
        )
        for size, taps, step, (before, after), gap in zip(
            shape[2:], kernel, stride, padding, dilation, strict=True
        )
    )
    return Geometry(shape[0], down, across)

"""How the result of an elementwise op is laid out, on any device."""

from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]
#: An array's shape, its strides in bytes, and the bytes in one item.
Layout: TypeAlias = tuple[Shape, Shape, int]

_CHANNELS_LAST = (0, 2, 3, 1)


def result_order(shape: Shape, inputs: tuple[Layout, ...], follows_first: bool) -> Shape:
    """The axes, slowest first: as the whole inputs have them, or in C order if those disagree.

    Channels-last wins, because the kernels for images keep it.
    """
    long = [axis for axis, size in enumerate(shape) if size > 1]
    found = [
        tuple(sorted(long, key=lambda axis: -abs(strides[axis])))
        for sizes, strides, _ in inputs
        if sizes == shape and all(strides[axis] for axis in long)
    ]
    orders = set(found[:1] if follows_first else found)
    if len(shape) == 4 and orders - {tuple(long)} == {
        tuple(a for a in _CHANNELS_LAST if a in long)
    }:
        return _CHANNELS_LAST
    chosen = iter(orders.pop() if len(orders) == 1 else long)
    return tuple(next(chosen) if axis in long else axis for axis in range(len(shape)))


def stored_in(order: Shape, shape: Shape) -> tuple[Shape, Shape]:
    """The shape in memory, and the transpose that undoes that: () if none is needed."""
    axes = () if list(order) == sorted(order) else tuple(map(order.index, range(len(shape))))
    return tuple(shape[axis] for axis in order), axes

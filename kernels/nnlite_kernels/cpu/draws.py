"""Random floats: the very numbers that NumPy's generator gives, with no float64 array in between.

Its PCG64 can jump ahead, so threads share a uniform draw. A normal draw uses a varying number of
words for each element (Marsaglia and Tsang's ziggurat), so it takes one thread.
"""

import functools
import math
from typing import Any

import numpy as np

from nnlite_kernels import Array, settings
from nnlite_kernels.cpu.runtime import (
    Doubles,
    Floats,
    Longs,
    count_tasks,
    empty,
    helper,
    high_product,
    kernel,
    span,
)

#: Fewer numbers than this are not worth a compiler.
FEWEST = 1 << 16
_HIGH, _LOW = np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645)  # PCG64's multiplier
_LAYERS, _TAIL = 256, 3.6541528853610088


@helper
def _step(high: Any, low: Any, words: Longs) -> tuple[Any, Any, Any]:
    """The next state, as two words, and its output. `words` starts with the increment."""
    product = low * _LOW
    high = high * _LOW + low * _HIGH + high_product(low, _LOW) + np.uint64(words[0])
    low = product + np.uint64(words[1])
    high += np.uint64(low < product)
    mixed, turn = high ^ low, high >> np.uint64(58)
    return high, low, mixed >> turn | mixed << (np.uint64(64) - turn & np.uint64(63))


@helper
def _fraction(word: Any) -> Any:
    return np.int64(word >> np.uint64(11)) * 2.0**-53


@kernel
def _uniform(
    task: int,
    n_tasks: int,
    words: Longs,
    least: float,
    width: float,
    most: float,
    y: Floats,
    size: int,
) -> None:
    start, stop = span(task, n_tasks, size, 1)
    high, low = np.uint64(words[2 * task + 2]), np.uint64(words[2 * task + 3])
    for i in range(start, stop):
        high, low, word = _step(high, low, words)
        y[i] = min(least + width * _fraction(word), most)


@kernel
def _normal(
    task: int,
    n_tasks: int,
    words: Longs,
    edges: Doubles,
    mean: float,
    std: float,
    y: Floats,
    size: int,
) -> None:
    high, low, i = np.uint64(words[2]), np.uint64(words[3]), 0
    inside, heights = edges + _LAYERS, edges + 2 * _LAYERS
    while i < size:
        high, low, word = _step(high, low, words)
        bits: Any = np.int64(word)
        layer, place = bits & 0xFF, bits >> 9 & 0xFFFFFFFFFFFFF
        x, sign = place * edges[layer], 1 - (bits >> 7 & 2)
        if place >= inside[layer] and layer:  # in the wedge that sticks out past the layer above
            high, low, word = _step(high, low, words)
            height = (heights[layer - 1] - heights[layer]) * _fraction(word) + heights[layer]
            if height >= math.exp(-0.5 * x * x):
                continue
        elif place >= inside[layer]:  # in the tail
            x, limit, sign = 0.0, 0.0, 1 - (place >> 7 & 2)
            while 2 * limit <= x * x:
                high, low, word = _step(high, low, words)
                x = -math.log(1 - _fraction(word)) / _TAIL
                high, low, word = _step(high, low, words)
                limit = -math.log(1 - _fraction(word))
            x += _TAIL
        y[i] = mean + std * (sign * x)
        i += 1


@functools.cache
def _ziggurat() -> Array:
    """For each layer of equal area: its width over 2⁵², the part under the next, its height."""
    height = math.exp(-_TAIL * _TAIL / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [_TAIL]
    while len(widths) < _LAYERS - 1:
        widths.append(
            math.sqrt(-2 * math.log(area / widths[-1] + math.exp(-(widths[-1] ** 2) / 2)))
        )
    edges = np.array([area / height, *reversed(widths)])
    above, heights = np.array([_TAIL, 0, *edges[1:-1]]), np.exp(-edges * edges / 2)
    heights[0] = 1
    return np.concatenate([edges / 2**52, np.floor(above / edges * 2**52), heights])


def _words(stream: Any, starts: list[int]) -> Array:
    """The stream's increment, and its state at each of these draws, as pairs of words."""
    source = stream.bit_generator
    numbers = [source.state["state"]["inc"]]
    for jump in np.diff(starts, prepend=0).tolist():
        numbers.append(source.advance(jump).state["state"]["state"])
    return np.array([divmod(number, 2**64) for number in numbers], np.uint64).view(np.int64)


def _is_worth(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) >= (1 if settings.forced else FEWEST)


def uniform(stream: Any, shape: tuple[int, ...], low: float, high: float, most: float) -> Any:
    if not (_is_worth(shape) and math.isfinite(high - low)):
        return None
    y = empty(shape)
    n_tasks = count_tasks(y.size, FEWEST // 2)
    _uniform.linked()  # If that fails, the stream must not have moved.
    words = _words(stream, [span(task, n_tasks, y.size, 1)[0] for task in range(n_tasks)])
    _uniform.launch(n_tasks, words, low, high - low, most, y, y.size)
    return y


def normal(stream: Any, shape: tuple[int, ...], mean: float, std: float) -> Any:
    if not _is_worth(shape):
        return None
    y = empty(shape)
    _normal.launch(1, _words(stream, [0]), _ziggurat(), mean, std, y, y.size)
    return y

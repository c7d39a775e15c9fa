"""What a row of the table is, and how it draws its arguments.

A row says only what its op accepts. Each check decides what to try within that: which dtypes, and
whether there are empty tensors, ties or infinities.
"""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from hypothesis import given

import nnlite
from nnlite.core.nested import leaves, map_nested
from tests.support import examples


class Call(NamedTuple):
    args: tuple
    kwargs: dict

    def map(self, change):
        """The same call, with `change` applied to each tensor."""
        return map_nested(lambda x: change(x) if nnlite.is_tensor(x) else x, self)

    def tensors(self):
        return leaves(self, nnlite.Tensor)


def call(*args, **kwargs):
    return Call(args, kwargs)


class Refusal(NamedTuple):
    error: type
    text: str
    call: Call


def refuses(error, text, /, *args, **kwargs):
    """These arguments raise `error`, with a message that names the op and holds `text`."""
    return Refusal(error, text, call(*args, **kwargs))


@dataclasses.dataclass
class Op:
    #: "sum" stands for `nnlite.sum`, `F.sum` and `Tensor.sum`, as far as they exist. A path such as
    #: "Tensor.where", "nnlite.where" or "nn.LSTM" stands for one thing. Several names,
    #: with spaces between them, make one row each.
    name: str
    #: From a `Draw` to a `call(...)`. A float tensor is differentiated, unless it is detached.
    draw: Callable
    refusals: Sequence[Refusal] = ()
    #: `run(function, *args, **kwargs)`, in both libraries, if a plain call is not enough.
    run: Callable = operator.call
    #: `oracle(torch, *args, **kwargs)`, if PyTorch has no op of this name and meaning.
    oracle: Callable | None = None

    def __repr__(self):
        return self.name

    @property
    def paths(self):
        """Where the op is found, in either library."""
        if "." in self.name:
            return [self.name.removeprefix("nnlite.")]
        homes = {"": nnlite, "nn.functional.": nnlite.nn.functional, "Tensor.": nnlite.Tensor}
        return [prefix + self.name for prefix, home in homes.items() if self.name in members(home)]


def members(home):
    """What a module or a class defines, with what the class inherits."""
    owners = home.__mro__[-2::-1] if isinstance(home, type) else [home]
    return {name: member for owner in owners for name, member in vars(owner).items()}


def find(library, path):
    """The function at `path`. A property becomes a function of its tensor."""
    found = operator.attrgetter(path)(library)
    return found.__get__ if inspect.isdatadescriptor(found) else found


DTYPES = [
    np.dtype(name) for name in ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"]
]


@dataclasses.dataclass
class Draw:
    """The random choices of one example."""

    rng: np.random.Generator
    #: The dtype of float tensors.
    dtype: np.dtype = nnlite.float64
    #: The dtypes that `tensor` chooses from, if not that one.
    dtypes: Sequence[np.dtype] = ()
    #: Whether sizes may be 0, values be multiples of ½, and values be infinite or NaN.
    empty: bool = False
    ties: bool = False
    specials: bool = False

    @property
    def finite(self):
        """The same source, without infinities and NaN."""
        return dataclasses.replace(self, specials=False)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.pick(False, True)

    def int(self, low, high):
        """From `low` to `high`, both included."""
        return int(self.rng.integers(low, high, endpoint=True))

    def some(self, **options):
        """Some of these keyword arguments. The others keep their defaults."""
        return {name: value for name, value in options.items() if self.flag()}

    def sample(self, strategy):
        """One of a Hypothesis strategy's examples."""
        return self.pick(*_examples_of(strategy))

    def size(self):
        """The size of an axis that may be empty. For one that may not, use `int`."""
        return 0 if self.empty and self.int(0, 2) == 0 else self.pick(1, 2, 2, 3, 3, 4)

    def shape(self, min_dims=0, max_dims=3):
        return tuple(self.size() for _ in range(self.int(min_dims, max_dims)))

    def within(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.pick(0, self.int(0, len(shape))) :]
        return tuple(self.pick(size, size, size, 1) for size in kept)

    def dim(self, x):
        return self.int(-max(x.ndim, 1), max(x.ndim, 1) - 1)

    def dims(self, x):
        """One or more distinct dims, in any order."""
        count = max(x.ndim, 1)
        chosen = self.rng.permutation(count)[: self.int(1, count)]
        return tuple(int(dim) - self.pick(0, count) for dim in chosen)

    def floats(self, shape=None, low=-2, high=2):
        """A float tensor. All those of one example have the same dtype."""
        return self._tensor(shape, low, high, self.dtype)

    def tensor(self, shape=None, low=-2, high=2):
        """A tensor of any dtype."""
        return self._tensor(shape, low, high, self.pick(*self.dtypes or [self.dtype]))

    def number(self, low=-2, high=2):
        """A Python number."""
        dtype = self.pick(*self.dtypes or [nnlite.float64])
        return self._values((), low, high, dtype).item()

    def operand(self, shape=None, low=-2, high=2):
        """A tensor of any dtype, or a number."""
        return self.number(low, high) if self.int(0, 3) == 0 else self.tensor(shape, low, high)

    def indices(self, shape, size):
        """Integers below `size`."""
        return nnlite.tensor(self.rng.integers(max(size, 1), size=shape))

    def mask(self, shape=None):
        return nnlite.tensor(self._values(shape, 0, 1, nnlite.bool))

    def _tensor(self, shape, low, high, dtype):
        values = self._values(shape, low, high, dtype)
        if self.specials and dtype.kind == "f":
            odd = self.rng.choice([np.inf, -np.inf, np.nan, 0, 1e3, -1e3], values.shape)
            values = np.where(self.rng.random(values.shape) < 0.3, odd, values)
        return nnlite.tensor(values, dtype=dtype, requires_grad=dtype.kind == "f")

    def _values(self, shape, low, high, dtype):
        shape = self.shape() if shape is None else shape
        if dtype.kind == "f" and not self.ties:
            return np.asarray(self.rng.uniform(low, high, shape))
        grid = np.arange(np.ceil(2 * low), np.floor(2 * high) + 1) / 2
        exact = grid[grid.astype(np.int64 if dtype.kind != "f" else dtype).astype(dtype) == grid]
        return np.asarray(self.rng.choice(exact if exact.size else [high], shape)).astype(dtype)


@functools.cache
def _examples_of(strategy):
    found = []
    examples(60)(given(strategy)(lambda example: found.append(example)))()
    return found

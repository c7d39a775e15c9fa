# mypy: disable-error-code="empty-body"
"""The words that kernels may use besides plain Python: pointers, vectors and tiles.

These are declarations. `compiler/` says which instructions each one becomes, and nothing here
works outside a kernel. There are no bounds checks.

A kernel's parameters are annotated with `int`, `float`, `bool`, a pointer type, a `NamedTuple` of
these, or a `list` of these, which may be None. See `Matrix` and `Flat` for arrays that arrive
with their shape.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

from nnlite_kernels.cpu.runtime.host import LANES

F = TypeVar("F", bound=Callable[..., Any])

#: Every function that kernels may call, and whether it is inlined.
CALLABLE: dict[Callable[..., Any], bool] = {}


def helper(function: F) -> F:
    """Let kernels call `function`, with positional arguments. It is inlined at each call."""
    CALLABLE[function] = True
    return function


def routine(function: F) -> F:
    """Like `helper`, but called instead of inlined: for long code, or a loop short of registers."""
    CALLABLE[function] = False
    return function


class PointerClass(type):
    """Lets the compiler recognise `Floats` and its kin as the argument of `scratch`."""


class Pointer(metaclass=PointerClass):
    """The address of an array's first element. Passing None gives a pointer that is false."""

    dtype: str

    def __getitem__(self, index: int) -> Any: ...
    def __setitem__(self, index: int, value: float) -> None: ...
    def __add__(self, elements: int) -> Self: ...
    def __sub__(self, elements: int) -> Self: ...
    def __bool__(self) -> bool: ...


class Floats(Pointer):
    dtype = "float32"


class Doubles(Pointer):
    dtype = "float64"


class Bytes(Pointer):
    dtype = "uint8"


class Anything(Bytes):
    """A parameter that takes an array of any dtype."""


class Shorts(Pointer):
    dtype = "uint16"


class Ints(Pointer):
    dtype = "int32"


class Longs(Pointer):
    dtype = "int64"


P = TypeVar("P", bound=Pointer)


class Matrix(NamedTuple):
    """A 2-d array as a kernel sees it, with strides counted in elements.

    Any `NamedTuple` of `data`, then sizes, then strides is filled from an array in this way.
    """

    data: Floats
    rows: int
    cols: int
    row_stride: int
    col_stride: int


class Flat(NamedTuple):
    """A writable array in C order, of any rank. Any other array raises `BufferError`."""

    data: Floats
    size: int


class Vec:
    """`LANES` values in one register: float32, uint32, or the booleans of a comparison.

    A tile is a `Vec` too: a block of registers, some rows by some vectors wide. Operators work
    lane by lane, and repeat a number, a single vector or a single row to fit the other side.
    """

    def __add__(self, other: "Vec | float") -> "Vec": ...
    def __radd__(self, other: float) -> "Vec": ...
    def __sub__(self, other: "Vec | float") -> "Vec": ...
    def __rsub__(self, other: float) -> "Vec": ...
    def __mul__(self, other: "Vec | float") -> "Vec": ...
    def __rmul__(self, other: float) -> "Vec": ...
    def __truediv__(self, other: "Vec | float") -> "Vec": ...
    def __rtruediv__(self, other: float) -> "Vec": ...
    def __neg__(self) -> "Vec": ...
    def __abs__(self) -> "Vec": ...
    def __lt__(self, other: "Vec | float") -> "Vec": ...
    def __le__(self, other: "Vec | float") -> "Vec": ...
    def __gt__(self, other: "Vec | float") -> "Vec": ...
    def __ge__(self, other: "Vec | float") -> "Vec": ...
    def __eq__(self, other: "Vec | float") -> "Vec": ...  # type: ignore[override]
    def __ne__(self, other: "Vec | float") -> "Vec": ...  # type: ignore[override]
    def __and__(self, other: "Vec | int") -> "Vec": ...
    def __or__(self, other: "Vec | int") -> "Vec": ...
    def __xor__(self, other: "Vec | int") -> "Vec": ...
    def __invert__(self) -> "Vec": ...
    def __lshift__(self, bits: int) -> "Vec": ...
    def __rshift__(self, bits: int) -> "Vec": ...


def splat(value: float) -> Vec:
    """`value` in every lane: float32 from a float, uint32 from an integer."""


def lane_numbers() -> Vec:
    """The integers 0, 1, ..., LANES - 1."""


def where(condition: Vec, a: Vec | float, b: Vec | float) -> Vec:
    """`a` in the lanes where `condition` holds and `b` in the others."""


def fma(a: Vec | float, b: Vec | float, c: Vec | float) -> Vec:
    """a·b + c, in one instruction where there is one."""


def sqrt(x: Vec) -> Vec:
    """The square root of each lane."""


def rounded_product(a: Vec, b: Vec) -> Vec:
    """a·b, which is never fused into a sum as `*` may be."""


def floor(x: Vec) -> Vec:
    """Each lane rounded down."""


def ceil(x: Vec) -> Vec:
    """Each lane rounded up."""


def trunc(x: Vec) -> Vec:
    """Each lane rounded toward 0."""


def rint(x: Vec) -> Vec:
    """Each lane rounded to the nearest whole number, and a half to the even one."""


def as_bits(x: Vec) -> Vec:
    """The same bits, read as integers."""


def as_floats(bits: Vec) -> Vec:
    """The same bits, read as floats."""


def lane_sum(x: Vec) -> float:
    """The sum of all lanes."""


def lane_max(x: Vec) -> float:
    """The largest lane. NaNs are passed over."""


def any_lane(condition: Vec) -> bool:
    """Whether `condition` holds in some lane."""


def lane_bits(condition: Vec) -> int:
    """An integer whose bit i tells whether `condition` holds in lane i."""


def lowest_bit(bits: int) -> int:
    """The place of the lowest bit that is set. There must be one."""


def high_product(a: Any, b: Any) -> Any:
    """The upper half of the product of two `np.uint64`s."""


def load(source: Pointer, index: int, count: int = LANES) -> Vec:
    """The vector at `source[index]`. Lanes from `count` on are 0, and their memory is not read.

    `Floats` give floats; `Ints`, `Shorts` and `Bytes` give integers.
    """


def store(target: Pointer, index: int, value: Vec, count: int = LANES) -> None:
    """Write the first `count` lanes of `value` at `target[index]`."""


def prefetch(source: Pointer, index: int) -> None:
    """Start to bring `source[index]` into the second-level cache. The address need not be valid."""


def prefetch_to_write(target: Pointer, index: int) -> None:
    """Like `prefetch`, and take the line away from other cores."""


def scratch(kind: type[P], size: int) -> P:
    """Aligned memory on the task's stack, until the function returns. `size` is a named constant.

    Keep a kernel's total under 256 KB.
    """


def missing(kind: type[P]) -> P:
    """The false pointer, for an optional argument of a helper."""


def address_of(pointer: Pointer) -> int:
    """Where a pointer points, in bytes."""


def pointer_to(kind: type[P], address: int) -> P:
    """The way back from `address_of`, as any kind of pointer."""


def new_tile(rows: int, vectors: int) -> Vec:
    """A tile of zeros. Both sizes are named constants or literals."""


#: How far apart the rows of a tile lie in memory, or a table of each row's offset.
Stride = int | Longs


def load_tile(like: Vec, source: Floats, stride: Stride, rows: int = ..., cols: int = ...) -> Vec:
    """A tile shaped as `like`, with rows `stride` apart; 0 outside the first `rows` × `cols`."""


def store_tile(tile: Vec, target: Floats, stride: Stride, rows: int = ..., cols: int = ...) -> None:
    """Write the first `rows` × `cols` elements of `tile`, with rows `stride` apart."""


def add_outer(tile: Vec, a: Floats, a_stride: Stride, b: Floats | Vec, rows: int = ...) -> Vec:
    """One step of a matrix product: `tile[i, j] + a[i * a_stride] * b[j]`.

    `b` is memory, or a tile of one row. Rows from `rows` on repeat the last, so that `a` is not
    read past its end.
    """


def add_paired_outer(tile: Vec, a: Floats, a_stride: Stride, b: Floats, rows: int = ...) -> Vec:
    """Two steps of `add_outer` in one, where each word of `a` and `b` holds two bfloat16s.

    It is one instruction where `host.has_bfloat16()`. There, denormal numbers count as 0.
    """


def combine(matrix: tuple[tuple[float, ...], ...], tile: Vec) -> Vec:
    """`matrix @ tile`, for a tile one vector wide. The zeros of a constant matrix cost nothing."""


def transposed(tile: Vec) -> Vec:
    """The transpose of a tile of `LANES` rows and one vector."""


def atomic_load(words: Longs, index: int) -> int:
    """`words[index]`, in one order with the atomic operations of all threads."""


def atomic_swap(words: Longs, index: int, value: int) -> int:
    """Set `words[index]` and return what it was."""


def atomic_add(words: Longs, index: int, value: int) -> int:
    """Add to `words[index]` and return what it was."""


def atomic_replace(words: Longs, index: int, old: int, new: int) -> bool:
    """Set `words[index]` to `new` if it is `old`, and tell whether it was."""


def pause() -> None:
    """Tell the processor that this loop only waits."""


def call_c(function: int | str, *words: int | Pointer) -> int:
    """Call a C function of integers and pointers, by its address or its name in Python's API."""

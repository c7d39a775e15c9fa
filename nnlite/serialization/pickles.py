"""Reading a pickle without unpickling it.

A pickle is a program for a stack machine, and can call anything. This machine knows only the
instructions that make data. Where a pickle names a function, it gets a stand-in from a short list,
which checks its arguments and counts the memory that it takes.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
import pathlib
import pickletools
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from nnlite.core.device import Array
from nnlite.serialization.packing import BUILTINS

#: What one instruction may cost in Python objects. The largest is an empty set.
_BYTES_EACH = 256
#: Hashing walks a key by recursion, and shared tuples can make that walk astronomically long.
_LARGEST_KEY = 64
_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "NONE"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)
_FRESH: dict[str, Callable[[], Any]] = {
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_LIST": list,
    "EMPTY_TUPLE": tuple,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
}
_MALFORMED = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, EOFError),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError),
)


class Refused(ValueError):
    """The file may be whole, but it holds what is not read."""


@contextlib.contextmanager
def naming_damage(name: str) -> Iterator[None]:
    """Whatever a malformed file makes the block raise becomes one `ValueError`."""
    try:
        yield
    except Refused:
        raise
    except _MALFORMED as error:
        raise ValueError(f"{name} is damaged or cut short: {error}") from error


@dataclasses.dataclass(frozen=True)
class Maker:
    """The stand-in for a function or a class. Nothing else can be called."""

    name: str
    make: Callable[..., Any]


@dataclasses.dataclass
class _Unfinished:
    """A value that can only be made from the state that a later instruction brings."""

    finish: Callable[[Any], Any]
    value: Any = None


class _Bounded:
    """A file that reads no more than it holds, whatever length a damaged pickle claims."""

    def __init__(self, file: IO[bytes], spend: Callable[[int], None]) -> None:
        self._file, self._spend = file, spend

    def read(self, size: int) -> bytes:
        self._spend(size)
        return self._file.read(size)

    def readline(self) -> bytes:
        return self._file.readline(4096)


class Reader:
    """Reads pickles of plain values and NumPy's arrays. A subclass may add to `names`."""

    def __init__(self, name: str, max_bytes: int, encoding: str = "latin-1") -> None:
        self.name, self.max_bytes, self.spent, self._encoding = name, max_bytes, 0, encoding
        makers: dict[str, Callable[..., Any]] = {
            "_codecs.encode": lambda text, _: self._bytes(text),
            "argparse.Namespace": lambda: _Unfinished(self._namespace),
            "builtins.bytearray": lambda data=b"": bytearray(self._bytes(data)),
            "builtins.bytes": lambda: b"",
            "builtins.frozenset": lambda items=(): frozenset(self._keys(items)),
            "builtins.range": range,
            "builtins.set": lambda items=(): set(self._keys(items)),
            "builtins.xrange": range,
            "collections.Counter": lambda counts: collections.Counter(self._copy(counts)),
            "collections.OrderedDict": lambda pairs=(): self._set(collections.OrderedDict(), pairs),
            "collections.defaultdict": lambda kind=None: collections.defaultdict(
                kind and BUILTINS[kind.name.removeprefix("builtins.")]
            ),
            "collections.deque": lambda _=(), longest=None: collections.deque(maxlen=longest),
            "numpy.dtype": lambda code, *_: _Unfinished(lambda state: _dtype(code, state[1])),
            "numpy.multiarray._reconstruct": lambda *_: _Unfinished(self._array_from_state),
            "numpy.multiarray.scalar": lambda dtype, data: self._array(data, dtype, (), "C")[()],
            "numpy.numeric._frombuffer": self._array,
            "pathlib.PosixPath": self._path,
            "pathlib.WindowsPath": self._path,
        }
        #: What each name that a pickle may use stands for.
        self.names: dict[str, Any] = {
            **{f"builtins.{x}": Maker(f"builtins.{x}", lambda: None) for x in BUILTINS},
            **{name: Maker(name, make) for name, make in makers.items()},
            "numpy.ndarray": None,
        }

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > self.max_bytes:
            raise Refused(
                f"{self.name} unpacks to more than the limit of {self.max_bytes:,} bytes. "
                "To raise it, pass max_bytes=N"
            )

    def persistent(self, id: Any) -> Any:
        """What a reference to something outside the pickle stands for."""
        raise ValueError("it refers to data outside itself")

    def read(self, file: IO[bytes]) -> Any:
        """The value of the pickle that starts here."""
        stack: list[Any] = []
        outer: list[list[Any]] = []  # The stacks that a MARK has put aside.
        memo: dict[int, Any] = {}
        source: Any = _Bounded(file, self.spend)
        arg: Any
        for op, arg, _ in pickletools.genops(source):
            self.spent += _BYTES_EACH
            match name := op.name:
                case _ if name in _LITERALS:
                    stack.append(arg)
                case _ if name in _FRESH:
                    stack.append(_FRESH[name]())
                case "STRING" | "BINSTRING" | "SHORT_BINSTRING":  # Python 2's, which are bytes.
                    raw = arg.encode("latin-1")
                    stack.append(raw if self._encoding == "bytes" else raw.decode(self._encoding))
                case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                    memo[len(memo) if arg is None else arg] = stack[-1]
                case "GET" | "BINGET" | "LONG_BINGET":
                    value = memo[arg]
                    stack.append(value.value if isinstance(value, _Unfinished) else value)
                case "MARK":
                    outer.append(stack)
                    stack = []
                case _ if pickletools.markobject in op.stack_before:
                    items, stack = stack, outer.pop()
                    self._take_marked(name, items, stack)
                case "APPEND":
                    self._take_marked("APPENDS", [stack.pop()], stack)
                case "SETITEM":
                    self._take_marked("SETITEMS", _pop(stack, 2), stack)
                case "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(_pop(stack, int(name[-1]))))
                case "GLOBAL" | "STACK_GLOBAL":
                    stack.append(self._look_up(*(arg.split(" ") if arg else _pop(stack, 2))))
                case "REDUCE" | "NEWOBJ":
                    stack.append(self.call(*_pop(stack, 2)))
                case "BUILD":
                    stack.append(_built(*_pop(stack, 2)))
                case "BINPERSID":
                    stack.append(self.persistent(stack.pop()))
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case _:
                    raise ValueError(f"it has the instruction {name}, which plain data has not")
        [result] = stack
        return result

    def _take_marked(self, name: str, items: list[Any], stack: list[Any]) -> None:
        if name in ("DICT", "LIST"):
            stack.append({} if name == "DICT" else [])
        match name, stack[-1] if stack else None:
            case "TUPLE", _:
                stack.append(tuple(items))
            case "FROZENSET", _:
                stack.append(frozenset(self._keys(items)))
            case "APPENDS" | "LIST", list() | collections.deque():
                stack[-1].extend(items)
            case "ADDITEMS", set():
                stack[-1].update(self._keys(items))
            case "SETITEMS" | "DICT", dict():
                self._set(stack[-1], list(zip(items[::2], items[1::2], strict=True)))
            case _:
                raise ValueError(f"it has the instruction {name} where plain data has not")

    def _look_up(self, module: str, name: str) -> Any:
        known = ".".join([module, name])
        for old, new in (
            ("__builtin__.long", "builtins.int"),
            ("__builtin__.unicode", "builtins.str"),
            ("__builtin__.", "builtins."),
            ("numpy.core.", "numpy."),
            ("numpy._core.", "numpy."),
            ("pathlib._local.", "pathlib."),
        ):
            known = known.replace(old, new)
        if known not in self.names:
            raise Refused(self.refusal(f"{module}.{name}"))
        return self.names[known]

    def refusal(self, name: str) -> str:
        return f"{self.name} needs {name}, and nnlite runs no code from a file"

    def call(self, maker: Any, arguments: Any) -> Any:
        if not isinstance(maker, Maker) or not isinstance(arguments, tuple):
            raise ValueError("it calls what is not a function")
        self.spend(8 * len(arguments))
        return maker.make(*arguments)

    # The stand-ins. A pickle can use one large value many times, so each copy is counted.

    def _keys(self, keys: Iterable[Any]) -> list[Any]:
        if not isinstance(keys, list | tuple):
            raise TypeError("it has keys that are not in a list")
        for key in keys:
            parts = [key]
            for part in parts:
                parts += part if isinstance(part, tuple) else ()
                if len(parts) > _LARGEST_KEY:
                    raise Refused(f"{self.name} has a key of over {_LARGEST_KEY} parts")
            self.spend(_BYTES_EACH * len(parts))
        return list(keys)

    def _set(self, target: dict[Any, Any], pairs: Any) -> dict[Any, Any]:
        if not isinstance(pairs, list | tuple):
            raise TypeError("it has items that are not in a list")
        for key, (_, value) in zip(self._keys([key for key, _ in pairs]), pairs, strict=True):
            target[key] = value
        return target

    def _copy(self, source: Mapping[Any, Any]) -> dict[Any, Any]:
        return self._set({}, list(source.items()))

    def _namespace(self, state: Any) -> argparse.Namespace:
        vars(namespace := argparse.Namespace()).update(self._copy(state))
        return namespace

    def _path(self, *parts: str) -> pathlib.Path:
        self.spend(_BYTES_EACH * sum(map(len, parts)))
        return pathlib.Path(*parts)

    def _bytes(self, data: Any) -> bytes:
        if not isinstance(data, str | bytes | bytearray):
            raise TypeError(f"it has a {type(data).__name__} where bytes belong")
        self.spend(len(data))
        return data.encode("latin-1") if isinstance(data, str) else bytes(data)

    def _array_from_state(self, state: Any) -> Array:
        shape, dtype, fortran, data = state[-4:]
        return self._array(
            data, dtype, shape, "F" if fortran and isinstance(data, str | bytes) else "C"
        )

    def _array(self, data: Any, dtype: Any, shape: Any, order: Any) -> Array:
        if not isinstance(dtype, np.dtype):
            raise TypeError("it has an array with no dtype")
        if dtype.kind == "O" and isinstance(data, list):
            self.spend(8 * len(data))
            return np.fromiter(data, object, len(data)).reshape(shape)
        flat = np.frombuffer(self._bytes(data), dtype)
        return flat.astype(dtype.newbyteorder("=")).reshape(shape, order=order)


def _pop(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _dtype(code: Any, byte_order: Any) -> np.dtype[Any]:
    code = _text(code)
    if code[0] not in "biufcOSU" or not code[1:].isdecimal():
        raise ValueError(f"it has an array of {code!r}, expected numbers, text or plain values")
    dtype: np.dtype[Any] = np.dtype("O" if code[0] == "O" else _text(byte_order) + code)
    return dtype


def _built(target: Any, state: Any) -> Any:
    if isinstance(target, _Unfinished):
        target.value = target.finish(state)
        return target.value
    if not isinstance(target, collections.OrderedDict):
        raise ValueError(f"it sets attributes of a {type(target).__name__}")
    vars(target)["_metadata"] = state.get("_metadata")  # The versions of a state_dict's layers.
    return target

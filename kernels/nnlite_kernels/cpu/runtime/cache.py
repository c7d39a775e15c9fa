"""Machine code on disk, under a name that changes with anything that could change the code.

The name is a hash of the function, of every helper and constant that it reaches, of the compiler
and of the processor. A file carries its own checksum and appears by a rename, so a damaged or
half-written one is never run. Where nothing can be written, kernels compile on every run.
"""

import contextlib
import functools
import hashlib
import os
import sys
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nnlite_kernels.cpu.runtime.host import AVX512, LANES
from nnlite_kernels.cpu.runtime.language import CALLABLE

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    """Where compiled kernels are kept."""
    if chosen := os.environ.get("NNLITE_CACHE_DIR"):
        return Path(chosen) / "kernels"
    import platformdirs

    return platformdirs.user_cache_path("nnlite", appauthor=False) / "kernels"


def fetch(function: Callable[..., Any], target: str, build: Callable[[], bytes]) -> bytes:
    """The code of `function` for the processor `target`: from disk, or else from `build`."""
    facts = [target, _compiler_version(), *_definition(function), *_reached(function, set())]
    name = f"{function.__name__.strip('_')}-{_checksum(repr(facts).encode()).hex()[:32]}.bin"
    with contextlib.suppress(OSError, RuntimeError):  # RuntimeError: there is no home folder
        stored = (folder() / name).read_bytes()
        if stored[:_CHECKSUM_SIZE] == _checksum(stored[_CHECKSUM_SIZE:]):
            return stored[_CHECKSUM_SIZE:]
    code = build()
    with contextlib.suppress(OSError, RuntimeError):
        _write(folder() / name, _checksum(code) + code)
    return code


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


@functools.cache
def _compiler_version() -> str:
    sources = sorted((Path(__file__).parent / "compiler").glob("*.py"))
    digest = _checksum(b"".join(source.read_bytes() for source in sources)).hex()
    return f"{digest} {sys.version} {np.__version__} {LANES} {AVX512}"


def _definition(function: Any) -> Iterator[object]:
    code = function.__code__
    yield code.co_code, code.co_consts, code.co_names, code.co_argcount, CALLABLE.get(function)


def _reached(function: Any, seen: set[object]) -> Iterator[object]:
    """Everything that `function` refers to: parameter types, globals and enclosed values."""
    names = function.__code__.co_names
    values = [
        *typing.get_type_hints(function).values(),
        *(function.__globals__[name] for name in names if name in function.__globals__),
        *(cell.cell_contents for cell in function.__closure__ or ()),
    ]
    while values:
        value = values.pop()
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            yield value.__name__
            if isinstance(value, types.ModuleType):
                members = [vars(value)[name] for name in names if name in vars(value)]
                values += [each for each in members if not isinstance(each, types.ModuleType)]
            elif value in CALLABLE and value not in seen:
                seen.add(value)
                yield from _definition(value)
                yield from _reached(value, seen)
            elif hasattr(value, "_fields"):
                yield value._fields
                values += typing.get_type_hints(value).values()
        elif callable(value) and hasattr(value, "__wrapped__"):  # Its repr holds an address.
            values.append(value.__wrapped__)
        elif isinstance(value, np.ndarray):
            yield value.dtype.str, value.shape, value.tobytes()
        else:
            yield repr(value)
            values += typing.get_args(value)

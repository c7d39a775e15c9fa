"""`save` and `load`: tensors and plain values, in files that can run no code.

`save` writes safetensors. The tensors are the file's tensors. Everything else is JSON in the
metadata entry "nnlite", beside a format version and a checksum. Other programs ignore that entry,
so they can open any such file. `load` also reads what `torch.save` wrote.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
from collections.abc import Callable, Mapping
from typing import IO, Any, TypeAlias

from nnlite.core.device import Array, DeviceLike
from nnlite.core.files import PathLike, atomic_write, recognise
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import as_tensor
from nnlite.serialization.classes import add_safe_globals, safe_globals

__all__ = ["add_safe_globals", "atomic_write", "load", "safe_globals", "save"]

MapLocation: TypeAlias = (
    DeviceLike | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None
)


def save(
    obj: Any,
    f: PathLike | IO[bytes],
    *,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write a `state_dict`, a module, or any nest of tensors and plain values.

    If the write fails or the process is killed, the file that was there before is still whole.
    The two options are PyTorch's, and change nothing.
    """
    from nnlite.serialization import container, packing

    content = container.encode(*packing.pack(obj))
    with atomic_write(f) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        file.write(content)


def load(
    f: PathLike | IO[bytes],
    map_location: MapLocation = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "latin-1",
    max_bytes: int | None = None,
) -> Any:
    """Read what `save` or `torch.save` wrote, or any other safetensors file as a dict of tensors.

    Tensors return to the device that they were saved from, unless `map_location` names another.
    No file can run code, whatever `weights_only` is. True refuses the program's own classes, except
    those in `safe_globals`. `encoding` and `max_bytes` apply to PyTorch's files. `mmap` is a hint.
    """
    from nnlite.serialization import container, pytorch, unpacking

    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        name = str(getattr(file, "name", "the stream"))
        place = functools.partial(_place, name, map_location)
        head = file.read(512)
        is_pytorchs = pytorch.starts(head)
        if not is_pytorchs and (kind := recognise(head)):
            raise ValueError(f"{name} is {kind}, expected a file from save or torch.save")
        if not is_pytorchs:
            container.check_start(name, head)
        if file.seekable():
            file.seek(-len(head), os.SEEK_CUR)
        else:
            file = io.BytesIO(head + file.read())
        if is_pytorchs:
            return pytorch.read(name, file, place, encoding, max_bytes)
        structure, arrays = container.decode(name, file)
    return unpacking.unpack(name, structure, arrays, place, bool(weights_only))


def _place(name: str, where: MapLocation, array: Array, home: str) -> Tensor:
    """The array as a tensor on its device, given the one that it was saved from."""
    tensor = as_tensor(array)
    if callable(where):
        if (placed := where(tensor, home)) is not None:
            return placed
        where = None
    device = where.get(home, home) if isinstance(where, Mapping) else where or home
    try:
        return tensor.to(device=device)
    except (RuntimeError, ValueError) as error:
        raise RuntimeError(
            f"{name}: cannot put its tensors on {device} ({error}). Load it with map_location='cpu'"
        ) from error

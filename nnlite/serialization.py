"""`save` and `load`: tensors and plain values in a safetensors file, which cannot hold code.

The tensors are the file's tensors. Everything else is JSON in the metadata entry "nnlite", beside a
format version and a checksum. Other programs ignore that entry, so they can open any such file.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any, TypeAlias

import numpy as np

from nnlite.core.device import Array, DeviceLike, is_array
from nnlite.core.files import PathLike, atomic_write, recognise
from nnlite.core.tensor import Tensor
from nnlite.ops.operands import read

__all__ = ["atomic_write", "load", "save"]

MapLocation: TypeAlias = DeviceLike | Mapping[str, str] | Callable[[Tensor, str], Tensor] | None

FORMAT_VERSION = 1
_LONGEST_HEADER = 100_000_000  # safetensors reads no more.
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def save(obj: Any, f: PathLike | IO[bytes]) -> None:
    """Write a `state_dict`, or any nest of dicts, lists and tuples of tensors and plain values.

    If the write fails or the process is killed, the file that was there before is still whole.
    """
    import safetensors.numpy

    packer = _Packer()
    try:
        structure = packer.pack(obj, ())
    except RecursionError:
        raise ValueError("save: got a structure that contains itself or nests too deeply") from None
    checksum = _checksum(structure, packer.arrays)
    entry = json.dumps({"version": FORMAT_VERSION, "crc32": checksum, "structure": structure})
    content = safetensors.numpy.save(packer.arrays, {"nnlite": entry})
    if _header_size(content) > _LONGEST_HEADER:
        raise ValueError("save: got over 100 MB of plain values. Put long lists in tensors")
    with atomic_write(f) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        file.write(content)


def load(
    f: PathLike | IO[bytes], map_location: MapLocation = None, *, weights_only: bool | None = None
) -> Any:
    """Read what `save` wrote, or any other safetensors file as a dict of tensors.

    Tensors return to the device that they were saved from, unless `map_location` names another.
    Nothing is ever unpickled, so every value of `weights_only` is as safe as True.
    """
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        name = str(getattr(file, "name", "the stream"))
        arrays, entry = _parse(name, file.read())
    unpacker = _Unpacker(name, arrays, map_location)
    if entry is None:
        return {key: unpacker.unpack({"tensor": key}) for key in arrays}
    try:
        saved = json.loads(entry)
        newer = saved["version"] > FORMAT_VERSION
        if not newer and saved["crc32"] == _checksum(saved["structure"], arrays):
            return unpacker.unpack(saved["structure"])
    except (json.JSONDecodeError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"{name} is damaged: its list of contents cannot be read") from error
    if newer:
        raise ValueError(
            f"{name} was saved by a newer nnlite: it has format version {saved['version']}, "
            f"expected at most {FORMAT_VERSION}. Upgrade nnlite to read it"
        )
    raise ValueError(f"{name} is damaged: its contents do not match their checksum")


class _Packer:
    """Turns a structure into JSON, and collects the arrays that the JSON refers to by name."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        # The array is kept beside its name so that no other can take its id.
        self._seen: dict[int, tuple[str, Array]] = {}

    def pack(self, value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, np.bool_ | np.integer | np.floating):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, Tensor):
            node: dict[str, Any] = {"tensor": self._store(value.array, path)}
            if value.is_cuda:
                node["device"] = str(value.device)
            return node | {"requires_grad": True} if value.requires_grad else node
        if is_array(value):
            return {"array": self._store(value, path)}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, Mapping):
            pairs = [[self.pack(k, path), self.pack(v, (*path, k))] for k, v in value.items()]
            return {"dict": pairs}
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.pack(item, (*path, i)) for i, item in enumerate(value)]
            kinds = [name for name, kind in _COLLECTIONS.items() if isinstance(value, kind)]
            return {kinds[0]: items} if kinds else items
        hint = ". Save its state_dict()" if hasattr(value, "state_dict") else ""
        raise TypeError(
            f"{_place(path)}: got {type(value).__name__}, expected tensors, arrays, numbers, "
            f"strings or None, in dicts, lists, tuples or sets{hint}"
        )

    def _store(self, array: Array, path: tuple[Any, ...]) -> str:
        # Tied weights are stored once, except at the top, where other programs expect every key.
        if id(array) not in self._seen or len(path) == 1:
            name = "/".join(map(str, path)).encode(errors="replace").decode()
            while name in self.arrays or name in ("", "__metadata__"):
                name += "_"
            # safetensors ignores strides, and would silently scramble any other order.
            self.arrays[name] = np.asarray(read(_place(path), array).cpu().array, order="C")
            self._seen.setdefault(id(array), (name, array))
        return self._seen[id(array)][0]


class _Unpacker:
    """The reverse of `_Packer`."""

    def __init__(self, name: str, arrays: dict[str, Array], map_location: MapLocation) -> None:
        self._name, self._arrays, self._map_location = name, arrays, map_location
        self._placed: dict[str, Tensor] = {}

    def unpack(self, node: Any) -> Any:
        match node:
            case list():
                return [self.unpack(item) for item in node]
            case {"tensor": key}:
                if key not in self._placed:
                    self._placed[key] = self._place(key, node.get("device", "cpu"))
                return self._placed[key].detach().requires_grad_("requires_grad" in node)
            case {"array": key}:
                return self._arrays[key]
            case {"dict": pairs}:
                return {self.unpack(key): self.unpack(value) for key, value in pairs}
            case {"float": text}:
                return float(text)
            case {"bytes": text}:
                return bytes.fromhex(text)
            case dict():
                kind = next(iter(node), "")
                return _COLLECTIONS[kind](self.unpack(node[kind]))
        return node

    def _place(self, key: str, home: str) -> Tensor:
        tensor, where = read("load", self._arrays[key]), self._map_location
        if callable(where):
            return where(tensor, home)
        device = where.get(home, home) if isinstance(where, Mapping) else where or home
        try:
            return tensor.to(device=device)
        except RuntimeError as error:
            raise RuntimeError(
                f"{self._name}: cannot put its tensors on {device} ({error}). "
                "Load it with map_location='cpu'"
            ) from error


def _place(path: tuple[Any, ...]) -> str:
    return "save: obj" + "".join(f"[{key!r}]" for key in path)


def _header_size(content: bytes) -> int:
    return int.from_bytes(content[:8], "little")


def _checksum(structure: Any, arrays: dict[str, Array]) -> int:
    crc = zlib.crc32(json.dumps(structure).encode())
    for key, array in sorted(arrays.items()):
        crc = zlib.crc32(json.dumps([key, array.dtype.name, array.shape]).encode(), crc)
        crc = zlib.crc32(array.reshape(-1).data, crc)
    return crc


def _parse(name: str, content: bytes) -> tuple[dict[str, Array], str | None]:
    """The arrays of a safetensors file, and its "nnlite" entry if it has one."""
    import safetensors

    try:
        stored = dict(safetensors.deserialize(content))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        kind = recognise(content)
        if kind == "a pickle" or (kind == "a zip archive" and b"data.pkl" in content[:512]):
            raise ValueError(
                f"{name} is a pickle, as torch.save writes, and nnlite never unpickles. Save the "
                "state_dict from PyTorch with safetensors.torch.save_file"
            ) from None
        if kind:
            raise ValueError(f"{name} is {kind}, expected a safetensors file") from None
        raise ValueError(f"{name} is damaged, cut short or not safetensors: {error}") from None
    header = json.loads(content[8 : 8 + _header_size(content)])
    arrays = {key: _array(f"{name}: {key}", **stored[key]) for key in header if key in stored}
    return arrays, (header.get("__metadata__") or {}).get("nnlite")


def _array(name: str, dtype: str, shape: list[int], data: bytearray) -> Array:
    if dtype == "BF16":  # The upper half of a float32, which NumPy has no type for.
        halves: Array = np.frombuffer(data, "<u2").astype("<u4") << 16
        return halves.view("<f4").reshape(shape)
    if dtype == "BOOL":
        return np.frombuffer(data, bool).reshape(shape)
    if dtype[0] not in "FIU" or not dtype[1:].isdecimal() or int(dtype[1:]) < 8:
        raise ValueError(f"{name} has dtype {dtype}, expected booleans, integers or floats")
    return np.frombuffer(data, f"<{dtype[0].lower()}{int(dtype[1:]) // 8}").reshape(shape)

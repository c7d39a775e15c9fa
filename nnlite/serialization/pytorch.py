"""What `torch.save` writes: a pickle whose tensors are views of storages that lie outside it.

Since PyTorch 1.6 the pickle and the storages are members of a zip archive. Before, they followed
each other: three short pickles, the main one, a list of keys, and each storage after its length.
"""

from __future__ import annotations

import dataclasses
import io
import math
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from nnlite.core.device import Array, Device
from nnlite.core.dtypes import named
from nnlite.core.tensor import Tensor
from nnlite.data.files import BLOCK, MAX_BYTES
from nnlite.nn.parameter import Parameter
from nnlite.ops.creation import as_tensor
from nnlite.ops.operands import Size
from nnlite.serialization.pickles import Maker, Reader, Refused, naming_damage

Place = Callable[[Array, str], Tensor]

_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_ZIP = b"PK\x03\x04"
_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
}


def starts(head: bytes) -> bool:
    """Whether a file's first bytes may be PyTorch's."""
    return head.startswith(_ZIP) or (head.startswith(b"\x80") and _MAGIC in head[:32])


def read(name: str, file: IO[bytes], place: Place, encoding: str, max_bytes: int | None) -> Any:
    reader = _Reader(name, MAX_BYTES if max_bytes is None else max_bytes, encoding)
    start = file.tell()
    zipped = file.read(4) == _ZIP
    file.seek(start)
    with naming_damage(name):
        return _read_zip(reader, file, place) if zipped else _read_legacy(reader, file, place)


@dataclasses.dataclass
class _Storage:
    kind: str
    raw: Array
    home: str
    placed: Tensor | None = None

    def fill(self, file: IO[bytes]) -> None:
        target = self.raw.view(np.uint8)
        for start in range(0, target.size, BLOCK):
            part = target[start : start + BLOCK]
            if len(block := file.read(part.size)) < part.size:
                raise EOFError("a tensor's values end early")
            part[:] = np.frombuffer(block, np.uint8)


class _Reader(Reader):
    def __init__(self, name: str, max_bytes: int, encoding: str) -> None:
        super().__init__(name, max_bytes, encoding)
        self.storages: dict[str, _Storage] = {}
        self.fill: Callable[[str, _Storage], None] = lambda key, storage: None
        self.place: Place = lambda array, home: as_tensor(array)
        makers: dict[str, Callable[..., Any]] = {
            "torch.Size": self._size,
            "torch.device": Device,
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            # A tensor with attributes of its own, which are left behind.
            "torch._tensor._rebuild_from_type_v2": lambda make, _, args, state: self.call(
                make, args
            ),
        }
        self.names |= {name: Maker(name, make) for name, make in makers.items()}
        self.names["torch.Tensor"] = None
        for storage, kind in _STORAGES.items():
            self.names[f"torch.{storage}Storage"] = kind
            self.names[f"torch.cuda.{storage}Storage"] = kind

    def _look_up(self, module: str, name: str) -> Any:
        is_dtype = module == "torch" and name in _STORAGES.values()
        return named(name) if is_dtype else super()._look_up(module, name)

    def refusal(self, name: str) -> str:
        return (
            f"{super().refusal(name)}. It reads dense, real tensors and plain values. If this is a "
            "whole model, then in PyTorch write instead:\n    torch.save(model.state_dict(), path)"
            "\nand here:\n    model.load_state_dict(load(path))"
        )

    def persistent(self, id: Any) -> _Storage:
        what, kind, key, home, count, *view = id
        if what != "storage" or any(view) or not isinstance(key, str) or type(count) is not int:
            raise ValueError("it refers to something that is no storage")
        if kind not in _STORAGES.values() or not isinstance(home, str) or count < 0:
            raise ValueError("it has a storage of no known kind")
        if key not in self.storages:
            dtype = named(kind)
            self.spend(count * dtype.itemsize)
            self.storages[key] = _Storage(kind, np.zeros(count, dtype), home)
            self.fill(key, self.storages[key])
        return self.storages[key]

    def _size(self, sizes: Any) -> Size:
        self.spend(8 * len(sizes))
        return Size(sizes)

    def _tensor(
        self,
        storage: _Storage,
        offset: int,
        shape: Any,
        strides: Any,
        requires_grad: bool = False,
        hooks: Any = None,
        flags: Any = None,
    ) -> Tensor:
        if storage.placed is None:
            raw = storage.raw
            storage.placed = self.place(raw != 0 if storage.kind == "bool" else raw, storage.home)
        flat = storage.placed.array
        numbers = (offset, *shape[:65], *strides[:65])
        if len(shape) > 64 or not all(type(x) is int and x >= 0 for x in numbers):
            raise ValueError("it has a tensor with no proper shape")
        last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if math.prod(shape) and last >= flat.size:
            raise ValueError("it has a tensor that reaches outside its storage")
        if (size := math.prod(shape) * flat.itemsize) > self.max_bytes:  # Strides may be 0.
            self.spend(size)
        steps = [step * flat.itemsize for step in strides]
        view = storage.placed.xp.lib.stride_tricks.as_strided(flat[offset:], shape, steps)
        tensor = storage.placed.detach()  # So that the tape sees an edit of any view.
        tensor.array = view
        return (-tensor if flags and flags.get("neg") else tensor).requires_grad_(requires_grad)


def _parameter(data: Any, requires_grad: bool, *rest: Any) -> Parameter:
    return Parameter(data, requires_grad)


def _read_zip(reader: _Reader, file: IO[bytes], place: Place) -> Any:
    with zipfile.ZipFile(file) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "data.pkl" not in members or any(info.flag_bits & 1 for info in members.values()):
            raise Refused(
                f"{reader.name} is a zip archive, expected a file from save or torch.save"
            )
        if "constants.pkl" in members:
            raise Refused(f"{reader.name} is TorchScript, which is code. Save its state_dict()")
        reader.spend(sum(info.file_size for info in members.values()))
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise Refused(f"{reader.name} is from a big-endian machine, expected little-endian")
        reader.spent = 0  # Each part counts again as it is read.

        def fill(key: str, storage: _Storage) -> None:
            if (info := members[f"data/{key}"]).file_size != storage.raw.nbytes:
                raise ValueError(f"storage {key} is not of the size that its tensors expect")
            with archive.open(info) as member:  # Reading to its end checks its CRC.
                storage.fill(member)

        reader.fill, reader.place = fill, place
        return reader.read(io.BytesIO(archive.read(members["data.pkl"])))


def _read_legacy(reader: _Reader, file: IO[bytes], place: Place) -> Any:
    _, _, machine = (reader.read(file) for _ in range(3))
    if not isinstance(machine, dict) or machine.get("little_endian", True) is not True:
        raise Refused(f"{reader.name} is from a big-endian machine, expected little-endian")
    # The values come last, so the pickle is read twice: first to learn which storages there are.
    start = file.tell()
    room = file.seek(0, io.SEEK_END) - file.seek(start)

    def reserve(key: str, storage: _Storage) -> None:
        nonlocal room
        if (room := room - storage.raw.nbytes) < 0:
            raise EOFError("its tensors are larger than it is")

    reader.fill = reserve
    reader.read(file)
    keys = reader.read(file)
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise EOFError("its list of storages cannot be read")
    if sorted(keys) != sorted(reader.storages):
        raise EOFError("its storages are not those that its tensors expect")
    for key in keys:
        storage = reader.storages[key]
        if int.from_bytes(file.read(8), "little") != storage.raw.size:
            raise EOFError(f"storage {key} is not of the size that its tensors expect")
        storage.fill(file)
        storage.placed = None
    end = file.tell()
    file.seek(start)
    reader.place, reader.spent = place, 0
    value = reader.read(file)
    file.seek(end)
    return value

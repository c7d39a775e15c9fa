"""The safetensors file around a saved structure, with its version and its checksum."""

from __future__ import annotations

import json
import os
import zlib
from typing import IO, Any

import numpy as np
import safetensors.numpy

from nnlite.core.device import Array
from nnlite.core.dtypes import named

FORMAT_VERSION = 2
_LONGEST_HEADER = 100_000_000  # safetensors reads no more.


def encode(structure: Any, arrays: dict[str, Array]) -> bytes:
    checksum = _checksum(json.dumps(structure), arrays)
    entry = json.dumps({"version": FORMAT_VERSION, "crc32": checksum, "structure": structure})
    too_long = ValueError("save: got over 100 MB of plain values. Put long lists in tensors")
    if len(entry) > _LONGEST_HEADER:
        raise too_long
    content = safetensors.numpy.save(arrays, {"nnlite": entry})
    if _header_size(content) > _LONGEST_HEADER:
        raise too_long
    return content


def check_start(name: str, head: bytes) -> None:
    """Refuse a file whose first bytes are not those of safetensors."""
    if _header_size(head) > _LONGEST_HEADER or not head[8:].lstrip().startswith(b"{"):
        raise _damaged(name, "it does not start with a header")


def decode(name: str, file: IO[bytes]) -> tuple[str, dict[str, Array]]:
    """The structure as JSON, and the arrays. A foreign file's structure is a dict of them all."""
    start = file.tell()
    try:  # A large file that merely starts well is refused before it is read.
        header = json.loads(file.read(_header_size(file.read(8))))
        entry = (header.pop("__metadata__", None) or {}).get("nnlite")
        end = file.tell() + max((x["data_offsets"][1] for x in header.values()), default=0)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _damaged(name, "its header cannot be read") from None
    if (size := file.seek(0, os.SEEK_END)) != end:
        raise _damaged(name, f"it has {size - start:,} bytes, expected {end - start:,}")
    file.seek(start)
    try:
        stored = dict(safetensors.deserialize(file.read()))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise _damaged(name, error) from None
    arrays = {key: _array(f"{name}: {key}", **stored[key]) for key in header}
    if entry is None:
        return json.dumps({"dict": [[key, {"tensor": key}] for key in arrays]}), arrays
    return _checked(name, entry, arrays), arrays


def _checked(name: str, entry: str, arrays: dict[str, Array]) -> str:
    try:
        saved = json.loads(entry)
        newer = saved["version"] > FORMAT_VERSION
        if saved["version"] < 1:
            raise ValueError("no such version")
        if not newer and saved["crc32"] == _checksum(
            text := json.dumps(saved["structure"]), arrays
        ):
            return text
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{name} is damaged: its list of contents cannot be read") from error
    except RecursionError:
        raise ValueError(f"{name} nests deeper than sys.getrecursionlimit() allows") from None
    if newer:
        raise ValueError(
            f"{name} was saved by a newer nnlite: it has format version {saved['version']}, "
            f"expected at most {FORMAT_VERSION}. Upgrade nnlite to read it"
        )
    raise ValueError(f"{name} is damaged: its contents do not match their checksum")


def _damaged(name: str, why: object) -> ValueError:
    return ValueError(f"{name} is damaged, cut short or not safetensors: {why}")


def _header_size(content: bytes) -> int:
    return int.from_bytes(content[:8], "little")


def _checksum(structure: str, arrays: dict[str, Array]) -> int:
    crc = zlib.crc32(structure.encode())
    for key, array in sorted(arrays.items()):
        crc = zlib.crc32(json.dumps([key, array.dtype.name, array.shape]).encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return crc


def _array(name: str, dtype: str, shape: list[int], data: bytearray) -> Array:
    if dtype == "BF16":
        return np.frombuffer(data, named("bfloat16")).reshape(shape)
    if dtype == "BOOL":
        return np.frombuffer(data, bool).reshape(shape)
    if dtype[0] not in "FIU" or not dtype[1:].isdecimal() or int(dtype[1:]) < 8:
        raise ValueError(f"{name} has dtype {dtype}, expected booleans, integers or floats")
    return np.frombuffer(data, f"<{dtype[0].lower()}{int(dtype[1:]) // 8}").reshape(shape)

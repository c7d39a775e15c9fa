"""NumPy's .npz archives, checked before anything in them is allocated, and never unpickled."""

from __future__ import annotations

import math
import tokenize
import zipfile
import zlib
from typing import IO

from numpy.lib import format as npy

from nnlite.core.device import Array
from nnlite.core.files import PathLike, recognise
from nnlite.data.files import MAX_BYTES, check_size, measure

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError, tokenize.TokenError)


def read_npz(path: PathLike, *, max_bytes: int = MAX_BYTES) -> dict[str, Array]:
    """The arrays that `np.savez` or `np.savez_compressed` wrote, by name."""
    with open(path, "rb") as file:
        if (kind := recognise(file.read(512))) != "a zip archive":
            raise ValueError(f"{path} is {kind or 'no zip archive'}, expected an .npz file")
        try:
            with zipfile.ZipFile(file) as archive:
                members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
                if not members:
                    raise ValueError(
                        "got a zip archive with no arrays, expected an .npz file. "
                        "Unpack an archive, or save a spreadsheet as CSV"
                    )
                check_size("it unpacks to", sum(m.file_size for m in members), max_bytes)
                for member in members:
                    with archive.open(member) as stream:
                        _check(member.filename[:-4], stream)
                return {m.filename[:-4]: _read(archive.open(m)) for m in members}
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{path} is a damaged or cut-off .npz file: {error}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def _check(name: str, stream: IO[bytes]) -> None:
    first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError(
            f"{name!r} holds Python objects, and nnlite never unpickles. "
            "Convert it with astype(float) or astype(str) before saving"
        )
    claimed = math.prod(shape) * dtype.itemsize
    if (held := measure(stream, claimed)) < claimed:
        raise ValueError(
            f"the header of {name!r} gives shape {shape}, which is {claimed:,} bytes, "
            f"but the file holds {held:,}"
        )


def _read(stream: IO[bytes]) -> Array:
    with stream:
        array: Array = npy.read_array(stream, allow_pickle=False)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

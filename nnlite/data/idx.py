"""IDX, the format of MNIST: a type, the sizes of the axes, then the values, all big-endian."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnlite.core.device import Array
from nnlite.core.files import PathLike
from nnlite.data.files import BLOCK, MAX_BYTES, check_size, measure, open_bytes

_DTYPES = {8: ">u1", 9: ">i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_SPLITS = {"train": "train", "test": "t10k|test"}


class ImageSets(NamedTuple):
    """Images as they are stored, and int64 labels, to train on and to test on."""

    train_images: Array
    train_labels: Array
    test_images: Array
    test_labels: Array


def read_idx(path: PathLike, *, max_bytes: int = MAX_BYTES) -> Array:
    """The array in an IDX file, plain or gzipped."""
    with open_bytes(path, "an IDX file") as file:
        magic = file.read(4)
        if not starts_as_idx(magic):
            raise ValueError(
                f"{path} starts with {magic!r}, expected an IDX file: two zero bytes, "
                "a type and a number of axes"
            )
        sizes = file.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise ValueError(f"{path} is cut short: it ends inside its IDX header")
        dtype, shape = np.dtype(_DTYPES[magic[2]]), tuple(np.frombuffer(sizes, ">u4").tolist())
        claimed, start = math.prod(shape) * dtype.itemsize, file.tell()
        # Past the limit, one block tells a large file from a small one with a damaged header.
        held = measure(file, claimed if claimed <= max_bytes else min(BLOCK, max_bytes))
        if held > min(BLOCK, max_bytes):
            check_size(f"{path} unpacks to", claimed, max_bytes)
        if held != claimed:
            raise ValueError(
                f"{path}: its header gives shape {shape}, which is {claimed:,} bytes, "
                f"but the file holds {f'{held:,}' if held < claimed else 'more'}"
            )
        file.seek(start)
        content = np.empty(claimed, np.uint8)
        for at in range(0, claimed, BLOCK):
            content[at : at + BLOCK] = np.frombuffer(file.read(BLOCK), np.uint8)
    array = content.view(dtype.newbyteorder("=")).reshape(shape)
    return array if dtype.isnative else array.byteswap(inplace=True)


def starts_as_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _DTYPES and head[3] <= 32


def read_idx_folder(folder: PathLike, *, max_bytes: int = MAX_BYTES) -> ImageSets:
    """A folder laid out as MNIST is: images and labels, for "train" and for "t10k" or "test"."""
    arrays = []
    for split in _SPLITS:
        paths = [find_idx(folder, split, kind) for kind in ("images", "labels")]
        images, labels = (read_idx(path, max_bytes=max_bytes) for path in paths)
        if labels.shape != images.shape[:1] or images.ndim < 2 or labels.dtype.kind == "f":
            raise ValueError(
                f"{paths[1]}: got {labels.dtype} labels of shape {labels.shape} for images of "
                f"shape {images.shape}, expected one integer for each image"
            )
        arrays += [images, labels.astype(np.int64)]
    return ImageSets(*arrays)


def find_idx(folder: PathLike, split: str, kind: str) -> Path:
    """The folder's one file of "images" or "labels" for "train" or "test"."""
    pattern = (
        rf"(?!\.)((?:.*[-_])?(?:{_SPLITS[split]})[-_.]{kind})([-_.]idx\d?)?([-_.]\w?byte)?(\.gz)?"
    )
    found: dict[str, Path] = {}
    for path in sorted(Path(folder).iterdir()):
        if path.is_file() and (match := re.fullmatch(pattern, path.name.lower())):
            found.setdefault(match[1], path)  # A file and its gzipped copy count as one.
    if len(found) != 1:
        example = f"{_SPLITS[split].split('|')[0]}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
        got = " and ".join(path.name for path in found.values()) or "none"
        raise ValueError(
            f"{folder}: expected one file of {split} {kind}, named like {example}.gz, found {got}"
        )
    return found.popitem()[1]

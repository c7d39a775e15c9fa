"""Data sets by name: kept in a cache folder, checked, and downloaded only on request."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any, NamedTuple

from nnlite.core.files import PathLike
from nnlite.data.files import BLOCK, open_bytes
from nnlite.data.idx import ImageSets, read_idx, read_idx_folder

SAMPLE = "fashion-mnist-sample"
SAMPLE_FOLDER = Path(__file__).with_name("fashion_mnist_sample")
FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_LARGEST_FILE = 64 * BLOCK


class Source(NamedTuple):
    url: str
    #: The MD5 of each file once unpacked, so that a copy that was compressed again still passes.
    checksums: tuple[str, ...]


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
    ),
    "fashion-mnist": Source(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
    ),
}


def load_dataset(name: str, folder: PathLike | None = None, *, download: bool = False) -> ImageSets:
    """The images of "mnist", "fashion-mnist", or "fashion-mnist-sample", which ships with nnlite.

    The files are kept in `folder`, by default in one of that name under `NNLITE_DATA_DIR` or the
    user's cache. `download=True` fetches missing ones, from `NNLITE_DATA_URL`/name/ if that is set.
    """
    if name == SAMPLE:
        return read_idx_folder(SAMPLE_FOLDER)
    if name not in SOURCES:
        raise ValueError(f"load_dataset: got {name!r}, expected one of {[*SOURCES, SAMPLE]}")
    mirror = os.environ.get("NNLITE_DATA_URL")
    url = f"{mirror.rstrip('/')}/{name}/" if mirror else SOURCES[name].url
    home = _cache() / name if folder is None else Path(folder)
    by_hand = f"put {', '.join(f'{file}.gz' for file in FILES)} from {url} in {home}"
    arrays = []
    for file, checksum in zip(FILES, SOURCES[name].checksums, strict=True):
        if present := [path for path in (home / file, home / f"{file}.gz") if path.is_file()]:
            path = present[0]
            if not _matches(path, checksum):
                raise ValueError(f"{path} is not {name}'s {file}: its checksum differs. Delete it")
        elif not download:
            raise FileNotFoundError(f"{name} is not here yet. Pass download=True, or {by_hand}")
        else:
            try:
                path = _download(url, home, f"{file}.gz", checksum)
            except OSError as error:
                raise OSError(
                    f"cannot download {url}{file}.gz ({type(error).__name__}). "
                    f"If you are offline, {by_hand}"
                ) from error
        array = read_idx(path)
        arrays.append(array.astype("int64") if "labels" in file else array)
    return ImageSets(*arrays)


def _cache() -> Path:
    import platformdirs

    return Path(
        os.environ.get("NNLITE_DATA_DIR") or platformdirs.user_cache_path("nnlite") / "data"
    )


def _matches(path: PathLike, checksum: str) -> bool:
    with open_bytes(path, "an IDX file") as file:
        return hashlib.md5(file.read(_LARGEST_FILE), usedforsecurity=False).hexdigest() == checksum


def _download(url: str, home: Path, file: str, checksum: str) -> Path:
    import pooch

    def fetch_and_check(address: str, draft: str, store: Any) -> None:
        pooch.HTTPDownloader(timeout=30)(address, draft, store)
        try:
            fault = None if _matches(draft, checksum) else f"{address} has the wrong checksum"
        except ValueError as error:
            fault = str(error).replace(draft, address)
        if fault:
            raise ValueError(f"{fault}. It was not kept")

    store = pooch.Pooch(home, url, registry={file: None})
    return Path(store.fetch(file, downloader=fetch_and_check))

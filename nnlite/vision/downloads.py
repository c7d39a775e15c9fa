"""Fetching a published file, which is kept only if it is whole."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from nnlite.core.files import PathLike
from nnlite.serialization import MapLocation, load


def download(url: str, path: Path, checksum: str) -> Path:
    """Put the file at `path`, unless one is there. `checksum` is "algorithm:the first digits"."""
    if path.is_file():
        return path
    import pooch

    algorithm, digits = checksum.split(":")

    def fetch_and_check(address: str, draft: str, store: object) -> None:
        pooch.HTTPDownloader(timeout=30)(address, draft, store)
        if not pooch.file_hash(draft, algorithm).startswith(digits):
            raise ValueError(f"{address} has the wrong checksum. It was not kept")

    path.parent.mkdir(parents=True, exist_ok=True)
    store = pooch.Pooch(path.parent, "", registry={path.name: None}, urls={path.name: url})
    try:
        store.fetch(path.name, downloader=fetch_and_check)
    except OSError as error:
        raise OSError(
            f"cannot download {url} ({type(error).__name__}). If you are offline, put it at {path}"
        ) from error
    return path


def load_url(
    url: str,
    model_dir: PathLike | None = None,
    map_location: MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`load` of a file that is downloaded once, by default into the folder where PyTorch has it.

    With `check_hash`, a name such as net-0a1b2c3d.pth says how the file's SHA-256 starts.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    folder = model_dir or Path(os.environ.get("TORCH_HOME") or cache, "hub", "checkpoints")
    path = Path(folder, file_name or Path(urlparse(url).path).name).expanduser()
    digits = path.stem.rpartition("-")[2] if check_hash else ""
    return load(download(url, path, f"sha256:{digits}"), map_location, weights_only=weights_only)

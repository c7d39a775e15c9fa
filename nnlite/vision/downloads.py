"""Fetching a published file, which is kept only if it is whole."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from nnlite.core.files import PathLike, rename
from nnlite.serialization import MapLocation, load

_folder: PathLike | None = None


def download(url: str, path: Path, checksum: str, again: bool = False) -> Path:
    """Put the file at `path`, unless one is there. `checksum` is "algorithm:the first digits"."""
    if path.is_file() and not again:
        return path
    import pooch

    algorithm, digits = checksum.split(":")

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            pooch.HTTPDownloader(timeout=30)(url, draft := os.path.join(folder, path.name), None)
            if not pooch.file_hash(draft, algorithm).startswith(digits):
                raise ValueError(f"{url} has the wrong checksum. It was not kept")
            rename(draft, path)
    except OSError as error:
        raise OSError(
            f"cannot download {url} ({type(error).__name__}). If you are offline, put it at {path}"
        ) from error
    return path


def get_dir() -> str:
    """The folder for downloads: what `set_dir` was given, or else PyTorch's."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    return str(Path(_folder or Path(os.environ.get("TORCH_HOME") or cache, "hub")).expanduser())


def set_dir(d: PathLike) -> None:
    """Keep downloads in this folder."""
    global _folder
    _folder = d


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
    folder = model_dir or Path(get_dir(), "checkpoints")
    path = Path(folder, file_name or Path(urlparse(url).path).name).expanduser()
    digits = path.stem.rpartition("-")[2] if check_hash else ""
    return load(download(url, path, f"sha256:{digits}"), map_location, weights_only=weights_only)

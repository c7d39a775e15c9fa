"""Helpers for a data set of your own."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from urllib.parse import urlparse

from nnlite.core.files import PathLike
from nnlite.vision.downloads import download

__all__ = ["check_integrity", "download_url", "list_dir", "list_files"]


def check_integrity(fpath: PathLike, md5: str | None = None) -> bool:
    """Whether the file is there, with that checksum if one is given."""
    if md5 is None or not os.path.isfile(fpath):
        return os.path.isfile(fpath)
    with open(fpath, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest() == md5


def download_url(
    url: str, root: PathLike, filename: PathLike | None = None, md5: str | None = None
) -> None:
    """Put the file into the folder `root`, unless it is there and whole."""
    path = Path(root, filename or Path(urlparse(url).path).name).expanduser()
    download(url, path, f"md5:{md5 or ''}", again=not check_integrity(path, md5))


def list_dir(root: PathLike, prefix: bool = False) -> list[str]:
    """The folders in `root`: their names or, with `prefix`, their paths."""
    found = sorted(x for x in Path(root).expanduser().iterdir() if x.is_dir())
    return [str(x) if prefix else x.name for x in found]


def list_files(root: PathLike, suffix: str | tuple[str, ...], prefix: bool = False) -> list[str]:
    """The same for the files whose names end in `suffix`."""
    found = sorted(x for x in Path(root).expanduser().iterdir() if x.is_file())
    return [str(x) if prefix else x.name for x in found if x.name.endswith(suffix)]

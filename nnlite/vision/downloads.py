"""Fetching a published file, which is kept only if it is whole."""

from __future__ import annotations

from pathlib import Path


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

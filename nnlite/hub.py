"""Published files, kept where PyTorch keeps them. There is no `load`: it runs downloaded code."""

from pathlib import Path

from nnlite.core.files import PathLike
from nnlite.vision.downloads import download, get_dir, load_url as load_state_dict_from_url, set_dir

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]


def download_url_to_file(
    url: str, dst: PathLike, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Put the file at `dst`. What is there is replaced only once the new one is whole."""
    download(url, Path(dst).expanduser(), f"sha256:{hash_prefix or ''}", again=True)

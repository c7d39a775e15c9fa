"""What the image data sets share."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from nnlite.core.files import PathLike
from nnlite.data.datasets import Dataset
from nnlite.vision.downloads import download

Change: TypeAlias = Callable[[Any], Any] | None


class VisionDataset(Dataset[Any]):
    """Pairs of an image and a target, which pass through `transform` and `target_transform`."""

    def __init__(
        self,
        root: PathLike | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Change = None,
        target_transform: Change = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError(f"{type(self).__name__}: got transforms and transform, expected one")
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        self._joint = transforms

    @property
    def transforms(self) -> Callable[[Any, Any], Any]:
        """Both transforms, as one function of an image and its target."""
        return self._transformed if self._joint is None else self._joint

    @transforms.setter
    def transforms(self, joint: Callable[[Any, Any], Any] | None) -> None:
        self._joint = joint

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        if self.transform is not None:
            image = self.transform(image)
        return image, target if self.target_transform is None else self.target_transform(target)

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no __len__ method")

    def __repr__(self) -> str:
        lines = [f"Dataset {type(self).__name__}", f"Number of datapoints: {len(self)}"]
        if self.root is not None:
            lines.append(f"Root location: {self.root}")
        if self.transform is not None:
            lines.append(f"Transform: {self.transform!r}")
        return "\n".join(lines).replace("\n", "\n    ")


def published(name: str, url: str, path: Path, md5: str, allowed: bool) -> Path:
    """A data set's file. If it is missing, it comes from `url`, or from `NNLITE_DATA_URL`/name/."""
    if mirror := os.environ.get("NNLITE_DATA_URL"):
        url = f"{mirror.rstrip('/')}/{name}/{path.name}"
    if not allowed and not path.is_file():
        raise RuntimeError(f"Dataset not found. Pass download=True, or put {url} at {path}")
    return download(url, path, f"md5:{md5}")

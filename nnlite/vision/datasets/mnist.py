"""MNIST, and the sets that copy its files' format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from nnlite.core.files import PathLike
from nnlite.data.idx import read_idx
from nnlite.data.named import FILES, SOURCES
from nnlite.ops.creation import as_tensor
from nnlite.vision.datasets.vision import Change, VisionDataset, published


def _resources(md5s: str) -> list[tuple[str, str]]:
    return [(f"{file}.gz", md5) for file, md5 in zip(FILES, md5s.split(), strict=True)]


class MNIST(VisionDataset):
    """Handwritten digits, 28 × 28, from `root`/MNIST/raw, gzipped or not."""

    _name = "mnist"
    mirrors: ClassVar = [SOURCES[_name].url]
    resources = _resources(
        "f68b3c2dcbeaaa9fbdd348bbdeb94873 d53e105ee54ea40749a09fcbcd1e9432 "
        "9fb629c4189551a2d022fa330f9573f3 ec29112dd5afa0611ce80d1b7f02629c"
    )
    classes: ClassVar = [
        *("0 - zero", "1 - one", "2 - two", "3 - three", "4 - four"),
        *("5 - five", "6 - six", "7 - seven", "8 - eight", "9 - nine"),
    ]

    def __init__(
        self,
        root: PathLike,
        train: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.train = train
        needed = self.resources[:2] if train else self.resources[2:]
        if download and not all(self._path(name).is_file() for name, _ in needed):
            for resource in self.resources:  # Programs often ask only once, for both splits.
                self._file(*resource, download)
        images, labels = (read_idx(self._file(*resource, download)) for resource in needed)
        if images.ndim != 3 or labels.shape != images.shape[:1]:
            raise ValueError(
                f"{self.raw_folder} has images of shape {images.shape} and labels of shape "
                f"{labels.shape}, expected (N, H, W) and (N,)"
            )
        self.data: Any = as_tensor(images)
        self.targets: Any = as_tensor(labels.astype(np.int64))

    def _path(self, name: str) -> Path:
        packed = Path(self.raw_folder, name)
        return plain if (plain := packed.with_suffix("")).is_file() else packed

    def _file(self, name: str, md5: str, download: bool) -> Path:
        return published(self._name, self.mirrors[0] + name, self._path(name), md5, download)

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.classes)}

    # torchvision's older names.
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = Image.fromarray(np.asarray(self.data)[index])
        return self._transformed(image, int(self.targets[index]))


class FashionMNIST(MNIST):
    """Ten kinds of clothing, from `root`/FashionMNIST/raw."""

    _name = "fashion-mnist"
    mirrors: ClassVar = [SOURCES[_name].url]
    resources = _resources(
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d 25c81989df183df01b3e8a0aad5dffbe "
        "bef4ecab320f06d8554ea6380940ec79 bb300cfdad3c16e7a12a480ee83cd310"
    )
    classes: ClassVar = [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]


class KMNIST(MNIST):
    """Ten cursive Japanese characters, from `root`/KMNIST/raw."""

    _name = "kmnist"
    mirrors: ClassVar = ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"]
    resources = _resources(
        "bdb82020997e1d708af4cf47b453dcf7 e144d726b3acfaa3e44228e80efcd344 "
        "5c965bf0a639b31b8f53240b1b52f4d7 7320c461ea6c1c855c0b718fb2a4b134"
    )
    classes: ClassVar = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]

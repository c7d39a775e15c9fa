"""Data sets that are read from their unpacked files, which you fetch yourself."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nnlite.core.files import PathLike
from nnlite.data.text import read_text
from nnlite.ops.creation import as_tensor
from nnlite.vision.datasets.mnist import MNIST
from nnlite.vision.datasets.vision import Change, VisionDataset


def _existing(*parts: PathLike) -> Path:
    if not (path := Path(*parts)).exists():
        raise RuntimeError(
            f"Dataset not found, and nnlite does not download this one: expected {path}"
        )
    return path


def _chosen(dataset: object, split: str, choices: Sequence[str]) -> str:
    if split not in choices:
        raise ValueError(f"{type(dataset).__name__}: got {split!r}, expected one of {[*choices]}")
    return split


class EMNIST(MNIST):
    """Handwritten letters and digits, from `root`/EMNIST/raw. The images lie transposed."""

    def __init__(self, root: PathLike, split: str, **options: Any) -> None:
        digits, upper = "0123456789", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
        merged = [*digits, *upper, *"abdefghnqrt"]
        classes = {
            "byclass": [*digits, *upper, *upper.lower()],
            "bymerge": merged,
            "balanced": merged,
        }
        classes |= {"letters": ["N/A", *upper.lower()], "digits": [*digits], "mnist": [*digits]}
        self.split = _chosen(self, split, [*classes])
        vars(self)["classes"] = classes[split]
        self.resources = [
            (f"emnist-{split}-{name.replace('t10k', 'test')}", "") for name, _ in MNIST.resources
        ]
        options["download"] = False
        super().__init__(root, **options)

    def _file(self, name: str, md5: str, download: bool) -> Path:
        return _existing(self._path(name))


class _ChannelsFirst(VisionDataset):
    data: Any
    labels: Any

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = Image.fromarray(self.data[index].transpose(1, 2, 0))
        return self._transformed(image, int(self.labels[index]))


class SVHN(_ChannelsFirst):
    """House numbers, 32 × 32, from `root`/train_32x32.mat and its kin. It needs SciPy."""

    def __init__(
        self,
        root: PathLike,
        split: str = "train",
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.split = _chosen(self, split, ["train", "test", "extra"])
        path = _existing(self.root, f"{split}_32x32.mat")
        from scipy.io import loadmat

        arrays = loadmat(path)
        self.data = arrays["X"].transpose(3, 2, 0, 1)
        self.labels = arrays["y"].astype(np.int64).ravel() % 10  # The file calls 0 "10".


class STL10(_ChannelsFirst):
    """Photographs, 96 × 96, from `root`/stl10_binary. An unlabelled one has the label −1."""

    def __init__(
        self,
        root: PathLike,
        split: str = "train",
        folds: None = None,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        if folds is not None:
            raise NotImplementedError(f"STL10: got folds={folds}, expected None")
        self.split = _chosen(self, split, ["train", "test", "unlabeled", "train+unlabeled"])
        images, labels = [], []
        for part in split.split("+"):
            images.append(self._bytes(f"{part}_X.bin").reshape(-1, 3, 96, 96).swapaxes(2, 3))
            known = (
                self._bytes(f"{part}_y.bin") if part != "unlabeled" else np.zeros(len(images[-1]))
            )
            labels.append(known.astype(np.int64) - 1)
        self.data, self.labels = np.concatenate(images), np.concatenate(labels)
        self.classes = "airplane bird car cat deer dog horse monkey ship truck".split()  # noqa: SIM905

    def _bytes(self, name: str) -> Any:
        return np.fromfile(_existing(self.root, "stl10_binary", name), np.uint8)


class Omniglot(VisionDataset):
    """Characters of many alphabets, from `root`/omniglot-py. Classes go in order of their paths."""

    def __init__(
        self,
        root: PathLike,
        background: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(os.path.join(root, "omniglot-py"), None, transform, target_transform)
        self.background = background
        folder = _existing(self.root, "images_background" if background else "images_evaluation")
        characters = sorted({path.parent for path in folder.glob("*/*/*.png")})
        self._flat_character_images = [
            (path, i) for i, each in enumerate(characters) for path in sorted(each.glob("*.png"))
        ]

    def __len__(self) -> int:
        return len(self._flat_character_images)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self._flat_character_images[index]
        with Image.open(path) as image:
            return self._transformed(image.convert("L"), label)


class CelebA(VisionDataset):
    """Faces, from `root`/celeba. Only the tables that `target_type` names need to be there."""

    def __init__(
        self,
        root: PathLike,
        split: str = "train",
        target_type: str | Sequence[str] = "attr",
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        splits = ["train", "valid", "test", "all"]
        self.split = _chosen(self, split.lower(), splits)
        self.target_type = [target_type] if isinstance(target_type, str) else list(target_type)
        parts = self._rows("list_eval_partition.txt")
        self.filename = [name for name, part in parts if self.split in ("all", splits[int(part)])]
        tables = {
            "attr": "list_attr_celeba",
            "identity": "identity_CelebA",
            "bbox": "list_bbox_celeba",
            "landmarks": "list_landmarks_align_celeba",
        }
        self._targets = []
        for kind in self.target_type:
            rows = self._rows(f"{tables[_chosen(self, kind, [*tables])]}.txt")
            by_name = {row[0]: row[1:] for row in rows}
            values = as_tensor(np.array([by_name[name] for name in self.filename], np.int64))
            if kind == "attr":
                self.attr_names, values = rows[1], (values > 0).long()
            vars(self)["landmarks_align" if kind == "landmarks" else kind] = values
            self._targets.append(values[:, 0] if kind == "identity" else values)

    def _rows(self, name: str) -> list[list[str]]:
        lines = read_text(_existing(self.root, "celeba", name)).splitlines()
        return [line.split() for line in lines if line.strip()]

    def __len__(self) -> int:
        return len(self.filename)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        found = tuple(values[index] for values in self._targets)
        with Image.open(
            Path(self.root, "celeba", "img_align_celeba", self.filename[index])
        ) as image:
            return self._transformed(image.copy(), found[0] if len(found) == 1 else found or None)

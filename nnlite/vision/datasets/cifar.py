"""CIFAR-10 and CIFAR-100. Their files are pickles, which are read without running code."""

from __future__ import annotations

import tarfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from nnlite.core.files import PathLike, atomic_write
from nnlite.data.files import MAX_BYTES, check_size
from nnlite.serialization.pickles import Reader, naming_damage
from nnlite.vision.datasets.vision import Change, VisionDataset, published


class CIFAR10(VisionDataset):
    """Colour photographs of ten kinds of thing, 32 × 32, from `root`/cifar-10-batches-py."""

    _name, _labels = "cifar-10", "labels"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    _train_files: ClassVar = [f"data_batch_{i}" for i in range(1, 6)]
    _test_file = "test_batch"
    meta: ClassVar = {"filename": "batches.meta", "key": "label_names"}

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
        folder = Path(self.root, self.base_folder)
        paths = [folder / name for name in (self._train_files if train else [self._test_file])]
        meta = folder / self.meta["filename"]
        if not all(path.is_file() for path in [*paths, meta]):
            archive = Path(self.root, self.url.rpartition("/")[2])
            self._unpack(published(self._name, self.url, archive, self.tgz_md5, download), folder)
        images = []
        self.targets: Any = []
        for path in paths:
            with naming_damage(str(path)):
                batch = _read(path)
                labels = batch[self._labels]
                images.append(np.asarray(batch["data"], np.uint8).reshape(len(labels), 3, 32, 32))
                self.targets += map(int, labels)
        self.data: Any = np.concatenate([x.transpose(0, 2, 3, 1) for x in images])
        with naming_damage(str(meta)):
            self.classes = [_text(name) for name in _read(meta)[self.meta["key"]]]
        self.class_to_idx = {name: i for i, name in enumerate(self.classes)}

    def _unpack(self, archive: Path, folder: Path) -> None:
        """Take out the files that are missing. No other name in the archive is ever a path."""
        folder.mkdir(exist_ok=True)
        names = [*self._train_files, self._test_file, self.meta["filename"]]
        missing = {f"{folder.name}/{x}": folder / x for x in names if not (folder / x).exists()}
        try:
            with tarfile.open(archive, "r|*") as members:
                for member in members:
                    check_size(f"{archive} unpacks to", member.offset + member.size, MAX_BYTES)
                    if member.name in missing and (source := members.extractfile(member)):
                        with atomic_write(missing[member.name]) as file:
                            file.write(source.read())
        except tarfile.TarError as error:
            raise ValueError(f"{archive} is damaged or cut short: {error}. Delete it") from error

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._transformed(Image.fromarray(self.data[index]), self.targets[index])


class CIFAR100(CIFAR10):
    """The same of a hundred kinds, from `root`/cifar-100-python."""

    _name, _labels = "cifar-100", "fine_labels"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    _train_files: ClassVar = ["train"]
    _test_file = "test"
    meta: ClassVar = {"filename": "meta", "key": "fine_label_names"}


def _read(path: Path) -> dict[str, Any]:
    with open(path, "rb") as file:
        return {_text(key): x for key, x in Reader(str(path), MAX_BYTES).read(file).items()}


def _text(name: Any) -> Any:
    return name.decode() if isinstance(name, bytes) else name

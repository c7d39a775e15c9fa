"""Data sets with one folder of files for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from nnlite.core.files import PathLike
from nnlite.vision.datasets.vision import Change, VisionDataset

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def has_file_allowed_extension(filename: str, extensions: str | Sequence[str]) -> bool:
    return filename.lower().endswith(extensions if isinstance(extensions, str) else (*extensions,))


def is_image_file(filename: str) -> bool:
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def pil_loader(path: PathLike) -> Image.Image:
    """An image file in RGB."""
    with Image.open(path) as image:
        try:
            return image.convert("RGB")
        except OSError as error:
            raise OSError(f"{path} is damaged or cut short: {error}") from error


default_loader = pil_loader


def find_classes(directory: PathLike) -> tuple[list[str], dict[str, int]]:
    """The names of the folders in `directory`, sorted, and each one's place."""
    with os.scandir(directory) as entries:
        classes = sorted(entry.name for entry in entries if entry.is_dir())
    if not classes:
        raise FileNotFoundError(f"{directory} has no folders, expected one for each class")
    return classes, {name: i for i, name in enumerate(classes)}


def make_dataset(
    directory: PathLike,
    class_to_idx: dict[str, int] | None = None,
    extensions: str | Sequence[str] | None = None,
    is_valid_file: Callable[[str], bool] | None = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """`(path, class)` for each file under the classes' folders, in the order of their names."""
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("make_dataset: expected either extensions or is_valid_file")
    directory = os.path.expanduser(directory)
    wanted = is_valid_file or (lambda path: has_file_allowed_extension(path, extensions or ()))
    samples = []
    for name, label in sorted((class_to_idx or find_classes(directory)[1]).items()):
        top = os.path.join(directory, name)
        walk = sorted(os.walk(top, followlinks=True))
        paths = [os.path.join(folder, file) for folder, _, files in walk for file in sorted(files)]
        found = [(path, label) for path in paths if wanted(path)]
        if not found and not allow_empty:
            raise FileNotFoundError(
                f"{top} has no valid file{f' (of {extensions})' if extensions else ''}. "
                "Remove that folder, or pass allow_empty=True"
            )
        samples += found
    return samples


class DatasetFolder(VisionDataset):
    """`root`/CLASS/.../FILE, each read by `loader`. Classes are numbered in sorted order."""

    def __init__(
        self,
        root: PathLike,
        loader: Callable[[str], Any],
        extensions: str | Sequence[str] | None = None,
        transform: Change = None,
        target_transform: Change = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(
            self.root,
            class_to_idx=self.class_to_idx,
            extensions=extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        self.targets = [label for _, label in self.samples]

    # Subclasses override these.
    find_classes = staticmethod(find_classes)
    make_dataset = staticmethod(make_dataset)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._transformed(self.loader(path), label)


class ImageFolder(DatasetFolder):
    """A `DatasetFolder` of images, which are read as RGB."""

    def __init__(
        self,
        root: PathLike,
        transform: Change = None,
        target_transform: Change = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(
            root, loader, extensions, transform, target_transform, is_valid_file, allow_empty
        )
        self.imgs = self.samples

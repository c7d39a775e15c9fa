"""Image files as tensors."""

from __future__ import annotations

import enum
import io

import numpy as np
from PIL import Image, ImageOps

from nnlite.core.files import PathLike
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import as_tensor
from nnlite.vision.transforms.conversion import pil_to_tensor

__all__ = ["ImageReadMode", "decode_image", "read_file", "read_image"]


class ImageReadMode(enum.Enum):
    """The channels that an image is read with."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = RGB_ALPHA


_PILLOW_MODES = (None, "L", "LA", "RGB", "RGBA")


def read_file(path: PathLike) -> Tensor:
    """A file's bytes, as a uint8 vector."""
    return as_tensor(np.fromfile(path, np.uint8))


def decode_image(
    input: Tensor | PathLike,
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """An image, from its path or its bytes, as (C, H, W) uint8, or uint16 for 16-bit grey."""
    mode = ImageReadMode[mode.upper()] if isinstance(mode, str) else mode
    source = io.BytesIO(input.numpy().tobytes()) if isinstance(input, Tensor) else input
    with Image.open(source) as file:
        image = ImageOps.exif_transpose(file) if apply_exif_orientation else file
        wanted = _PILLOW_MODES[mode.value]
        if image.mode.startswith("I;16") and wanted:  # Pillow would clip the values to 255.
            grey = pil_to_tensor(image).numpy()
            planes = [np.full_like(grey, 65535) if band == "A" else grey for band in wanted]
            return as_tensor(np.concatenate(planes))
        if image.mode == "1" or (image.format == "GIF" and not wanted):
            wanted = wanted or ("L" if image.mode == "1" else "RGB")
        return pil_to_tensor(image.convert(wanted) if wanted else image)


def read_image(
    path: PathLike,
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """`decode_image` of a file."""
    return decode_image(path, mode, apply_exif_orientation)

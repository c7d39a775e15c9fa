"""Batches of images as one picture."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from PIL import Image

import nnlite
from nnlite.core.device import Array
from nnlite.core.files import PathLike, atomic_write
from nnlite.core.tensor import Tensor

__all__ = ["make_grid", "save_image"]


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """(N, C, H, W) images as one (3, H', W') picture, `nrow` to a row.

    `normalize` maps `value_range`, by default that of all images or of each, to 0 to 1.
    """
    batch = nnlite.stack(list(tensor)) if isinstance(tensor, Sequence) else nnlite.as_tensor(tensor)
    if not 2 <= batch.ndim <= 4 or not batch.numel():
        raise ValueError(f"make_grid: got shape {batch.shape}, expected (N, C, H, W) images")
    images: Array = np.array(batch.detach().cpu().numpy(), ndmin=4)
    if images.shape[1] == 1:
        images = images.repeat(3, axis=1)
    if normalize:
        axes = (1, 2, 3) if scale_each else None
        low, high = value_range or (
            images.min(axes, keepdims=True),
            images.max(axes, keepdims=True),
        )
        width = np.maximum(high - low, 1e-5)
        dtype = images.dtype if images.dtype.kind in "fV" else np.float32
        images = ((images.clip(low, high) - low) / width).astype(dtype)
    if len(images) == 1:
        return nnlite.as_tensor(images[0], device=batch.device)
    count, channels, height, width = images.shape
    columns, down, across = min(nrow, count), height + padding, width + padding
    shape = channels, -(-count // columns) * down + padding, columns * across + padding
    grid = np.full(shape, pad_value, images.dtype)
    for i, image in enumerate(images):
        top, left = i // columns * down + padding, i % columns * across + padding
        grid[:, top : top + height, left : left + width] = image
    return nnlite.as_tensor(grid, device=batch.device)


def save_image(
    tensor: Tensor | Sequence[Tensor],
    fp: PathLike | IO[bytes],
    format: str | None = None,
    **kwargs: Any,
) -> None:
    """Write `make_grid(tensor, **kwargs)` as an image file, with 0 for black and 1 for white."""
    grid = make_grid(tensor, **kwargs).cpu().float().numpy()
    pixels = np.nan_to_num(grid * 255 + 0.5).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels.transpose(1, 2, 0))
    if not isinstance(fp, str | os.PathLike):
        return image.save(fp, format)
    draft = io.BytesIO()
    draft.name = os.fspath(fp)  # Pillow takes the format from it.
    image.save(draft, format)
    with atomic_write(fp) as file:
        file.write(draft.getbuffer())
    return None

"""Between Pillow's images, (H, W, C) arrays and (..., C, H, W) tensors, and between dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageMode

import nnlite
from nnlite.core.device import Array
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor

#: A Pillow image or a (..., C, H, W) tensor. A function gives the kind that it was given.
Picture: TypeAlias = Any


def is_pil(op: str, img: Picture) -> bool:
    """True for a Pillow image and False for a tensor. Anything else is an error."""
    if isinstance(img, Image.Image):
        return True
    if not isinstance(img, Tensor) or img.ndim < 2:
        got = f"shape {img.shape}" if isinstance(img, Tensor) else type(img).__name__
        raise TypeError(f"{op}: got {got}, expected a PIL image or a (..., C, H, W) tensor")
    return False


def get_dimensions(img: Picture) -> list[int]:
    """[channels, height, width]."""
    if is_pil("get_dimensions", img):
        return [len(img.getbands()), img.height, img.width]
    return [1, *img.shape][-3:]


def get_image_size(img: Picture) -> list[int]:
    """[width, height]."""
    return get_dimensions(img)[:0:-1]


def get_size(img: Picture) -> list[int]:
    """[height, width]."""
    return get_dimensions(img)[1:]


def get_image_num_channels(img: Picture) -> int:
    return get_dimensions(img)[0]


def _planes(op: str, pic: Any) -> Array:
    """A (C, H, W) view of an image's or an array's values."""
    if not isinstance(pic, Image.Image | np.ndarray):
        raise TypeError(f"{op}: got {type(pic).__name__}, expected a PIL image or an array")
    array = np.asarray(pic)
    if array.ndim not in (2, 3):
        raise ValueError(f"{op}: got shape {array.shape}, expected (H, W) or (H, W, C)")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return array[None] if array.ndim == 2 else array.transpose(2, 0, 1)


def pil_to_tensor(pic: Any) -> Tensor:
    """An image's values, unscaled, as (C, H, W)."""
    return nnlite.from_numpy(_planes("pil_to_tensor", pic).copy())


def to_tensor(pic: Any) -> Tensor:
    """An image or an (H, W, C) array as (C, H, W). Bytes become floats from 0 to 1."""
    planes, dtype = _planes("to_tensor", pic), nnlite.get_default_dtype()
    if planes.dtype == np.uint8:
        scaled = planes.astype(dtype, order="C")
        scaled /= 255
        return nnlite.from_numpy(scaled)
    is_bitmap = planes.dtype == bool and isinstance(pic, Image.Image)
    return nnlite.from_numpy(planes.astype(dtype if is_bitmap else planes.dtype, order="C"))


def to_image(inpt: Any) -> Tensor:
    """An image, an (H, W, C) array or a tensor as a tensor with a channel axis, unscaled."""
    if not isinstance(inpt, Tensor):
        return pil_to_tensor(inpt)
    return inpt[None] if inpt.ndim == 2 else inpt


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """A (C, H, W) tensor or an (H, W, C) array as an image. Floats are taken to be from 0 to 1."""
    if not isinstance(pic, Tensor | np.ndarray):
        raise TypeError(f"to_pil_image: got {type(pic).__name__}, expected a tensor or an array")
    array = pic.detach().cpu().numpy() if isinstance(pic, Tensor) else pic
    if isinstance(pic, Tensor) and array.ndim == 3:
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or array.shape[2:] > (4,):
        raise ValueError(
            f"to_pil_image: got shape {pic.shape}, expected one image of 1 to 4 channels"
        )
    if array.dtype.kind in "fV" and mode != "F":
        array = (array * 255).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    if mode in (None, image.mode):
        return image
    other = ImageMode.getmode(mode)
    if len(other.bands) != len(image.getbands()) or np.dtype(other.typestr) != array.dtype:
        raise ValueError(f"to_pil_image: got mode={mode!r} for values of mode {image.mode!r}")
    return Image.frombytes(other.mode, image.size, image.tobytes())


def brightest(dtype: DType) -> int:
    """The value that stands for white."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def convert_image_dtype(image: Tensor, dtype: DType = nnlite.float32) -> Tensor:
    """The image in another dtype, scaled so that white stays white."""
    if not isinstance(image, Tensor):
        raise TypeError(f"convert_image_dtype: got {type(image).__name__}, expected a tensor")
    old, new = brightest(image.dtype), brightest(dtype := np.dtype(dtype))
    if dtype.kind in "fV":
        wide = nnlite.float32 if dtype.itemsize < 4 else dtype
        return (image if old == 1 else image.to(wide) / old).to(dtype)
    if image.is_floating_point():  # Each integer gets an equal share of 0 to 1.
        if dtype.itemsize == 8:
            raise RuntimeError("convert_image_dtype: no float can reach every int64 exactly")
        return ((image.double() if new > 255 else image.float()) * (new + 0.999)).to(dtype)
    if old > new:
        return (image // ((old + 1) // (new + 1))).to(dtype)
    return image.to(dtype) * ((new + 1) // (old + 1))


def to_dtype(inpt: Tensor, dtype: DType = nnlite.float32, scale: bool = False) -> Tensor:
    """`convert_image_dtype` with `scale`, and otherwise a plain cast."""
    return convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)


def normalize(
    tensor: Tensor,
    mean: Sequence[float] | Any,
    std: Sequence[float] | Any,
    inplace: bool = False,
) -> Tensor:
    """(x − mean) / std, with one of each for every channel or for all."""
    if is_pil("normalize", tensor) or not tensor.is_floating_point() or tensor.ndim < 3:
        raise TypeError("normalize: expected a (..., C, H, W) tensor of floats. Use ToTensor first")
    centre, spread = (
        np.asarray(x.cpu() if isinstance(x, Tensor) else x, tensor.dtype) for x in (mean, std)
    )
    centre, spread = (x[:, None, None] if x.ndim == 1 else x for x in (centre, spread))
    if not spread.all():
        raise ValueError(f"normalize: got std={std}, expected no zero")
    if any(x.ndim == 3 and len(x) not in (1, tensor.shape[-3]) for x in (centre, spread)):
        raise ValueError(f"normalize: got mean={mean} and std={std} for shape {tensor.shape}")
    if tensor.requires_grad or tensor.is_cuda:
        result = (tensor - centre) / spread
    else:  # This runs for every sample, where an op's own cost would be most of the time.
        result = nnlite.from_numpy((tensor.numpy() - centre) / spread)
    return tensor.copy_(result) if inplace else result

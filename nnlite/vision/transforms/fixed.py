"""Transforms that call one function, with the arguments that they were made with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import nnlite
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.vision.transforms import color, conversion, geometry
from nnlite.vision.transforms.base import Params, Transform, chance, uniform
from nnlite.vision.transforms.conversion import Picture
from nnlite.vision.transforms.geometry import BILINEAR, Fill, Interpolation, Ints, pair
from nnlite.vision.transforms.resampling import InterpolationMode


class ToTensor(Transform):
    """A PIL image or an (H, W, C) array as a (C, H, W) tensor. Bytes become floats from 0 to 1."""

    def transform(self, inpt: Any, params: Params) -> Tensor:
        return conversion.to_tensor(inpt)


class ToImage(Transform):
    """A PIL image or an (H, W, C) array as a (C, H, W) tensor, unscaled."""

    def transform(self, inpt: Any, params: Params) -> Tensor:
        return conversion.to_image(inpt)


class PILToTensor(ToImage):
    """A PIL image as a (C, H, W) tensor, unscaled."""


class ToPILImage(Transform):
    """A (C, H, W) tensor or an (H, W, C) array as a PIL image."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def transform(self, inpt: Any, params: Params) -> Picture:
        return conversion.to_pil_image(inpt, self.mode)


class ToDtype(Transform):
    """A tensor in another dtype. With `scale`, white stays white."""

    def __init__(self, dtype: DType, scale: bool = False) -> None:
        super().__init__()
        self.dtype, self.scale = dtype, scale

    def transform(self, inpt: Any, params: Params) -> Any:
        if conversion.is_pil("ToDtype", inpt):
            return inpt
        return conversion.to_dtype(inpt, self.dtype, self.scale)


class ConvertImageDtype(ToDtype):
    """`ToDtype` with `scale`."""

    def __init__(self, dtype: DType = nnlite.float32) -> None:
        super().__init__(dtype, scale=True)


class Normalize(Transform):
    """(x − mean) / std, for each channel of a float tensor."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def transform(self, inpt: Tensor, params: Params) -> Tensor:
        return conversion.normalize(inpt, self.mean, self.std, self.inplace)


class LinearTransformation(Transform):
    """(x − mean_vector) @ transformation_matrix on each flattened image, as for whitening."""

    def __init__(self, transformation_matrix: Tensor, mean_vector: Tensor) -> None:
        super().__init__()
        self.transformation_matrix, self.mean_vector = transformation_matrix, mean_vector

    def transform(self, inpt: Tensor, params: Params) -> Tensor:
        centred = inpt.flatten(-3) - self.mean_vector
        return (centred @ self.transformation_matrix.to(centred.dtype)).reshape(inpt.shape)


class Resize(Transform):
    """To (height, width). One number sets the shorter side, with the longer at most `max_size`."""

    def __init__(
        self,
        size: Ints | None,
        interpolation: Interpolation = BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.interpolation = size, InterpolationMode(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return geometry.resize(inpt, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle, of that size."""

    def __init__(self, size: Ints) -> None:
        super().__init__()
        self.size = pair(type(self).__name__, size)

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return geometry.center_crop(inpt, self.size)


class FiveCrop(CenterCrop):
    """A tuple of the four corners and the middle."""

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return geometry.five_crop(inpt, self.size)


class TenCrop(CenterCrop):
    """`FiveCrop` of the image and of its mirror image."""

    def __init__(self, size: Ints, vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.vertical_flip = vertical_flip

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return geometry.ten_crop(inpt, self.size, self.vertical_flip)


class Pad(Transform):
    """A border of one width, of (sides, ends), or of (left, top, right, bottom)."""

    def __init__(self, padding: Ints, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return geometry.pad(inpt, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """The brightness, in one channel or three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return color.rgb_to_grayscale(inpt, self.num_output_channels)


class RGB(Transform):
    """A grey image with three channels."""

    def transform(self, inpt: Picture, params: Params) -> Picture:
        if conversion.is_pil("RGB", inpt):
            return inpt.convert("RGB")
        return color.rgb_to_grayscale(inpt, 3) if inpt.shape[-3] == 1 else inpt


class Sometimes(Transform):
    """Makes its change with chance `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = chance(type(self).__name__, p)

    def forward(self, *inputs: Any) -> Any:
        if uniform() < self.p:
            return super().forward(*inputs)
        return inputs[0] if len(inputs) == 1 else inputs


class RandomHorizontalFlip(Sometimes):
    """Left for right, with chance `p`."""

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return geometry.hflip(inpt)


class RandomVerticalFlip(Sometimes):
    """Upside down, with chance `p`."""

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return geometry.vflip(inpt)


class RandomGrayscale(Sometimes):
    """Greys in as many channels, with chance `p`."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return color.rgb_to_grayscale(inpt, conversion.get_image_num_channels(inpt))


class RandomInvert(Sometimes):
    """The negative, with chance `p`."""

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return color.invert(inpt)


class RandomAutocontrast(Sometimes):
    """`autocontrast`, with chance `p`."""

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return color.autocontrast(inpt)


class RandomEqualize(Sometimes):
    """`equalize`, with chance `p`."""

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return color.equalize(inpt)


class RandomPosterize(Sometimes):
    """`posterize`, with chance `p`."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return color.posterize(inpt, self.bits)


class RandomSolarize(Sometimes):
    """`solarize`, with chance `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return color.solarize(inpt, self.threshold)


class RandomAdjustSharpness(Sometimes):
    """`adjust_sharpness`, with chance `p`."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return color.adjust_sharpness(inpt, self.sharpness_factor)

"""Functions that change pixels' values. A float tensor's are from 0 to 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import nnlite
from nnlite.core.device import Array
from nnlite.core.tensor import Tensor
from nnlite.vision.transforms.conversion import (
    Picture,
    brightest,
    convert_image_dtype,
    get_image_num_channels,
    is_pil,
    pil_to_tensor,
    to_pil_image,
)
from nnlite.vision.transforms.geometry import Ints, pad, pair
from nnlite.vision.transforms.resampling import as_floats, rounded_like


def _is_grey(op: str, img: Tensor) -> bool:
    if (channels := get_image_num_channels(img)) not in (1, 3):
        raise TypeError(f"{op}: got {channels} channels, expected 1 or 3")
    return channels == 1


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The brightness as the eye weighs it (ITU-R 601), in one channel or three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: got {num_output_channels} channels, expected 1 or 3")
    if is_pil("rgb_to_grayscale", img):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if not _is_grey("rgb_to_grayscale", img):
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return nnlite.cat([img] * num_output_channels, -3)


to_grayscale = rgb_to_grayscale


def _blend(img: Tensor, dull: Tensor | float, factor: float) -> Tensor:
    """`dull` at a factor of 0, `img` at 1, and beyond it above that."""
    return (factor * img + (1 - factor) * dull).clamp(0, brightest(img.dtype)).to(img.dtype)


def _enhances_pil(op: str, img: Picture, factor: float) -> bool:
    if factor < 0:
        raise ValueError(f"{op}: got the factor {factor}, expected at least 0")
    return is_pil(op, img)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """0 gives black, and 1 the image."""
    if _enhances_pil("adjust_brightness", img, brightness_factor):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return _blend(img, 0, float(brightness_factor))


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """0 gives one grey, and 1 the image."""
    if _enhances_pil("adjust_contrast", img, contrast_factor):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    mean = as_floats(rgb_to_grayscale(img)).mean((-3, -2, -1), keepdim=True)
    return _blend(img, mean, float(contrast_factor))


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """0 gives greys, and 1 the image."""
    if _enhances_pil("adjust_saturation", img, saturation_factor):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    if _is_grey("adjust_saturation", img):
        return img
    return _blend(img, rgb_to_grayscale(img), float(saturation_factor))


def adjust_sharpness(img: Picture, sharpness_factor: float) -> Picture:
    """0 gives a blur, and 1 the image."""
    if _enhances_pil("adjust_sharpness", img, sharpness_factor):
        return ImageEnhance.Sharpness(img).enhance(sharpness_factor)
    if min(img.shape[-2:]) < 3:
        return img
    x, ones = as_floats(img), np.ones(3)
    smooth = (_filtered(x, ones, ones) + 4 * x[..., 1:-1, 1:-1]) / 13
    is_border = np.pad(np.zeros(smooth.shape[-2:], bool), 1, constant_values=True)
    dull = nnlite.where(is_border, img, pad(rounded_like(smooth, img), 1))
    return _blend(img, dull, float(sharpness_factor))


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Turn the colour wheel by that fraction, from −0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: got the factor {hue_factor}, expected -0.5 to 0.5")
    if is_pil("adjust_hue", img):
        if len(img.getbands()) == 1 and img.mode != "P":
            return img
        hues, *rest = img.convert("HSV").split()
        turned = hues.point([(i + int(hue_factor * 255)) % 256 for i in range(256)])
        return Image.merge("HSV", (turned, *rest)).convert(img.mode)
    if _is_grey("adjust_hue", img):
        return img
    x = img if img.is_floating_point() else convert_image_dtype(img)
    (red, green, blue), value = x.split(1, -3), x.amax(-3, keepdim=True)
    chroma = value - x.amin(-3, keepdim=True)
    unit = chroma.masked_fill(chroma == 0, 1)
    hue = nnlite.where(value == green, 2 + (blue - red) / unit, 4 + (red - green) / unit)
    hue = nnlite.where(value == red, (green - blue) / unit, hue) + 6 * float(hue_factor)
    sextant = (hue + np.array([5.0, 3, 1])[:, None, None]) % 6
    fade = nnlite.minimum(sextant, 4 - sextant).clamp(0, 1)
    return convert_image_dtype(value - chroma * fade, img.dtype)


def adjust_gamma(img: Picture, gamma: float, gain: float = 1) -> Picture:
    """gain · x^gamma."""
    if _enhances_pil("adjust_gamma", img, gamma):
        table = [int(255.999 * gain * (i / 255) ** gamma) for i in range(256)]
        return img.convert("RGB").point(table * 3).convert(img.mode)
    x = img if img.is_floating_point() else convert_image_dtype(img)
    return convert_image_dtype((gain * x**gamma).clamp(0, 1), img.dtype)


def invert(img: Picture) -> Picture:
    """The negative."""
    return ImageOps.invert(img) if is_pil("invert", img) else brightest(img.dtype) - img


def solarize(img: Picture, threshold: float) -> Picture:
    """The negative of the values from `threshold` up."""
    if is_pil("solarize", img):
        return ImageOps.solarize(img, math.ceil(threshold))
    return nnlite.where(img >= threshold, invert(img), img)


def posterize(img: Picture, bits: int) -> Picture:
    """Only the highest `bits` of each value."""
    if is_pil("posterize", img):
        return ImageOps.posterize(img, bits)
    if img.is_floating_point():
        return (img * 2**bits).floor().clamp(0, 2**bits - 1) / 2**bits
    step = (brightest(img.dtype) + 1) >> bits
    return (img.long() // step * step).to(img.dtype) if step else img


def autocontrast(img: Picture) -> Picture:
    """Each channel stretched to go from black to white."""
    if is_pil("autocontrast", img):
        return ImageOps.autocontrast(img)
    x, white = as_floats(img), brightest(img.dtype)
    low, high = x.amin((-2, -1), keepdim=True), x.amax((-2, -1), keepdim=True)
    flat = low == high
    stretched = (x - low.masked_fill(flat, 0)) * (white / (high - low).masked_fill(flat, white))
    return stretched.clamp(0, white).to(img.dtype)


def equalize(img: Picture) -> Picture:
    """Each channel with a flat histogram, in 256 levels."""
    if is_pil("equalize", img):
        return ImageOps.equalize(img)
    planes = convert_image_dtype(img, nnlite.uint8).reshape(-1, *img.shape[-2:])
    result = nnlite.cat([pil_to_tensor(ImageOps.equalize(to_pil_image(x))) for x in planes])
    return convert_image_dtype(result.reshape(img.shape), img.dtype).to(img.device)


def gaussian_blur(
    img: Picture, kernel_size: Ints, sigma: float | Sequence[float] | None = None
) -> Picture:
    """`kernel_size` and `sigma` are one number or (x, y). The edges are mirrored."""
    sizes = pair("gaussian_blur", kernel_size)
    sigmas = np.resize([0.15 * size + 0.35 for size in sizes] if sigma is None else sigma, 2)
    if any(size < 1 or size % 2 == 0 for size in sizes) or sigmas.min() <= 0:
        raise ValueError(
            f"gaussian_blur: got kernel_size={kernel_size} and sigma={sigma}, "
            "expected odd sizes, and all above 0"
        )
    if is_pil("gaussian_blur", img):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    across, down = (
        np.exp(-0.5 * ((np.arange(size) - size // 2) / width) ** 2)
        for size, width in zip(sizes, sigmas, strict=True)
    )
    padded = pad(as_floats(img), [size // 2 for size in sizes], padding_mode="reflect")
    return rounded_like(_filtered(padded, down / down.sum(), across / across.sum()), img)


def _filtered(x: Any, down: Array, across: Array) -> Any:
    """The weighted sum of each window, for weights that are a column times a row."""
    height, width = x.shape[-2] - len(down) + 1, x.shape[-1] - len(across) + 1
    x = sum(x[..., i : i + height, :] * weight for i, weight in enumerate(down.tolist()))
    return sum(x[..., i : i + width] * weight for i, weight in enumerate(across.tolist()))

"""Transforms that draw their arguments. `get_params` draws them alone, as for a pair of images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import nnlite
from nnlite.core.tensor import Tensor
from nnlite.vision.transforms import color, geometry
from nnlite.vision.transforms.base import Params, Transform, below, uniform
from nnlite.vision.transforms.conversion import Picture, get_dimensions, get_image_size, get_size
from nnlite.vision.transforms.fixed import Sometimes
from nnlite.vision.transforms.geometry import BILINEAR, NEAREST, Fill, Interpolation, Ints, pair

Range: TypeAlias = Sequence[float]
Box: TypeAlias = tuple[int, int, int, int]

_ATTEMPTS = 10


def _range(op: str, value: float | Range, centre: float = 0) -> tuple[float, float]:
    """(low, high), from those two or from a distance either side of `centre`."""
    ends = list(value) if isinstance(value, Sequence) else [centre - value, centre + value]
    if len(ends) != 2 or (ends[0] > ends[1] and not isinstance(value, Sequence)):
        raise ValueError(f"{op}: got {value}, expected a number from 0, or (low, high)")
    return float(ends[0]), float(ends[1])


def _sides(area: float, scale: Range, ratio: Range) -> tuple[int, int]:
    """Two sides that span a share of `area`. The first over the second is within `ratio`."""
    share, aspect = area * uniform(*scale), math.exp(uniform(*map(math.log, ratio)))
    return round(math.sqrt(share * aspect)), round(math.sqrt(share / aspect))


class RandomCrop(Transform):
    """A rectangle of `size` from anywhere in the image, once that has its `padding`."""

    def __init__(
        self,
        size: Ints,
        padding: Ints | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size, self.padding, self.pad_if_needed = (
            pair("RandomCrop", size),
            padding,
            pad_if_needed,
        )
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Picture, output_size: Sequence[int]) -> Box:
        """(top, left, height, width)."""
        return _box_within(get_size(img), output_size)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        left, top, right, bottom = geometry.margins(self.padding or 0)
        rows, columns = get_size(flat_inputs[0])
        rows, columns = top + rows + bottom, left + columns + right
        down = max(self.size[0] - rows, 0) * self.pad_if_needed
        across = max(self.size[1] - columns, 0) * self.pad_if_needed
        return {
            "padding": (left + across, top + down, right + across, bottom + down),
            "box": _box_within((rows + 2 * down, columns + 2 * across), self.size),
        }

    def transform(self, inpt: Picture, params: Params) -> Picture:
        if any(params["padding"]):
            inpt = geometry.pad(inpt, params["padding"], self.fill, self.padding_mode)
        return geometry.crop(inpt, *params["box"])


def _box_within(whole: Sequence[int], part: Sequence[int]) -> Box:
    (rows, columns), (height, width) = whole, part
    if height > rows or width > columns:
        raise ValueError(f"RandomCrop: got size {tuple(part)} for an image of {tuple(whole)}")
    return below(rows - height + 1), below(columns - width + 1), height, width


class RandomResizedCrop(Transform):
    """A rectangle with a share `scale` of the area, and width / height in `ratio`, at `size`."""

    def __init__(
        self,
        size: Ints,
        scale: Range = (0.08, 1.0),
        ratio: Range = (3 / 4, 4 / 3),
        interpolation: Interpolation = BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.scale, self.ratio = pair("RandomResizedCrop", size), scale, ratio
        self.interpolation, self.antialias = interpolation, antialias

    @staticmethod
    def get_params(img: Picture, scale: Range, ratio: Range) -> Box:
        """(top, left, height, width). If no draw fits, the largest rectangle in the middle."""
        rows, columns = get_size(img)
        for _ in range(_ATTEMPTS):
            width, height = _sides(rows * columns, scale, ratio)
            if 0 < height <= rows and 0 < width <= columns:
                return _box_within((rows, columns), (height, width))
        height, width = (
            min(rows, round(columns / min(ratio))),
            min(columns, round(rows * max(ratio))),
        )
        return (rows - height) // 2, (columns - width) // 2, height, width

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"box": self.get_params(flat_inputs[0], self.scale, self.ratio)}

    def transform(self, inpt: Picture, params: Params) -> Picture:
        part = geometry.crop(inpt, *params["box"])
        return geometry.resize(part, self.size, self.interpolation, None, self.antialias)


class RandomRotation(Transform):
    """A turn by an angle within ±`degrees`, or within (low, high)."""

    def __init__(
        self,
        degrees: float | Range,
        interpolation: Interpolation = NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = _range("RandomRotation", degrees), interpolation
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Range) -> float:
        """An angle."""
        return uniform(*degrees)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"angle": self.get_params(self.degrees)}

    def transform(self, inpt: Picture, params: Params) -> Picture:
        options = self.interpolation, self.expand, self.center, self.fill
        return geometry.rotate(inpt, params["angle"], *options)


class RandomAffine(Transform):
    """A turn, a move by up to the shares `translate` of (width, height), a scale and a shear."""

    def __init__(
        self,
        degrees: float | Range,
        translate: Range | None = None,
        scale: Range | None = None,
        shear: float | Range | None = None,
        interpolation: Interpolation = NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if translate is not None and not all(0 <= share <= 1 for share in translate):
            raise ValueError(f"RandomAffine: got translate={translate}, expected shares of 0 to 1")
        self.degrees, self.translate, self.scale = _range("RandomAffine", degrees), translate, scale
        self.shear = shear if isinstance(shear, Sequence | None) else _range("RandomAffine", shear)
        self.interpolation, self.fill, self.center = interpolation, fill, center

    @staticmethod
    def get_params(
        degrees: Range,
        translate: Range | None,
        scale_ranges: Range | None,
        shears: Range | None,
        img_size: Sequence[int],
    ) -> tuple[Any, ...]:
        """`affine`'s (angle, translate, scale, shear), for an image of (width, height)."""
        reach = (share * side for share, side in zip(translate or (0, 0), img_size, strict=True))
        slants = [*(shears or ()), 0, 0, 0, 0]
        return (
            uniform(*degrees),
            tuple(round(uniform(-most, most)) for most in reach),
            uniform(*(scale_ranges or (1, 1))),
            (uniform(*slants[:2]), uniform(*slants[2:4])),
        )

    def make_params(self, flat_inputs: list[Any]) -> Params:
        ranges = self.degrees, self.translate, self.scale, self.shear
        drawn = self.get_params(*ranges, get_image_size(flat_inputs[0]))
        return dict(zip(("angle", "translate", "scale", "shear"), drawn, strict=True))

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return geometry.affine(
            inpt, **params, interpolation=self.interpolation, fill=self.fill, center=self.center
        )


class RandomPerspective(Sometimes):
    """With chance `p`, each corner moves inwards by up to `distortion_scale` of the way."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Interpolation = BILINEAR,
        fill: Fill = 0,
    ) -> None:
        super().__init__(p)
        self.distortion_scale, self.interpolation, self.fill = distortion_scale, interpolation, fill

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """The corners, clockwise from the top left, and where they go."""
        start = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]

        def inwards(at: int, side: int) -> int:
            return abs(at - below(int(distortion_scale * (side // 2)) + 1))

        return start, [[inwards(x, width), inwards(y, height)] for x, y in start]

    def make_params(self, flat_inputs: list[Any]) -> Params:
        width, height = get_image_size(flat_inputs[0])
        return {"points": self.get_params(width, height, self.distortion_scale)}

    def transform(self, inpt: Picture, params: Params) -> Picture:
        start, end = params["points"]
        return geometry.perspective(inpt, start, end, self.interpolation, self.fill)


class RandomErasing(Sometimes):
    """With chance `p`, a rectangle of a tensor becomes `value`: a colour, or "random" noise."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Range = (0.02, 0.33),
        ratio: Range = (0.3, 3.3),
        value: float | Range | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing: got value={value!r}, expected numbers or 'random'")
        self.scale, self.ratio, self.value, self.inplace = scale, ratio, value, inplace

    @staticmethod
    def get_params(img: Tensor, scale: Range, ratio: Range, value: Any = None) -> tuple[Any, ...]:
        """`erase`'s (i, j, h, w, v). If no draw fits, a rectangle of nothing."""
        channels, rows, columns = get_dimensions(img)
        for _ in range(_ATTEMPTS):
            height, width = _sides(rows * columns, scale, ratio)
            if height < rows and width < columns:
                box = _box_within((rows, columns), (height, width))
                if value is None:
                    return *box, nnlite.randn(channels, height, width)
                return *box, nnlite.tensor(value).reshape(-1, 1, 1)
        return 0, 0, 0, 0, 0

    def make_params(self, flat_inputs: list[Any]) -> Params:
        value = None if isinstance(self.value, str) else self.value
        drawn = self.get_params(flat_inputs[0], self.scale, self.ratio, value)
        return dict(zip("ijhwv", drawn, strict=True))

    def transform(self, inpt: Tensor, params: Params) -> Tensor:
        return geometry.erase(inpt, **params, inplace=self.inplace)


class ColorJitter(Transform):
    """Four adjustments in any order. Each factor is within that much of no change, or a range."""

    def __init__(
        self,
        brightness: float | Range | None = 0,
        contrast: float | Range | None = 0,
        saturation: float | Range | None = 0,
        hue: float | Range | None = 0,
    ) -> None:
        super().__init__()
        self.brightness, self.contrast, self.saturation = (
            tuple(max(end, 0) for end in _range("ColorJitter", x, 1)) if x else None
            for x in (brightness, contrast, saturation)
        )
        self.hue = _range("ColorJitter", hue) if hue else None
        if self.hue and max(map(abs, self.hue)) > 0.5:
            raise ValueError(f"ColorJitter: got hue={hue}, expected it within -0.5 to 0.5")

    @staticmethod
    def get_params(
        brightness: Range | None,
        contrast: Range | None,
        saturation: Range | None,
        hue: Range | None,
    ) -> tuple[Any, ...]:
        """The order of the four, and each one's factor or None."""
        ranges = brightness, contrast, saturation, hue
        return sorted(range(4), key=lambda _: uniform()), *(x and uniform(*x) for x in ranges)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        return {"steps": [(_JITTERS[i], factors[i]) for i in order if factors[i] is not None]}

    def transform(self, inpt: Picture, params: Params) -> Picture:
        for adjust, factor in params["steps"]:
            inpt = adjust(inpt, factor)
        return inpt


_JITTERS = color.adjust_brightness, color.adjust_contrast, color.adjust_saturation, color.adjust_hue


class GaussianBlur(Transform):
    """A blur whose `sigma` is one number, or drawn from (low, high)."""

    def __init__(self, kernel_size: Ints, sigma: float | Range = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = pair("GaussianBlur", kernel_size)
        self.sigma = sigma if isinstance(sigma, Sequence) else (sigma, sigma)

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """A sigma."""
        return uniform(sigma_min, sigma_max)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"sigma": self.get_params(*self.sigma)}

    def transform(self, inpt: Picture, params: Params) -> Picture:
        return color.gaussian_blur(inpt, self.kernel_size, params["sigma"])


class GaussianNoise(Transform):
    """Normal noise added to a float tensor. `clip` keeps the result within 0 to 1."""

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean, self.sigma, self.clip = mean, sigma, clip

    def transform(self, inpt: Tensor, params: Params) -> Tensor:
        noisy = inpt + self.mean + self.sigma * nnlite.randn_like(inpt)
        return noisy.clamp(0, 1) if self.clip else noisy

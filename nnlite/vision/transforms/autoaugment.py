"""Augmentation by ops drawn from a list: RandAugment (Cubuk et al., 2020), and TrivialAugment
(Müller and Hutter, 2021).
"""

from __future__ import annotations

import math
from typing import Any

from nnlite.vision.transforms import color, geometry
from nnlite.vision.transforms.base import Params, Transform, below
from nnlite.vision.transforms.conversion import Picture, brightest, get_image_size, is_pil
from nnlite.vision.transforms.geometry import NEAREST, Fill, Interpolation

_ENHANCERS = {
    "brightness": color.adjust_brightness,
    "saturation": color.adjust_saturation,
    "contrast": color.adjust_contrast,
    "sharpness": color.adjust_sharpness,
}
_OPS = (
    *("identity", "shear x", "shear y", "move x", "move y", "rotate", *_ENHANCERS),
    *("posterize", "solarize", "autocontrast", "equalize"),
)


class _FromList(Transform):
    # What each op does at full strength.
    _shear: float
    _degrees: float
    _factor: float
    _lost_bits: int

    def __init__(self, num_magnitude_bins: int, interpolation: Interpolation, fill: Fill) -> None:
        super().__init__()
        self.num_magnitude_bins = num_magnitude_bins
        self.interpolation, self.fill = interpolation, fill

    def _pixels(self, side: int) -> float:
        raise NotImplementedError

    def _step(self, magnitude: int) -> tuple[str, float]:
        """An op, and its strength from −1 to 1."""
        return _OPS[below(len(_OPS))], (-1) ** below(2) * magnitude / (self.num_magnitude_bins - 1)

    def transform(self, inpt: Picture, params: Params) -> Picture:
        for op, strength in params["steps"]:
            inpt = self._apply_op(inpt, op, strength)
        return inpt

    def _apply_op(self, img: Picture, op: str, strength: float) -> Picture:
        edges: dict[str, Any] = {"interpolation": self.interpolation, "fill": self.fill}
        along = [op.endswith(" x"), op.endswith(" y")]
        match op.split()[0]:
            case "shear":
                slant = math.degrees(math.atan(strength * self._shear))
                shear = [slant * axis for axis in along]
                return geometry.affine(img, 0, (0, 0), 1, shear, center=(0, 0), **edges)
            case "move":
                step = int(strength * self._pixels(get_image_size(img)[along[1]]))
                return geometry.affine(img, 0, [step * axis for axis in along], 1, 0, **edges)
            case "rotate":
                return geometry.rotate(img, strength * self._degrees, **edges)
            case "posterize":
                return color.posterize(img, 8 - round(abs(strength) * self._lost_bits))
            case "solarize":
                white = 255 if is_pil("solarize", img) else brightest(img.dtype)
                return color.solarize(img, white * (1 - abs(strength)))
            case "autocontrast":
                return color.autocontrast(img)
            case "equalize":
                return color.equalize(img)
            case "identity":
                return img
        return _ENHANCERS[op](img, 1 + strength * self._factor)


class RandAugment(_FromList):
    """`num_ops` of fourteen ops, each at the strength `magnitude` of `num_magnitude_bins`."""

    _shear, _degrees, _factor, _lost_bits = 0.3, 30, 0.9, 4

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)
        if not 0 <= magnitude < num_magnitude_bins:
            raise ValueError(
                f"RandAugment: got magnitude={magnitude}, expected 0 to {num_magnitude_bins - 1}"
            )
        self.num_ops, self.magnitude = num_ops, magnitude

    def _pixels(self, side: int) -> float:
        return side * 150 / 331

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"steps": [self._step(self.magnitude) for _ in range(self.num_ops)]}


class TrivialAugmentWide(_FromList):
    """One of fourteen ops, at any strength."""

    _shear, _degrees, _factor, _lost_bits = 0.99, 135, 0.99, 6

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def _pixels(self, side: int) -> float:
        return 32

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"steps": [self._step(below(self.num_magnitude_bins))]}

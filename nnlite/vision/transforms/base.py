"""What a transform is, how it draws, and the transforms that are made of others."""

from __future__ import annotations

import bisect
import itertools
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from nnlite import nn
from nnlite.core.random import next_key, next_stream
from nnlite.core.tensor import Tensor

Params: TypeAlias = dict[str, Any]
Steps: TypeAlias = Sequence[Callable[..., Any]]


def uniform(low: float = 0, high: float = 1) -> float:
    """One draw from nnlite's generator, at a fraction of the cost of a tensor."""
    first, second = next_key()
    return low + (high - low) * ((first << 21 | second >> 11) / 2**53)


def below(count: int) -> int:
    """A whole number from 0 to `count` − 1."""
    return int(uniform(0, count))


def chance(op: str, p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: got p={p}, expected 0 to 1")
    return p


class Transform(nn.Module):
    """Draws with `make_params` once, and then calls `transform` on the image.

    It also takes several inputs, or a tuple or dict of them. Then all PIL images get the same
    draw, or else the one tensor of three or more axes does, and labels pass unchanged.
    """

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {}

    def transform(self, inpt: Any, params: Params) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no transform method")

    def forward(self, *inputs: Any) -> Any:
        sample = inputs[0] if len(inputs) == 1 else inputs
        if not isinstance(sample, tuple | list | dict):
            return self.transform(sample, self.make_params([sample]))
        leaves: list[Any] = []
        _each(leaves.append, sample)
        images = [x for x in leaves if isinstance(x, Image.Image)]
        arrays = [x for x in leaves if isinstance(x, Tensor | np.ndarray) and x.ndim > 2]
        # torchvision tells images from masks and other tensors by classes that are not built here.
        if not (images or arrays) or (arrays and len(images + arrays) > 1):
            raise TypeError(
                f"{type(self).__name__}: got {len(images)} PIL images and {len(arrays)} tensors, "
                "expected PIL images or one tensor. For more, use transforms.functional"
            )
        params, chosen = self.make_params(images or arrays), set(map(id, images or arrays))
        return _each(lambda x: self.transform(x, params) if id(x) in chosen else x, sample)

    def extra_repr(self) -> str:
        shown = {k: x for k, x in vars(self).items() if k[0] != "_" and k != "training"}
        return ", ".join(f"{k}={x!r}" for k, x in shown.items() if not isinstance(x, nn.Module))


def _each(change: Callable[[Any], Any], sample: Any) -> Any:
    if isinstance(sample, Mapping):
        return {key: _each(change, value) for key, value in sample.items()}
    if isinstance(sample, tuple | list):
        return getattr(sample, "_make", type(sample))(_each(change, x) for x in sample)
    return change(sample)


class Identity(Transform):
    """The image as it is."""

    def forward(self, *inputs: Any) -> Any:
        return inputs[0] if len(inputs) == 1 else inputs


class Lambda(Transform):
    """Calls a function on the input, or on those of its parts that have one of `types`."""

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        self.lambd, self.types = lambd, types

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) == 1 and not self.types:
            return self.lambd(inputs[0])
        sample, types = inputs[0] if len(inputs) == 1 else inputs, self.types or object
        return _each(lambda x: self.lambd(x) if isinstance(x, types) else x, sample)


class Compose(Transform):
    """Each of `transforms` in turn."""

    def __init__(self, transforms: Steps) -> None:
        super().__init__()
        self.transforms = transforms

    def _chosen(self) -> Steps:
        return self.transforms

    def forward(self, *inputs: Any) -> Any:
        sample = inputs[0] if len(inputs) == 1 else inputs
        for step in self._chosen():
            sample = step(sample) if len(inputs) == 1 else step(*sample)
        return sample

    def __repr__(self) -> str:
        steps = "".join(f"{step!r}\n" for step in self.transforms)
        return f"{type(self).__name__}(\n{textwrap.indent(steps, '    ')})"


class RandomApply(Compose):
    """All of `transforms` with chance `p`, and otherwise none."""

    def __init__(self, transforms: Steps, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = chance("RandomApply", p)

    def _chosen(self) -> Steps:
        return self.transforms if uniform() < self.p else ()


class RandomChoice(Compose):
    """One of `transforms`, in proportion to the weights `p`."""

    def __init__(self, transforms: Steps, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        self.p = [1] * len(transforms) if p is None else p
        if len(self.p) != len(transforms):
            raise ValueError(f"RandomChoice: got {len(self.p)} weights, expected {len(transforms)}")

    def _chosen(self) -> Steps:
        sums = list(itertools.accumulate(self.p))
        return [self.transforms[bisect.bisect(sums, uniform(0, sums[-1]))]]


class RandomOrder(Compose):
    """All of `transforms`, shuffled."""

    def _chosen(self) -> Steps:
        return [self.transforms[i] for i in next_stream().permutation(len(self.transforms))]

"""torchvision's published weights, and the functions that build a model with them."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

from nnlite import nn
from nnlite.vision import transforms
from nnlite.vision.downloads import load_url

_SITE = "https://download.pytorch.org/models/"

#: Each model's function, and its weights.
REGISTRY: dict[str, tuple[Callable[..., Any], Any]] = {}


@dataclasses.dataclass(frozen=True)
class Weights:
    url: str
    #: The shorter side of an image before its middle is taken.
    resize_size: int


class WeightsEnum(enum.Enum):
    """One model's sets of weights, all trained on ImageNet. `DEFAULT` is the best."""

    @property
    def url(self) -> str:
        return str(self.value.url)

    def transforms(self, antialias: bool = True) -> transforms.Compose:
        """How these weights expect an image to be prepared."""
        return transforms.Compose(
            [
                transforms.Resize(self.value.resize_size, antialias=antialias),
                transforms.CenterCrop(224),
                transforms.ToImage(),
                transforms.ConvertImageDtype(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def get_state_dict(self, progress: bool = True, check_hash: bool = True) -> Any:
        """The weights, from the folder where PyTorch keeps them. A missing file is downloaded."""
        return load_url(self.url, map_location="cpu", check_hash=True)


def published(
    title: str, build: Callable[..., nn.Module], *digests: str, stem: str = ""
) -> tuple[Callable[..., Any], Any]:
    """A model's function and its enum of weights, given how each version's SHA-256 starts."""
    name = title.lower()
    versions = {
        # The later recipe, which is the only one of the newest model, crops less.
        f"IMAGENET1K_V{i}": Weights(
            f"{_SITE}{stem or name}-{digest}.pth", 232 if i > 1 or "64x4d" in name else 256
        )
        for i, digest in enumerate(digests, 1)
    }
    members = versions | {"DEFAULT": list(versions.values())[-1]}
    kind: Any = WeightsEnum(f"{title}_Weights", members, module=__package__)  # type: ignore[call-arg]

    def model(
        pretrained: bool = False, progress: bool = True, *, weights: Any = None, **kwargs: Any
    ) -> Any:
        if weights is True or (pretrained and weights is None):
            weights = pretrained if isinstance(pretrained, kind | str) else "IMAGENET1K_V1"
        if not weights:
            return build(**kwargs)
        if isinstance(weights, str):
            weights = kind.__members__.get(weights.removeprefix(f"{kind.__name__}."), weights)
        if not isinstance(weights, kind):
            raise ValueError(f"{name}: got weights={weights!r}, expected one of {[*members]}")
        if (classes := kwargs.get("num_classes", 1000)) != 1000:
            raise ValueError(
                f"{name}: got num_classes={classes}, but the weights have 1000. "
                "Load them, and then replace the last layer"
            )
        state, result = weights.get_state_dict(), build(**kwargs)
        # The oldest files are from before batch norm counted its batches.
        counts = {k: x for k, x in result.state_dict().items() if k.endswith("num_batches_tracked")}
        result.load_state_dict(counts | state)
        return result

    model.__name__ = model.__qualname__ = name
    model.__doc__ = f"{title}: new, or with `weights` such as 'DEFAULT'. `kwargs` go to its class."
    REGISTRY[name] = model, kind
    return model, kind


def list_models() -> list[str]:
    """The names that `get_model` takes."""
    return sorted(REGISTRY)


def get_model(name: str, **config: Any) -> Any:
    """The model of that name, built with these arguments."""
    return _registered(name)[0](**config)


def get_model_weights(name: str) -> Any:
    """The enum of that model's weights."""
    return _registered(name)[1]


def _registered(name: str) -> tuple[Callable[..., Any], Any]:
    if name.lower() not in REGISTRY:
        raise ValueError(f"get_model: got {name!r}, expected one of {list_models()}")
    return REGISTRY[name.lower()]

"""torchvision's data sets, transforms, models and image files, on Pillow."""

from nnlite.vision import datasets, io, models, transforms, utils

__all__ = ["datasets", "io", "models", "transforms", "utils"]

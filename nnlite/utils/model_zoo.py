"""Weights by their URL, as copies of torchvision's older models fetch them."""

from nnlite.vision.downloads import load_url

__all__ = ["load_url"]

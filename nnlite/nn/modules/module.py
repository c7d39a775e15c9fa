"""PyTorch's path to `Module`."""

from nnlite.nn.module import Module

__all__ = ["Module"]

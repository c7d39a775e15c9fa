"""Kernels for images: convolution, pooling and normalisation."""

from nnlite_kernels import Op

OPS: dict[str, Op] = {}

"""Kernels for images: convolution, pooling and normalisation."""

from nnlite_kernels import Op
from nnlite_kernels.cpu.images import convolution, pooling

OPS: dict[str, Op] = {
    "conv2d": convolution.conv2d,
    "conv_transpose2d": convolution.conv_transpose2d,
    "max_pool2d": pooling.max_pool2d,
    "sum_pool2d": pooling.sum_pool2d,
}

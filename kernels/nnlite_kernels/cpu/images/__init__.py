"""Kernels for images: convolution, pooling and normalisation."""

from nnlite_kernels import Op
from nnlite_kernels.cpu.images import batch_norm, convolution, group_norm, layer_norm, pooling
from nnlite_kernels.cpu.images.bundles import bundled

OPS: dict[str, Op] = {
    "avg_pool2d": pooling.avg_pool2d,
    "batch_norm": batch_norm.batch_norm,
    "batch_norm_eval": batch_norm.batch_norm_eval,
    "conv2d": bundled(convolution.conv2d),
    "conv_transpose2d": bundled(convolution.conv_transpose2d),
    "group_norm": group_norm.group_norm,
    "layer_norm": layer_norm.layer_norm,
    "max_pool2d": pooling.max_pool2d,
    "rms_norm": layer_norm.rms_norm,
}

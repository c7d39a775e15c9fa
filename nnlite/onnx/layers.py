"""The rules for layers that ONNX has nodes of its own for, which runtimes make fast.

A fused op that has no rule, or whose rule raises `NoCounterpart`, is opened instead.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.primitives import Shape
from nnlite.onnx.graph import Graph, NoCounterpart, Value, constant
from nnlite.onnx.rules import reduce, rule, triangle, window_cells
from nnlite.ops.windows import Padding, Pair, span


@rule("linear")
def _linear(g: Graph, x: Value, weight: Value, bias: Value | None) -> Value:
    if x.ndim == 2:
        return g.add("Gemm", x, weight, bias, transB=1)
    y = g.add("MatMul", x, g.add("Transpose", weight, perm=[1, 0]))
    return g.add("Add", y, bias) if bias else y


# Sliding windows.


def _pads(padding: Padding) -> list[int]:
    (top, bottom), (left, right) = padding
    return [top, left, bottom, right]


def _padded(g: Graph, x: Value, padding: Padding, fill: float) -> Value:
    (top, bottom), (left, right) = padding
    return g.add("Pad", x, [0, 0, top, left, 0, 0, bottom, right], fill)


@rule("conv2d")
def _conv(
    g: Graph, *inputs: Any, stride: Pair, padding: Padding, dilation: Pair, groups: int
) -> Value:
    window = {"kernel_shape": inputs[1].shape[2:], "strides": stride, "dilations": dilation}
    return g.add("Conv", *inputs, pads=_pads(padding), group=groups, **window)


@rule("conv_transpose2d")
def _conv_transpose(
    g: Graph, *inputs: Any, stride: Pair, padding: Pair, dilation: Pair, groups: int, size: Pair
) -> Value:
    old, kernel = inputs[0].shape[2:], inputs[1].shape[2:]
    extra = [
        size[i] + 2 * padding[i] - (old[i] - 1) * stride[i] - span(kernel[i], dilation[i])
        for i in (0, 1)
    ]
    window = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
    return g.add(
        "ConvTranspose", *inputs, pads=padding * 2, output_padding=extra, group=groups, **window
    )


def _whole_axes(x: Value, kernel: Pair, padding: Padding) -> Shape:
    """The axes that a pool spans from end to end, if it leaves the other alone.

    Such a pool is a reduction, which holds at any size of the image, as an adaptive pool must.
    """
    dims = tuple(2 + i for i in (0, 1) if kernel[i] > 1)
    whole = all(x.shape[dim] == kernel[dim - 2] for dim in dims)
    return dims if whole and not any(_pads(padding)) else ()


@rule("max_pool2d")
def _max_pool(
    g: Graph, x: Value, *, kernel: Pair, stride: Pair, padding: Padding, dilation: Pair
) -> Value:
    if stride == kernel and (dims := _whole_axes(x, kernel, padding)):
        return reduce("ReduceMax", g, x, dims=dims, keepdim=True)
    if any(max(padding[i]) >= kernel[i] for i in (0, 1)):  # Runtimes refuse so wide a border.
        x, padding = _padded(g, x, padding, -math.inf), ((0, 0), (0, 0))
    window = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
    return g.add("MaxPool", x, pads=_pads(padding), **window)


@rule("avg_pool2d")
def _average_pool(
    g: Graph, x: Value, *, kernel: Pair, stride: Pair, padding: Padding, divisor: int
) -> Value:
    if stride == kernel and (dims := _whole_axes(x, kernel, padding)):
        y = g.add("GlobalAveragePool", x) if len(dims) == 2 else None
        y = y or reduce("ReduceMean", g, x, dims=dims, keepdim=True)
    else:
        window = {"kernel_shape": kernel, "strides": stride, "pads": _pads(padding)}
        y = g.add("AveragePool", x, count_include_pad=1, **window)
    return y if divisor == math.prod(kernel) else g.add("Mul", y, math.prod(kernel) / divisor)


@rule("windows")
def _windows(g: Graph, x: Value, *, kernel: Pair, stride: Pair, dilation: Pair) -> Value:
    y = x
    for i in (1, 0):
        cells = window_cells(g, x.shape[2 + i], kernel[i], stride[i], dilation[i])
        y = g.add("Gather", y, cells, axis=2 + i)
    return g.add("Transpose", y, perm=[0, 1, 3, 5, 2, 4])


@rule("overlap_add")
def _overlap_add(g: Graph, windows: Value, *, size: Shape, stride: Pair, dilation: Pair) -> Value:
    n, channels, height, width, rows, columns = windows.shape
    flat = g.reshape(windows, (n, channels * height * width, rows * columns))
    return g.add("Col2Im", flat, size, (height, width), strides=stride, dilations=dilation)


@rule("resample")
def _resample(g: Graph, x: Value, *, dim: int, cells: Array, weights: Array | None) -> Value:
    """The op has only tables of cells and weights. `Resize` serves where it has the same ones."""
    old, new = x.shape[dim], len(cells)
    steps, modes = np.arange(new), {}
    if weights is None and new % old == 0:
        places, modes = cells[:, 0], {"asymmetric": steps // (new // old)}
        options = {"mode": "nearest", "nearest_mode": "floor"}
    elif weights is not None and cells.shape[1] == 2 and x.dtype == np.float32:
        places, options = (cells * weights).sum(1), {"mode": "linear"}
        modes["half_pixel"] = ((steps + 0.5) * old / new - 0.5).clip(0, old - 1)
        modes["align_corners"] = steps * (old - 1) / max(new - 1, 1)
    for mode, expected in modes.items():
        if new > 1 and np.allclose(places, expected, 0, 1e-7):
            unused = constant([], np.float32) if g.opset < 13 else None
            sizes = (*x.shape[:dim], new, *x.shape[dim + 1 :])
            options["coordinate_transformation_mode"] = mode
            return g.add("Resize", x, unused, unused, sizes, **options)
    raise NoCounterpart


# Norms and attention.


def _or_all(g: Graph, given: Value | None, fill: float, x: Value, dim: int) -> Value:
    return given or g.add("Expand", g.cast(fill, x.dtype), [x.shape[dim]])


@rule("batch_norm_eval")
def _batch_norm(
    g: Graph, x: Value, mean: Value, var: Value, weight: Any, bias: Any, *, eps: float
) -> Value:
    weight, bias = _or_all(g, weight, 1, x, 1), _or_all(g, bias, 0, x, 1)
    return g.add("BatchNormalization", x, weight, bias, mean, var, epsilon=eps)


@rule("layer_norm")
def _layer_norm(g: Graph, x: Value, weight: Any, bias: Any, *, eps: float) -> Value:
    if x.dtype == np.float64:  # The node may find its statistics in float32.
        raise NoCounterpart
    return g.add("LayerNormalization", x, _or_all(g, weight, 1, x, -1), bias, epsilon=eps)


@rule("attention")
def _attention(
    g: Graph,
    q: Value,
    k: Value,
    v: Value,
    mask: Any,
    *,
    causal: bool,
    scale: float,
    p: float,
    key: Any,
) -> Value:
    """As its definition, but with a causal mask that follows the lengths."""
    if p or key:
        raise NoCounterpart
    never, zero = g.cast(-math.inf, q.dtype), g.cast(0, q.dtype)
    scores = g.add("Mul", g.add("MatMul", q, g.add("Transpose", k, perm=[0, 1, 3, 2])), scale)
    if mask:
        scores = g.where(mask, scores, never) if mask.dtype == bool else g.add("Add", scores, mask)
    if causal:
        scores = g.where(triangle(g, (q.shape[2], k.shape[2]), 0, upper=False), scores, never)
    weights = g.add("Softmax", scores, axis=3)
    if mask:
        best = reduce("ReduceMax", g, scores, dims=(3,), keepdim=True)
        weights = g.where(g.add("Equal", best, never, dtype=bool), zero, weights)
    return g.add("MatMul", weights, v)


# Recurrent layers.


def _recurrent(
    g: Graph, type: str, gates: list[int], x: Value, *inputs: Any, reverse: bool, **options: Any
) -> list[Value]:
    """`gates` lists ours in ONNX's order. Its tensors have one more axis, for the direction."""
    *state, w_ih, w_hh, b_ih, b_hh, lengths = inputs
    hidden = state[0].shape[1]
    rows = np.arange(len(gates) * hidden).reshape(-1, hidden)[gates].ravel().tolist()

    def arranged(weight: Value | None) -> Value:
        weight = _or_all(g, weight, 0, w_ih, 0)
        return g.add("Unsqueeze", g.add("Gather", weight, rows), axes=[0])

    y, *last = g.add_several(
        type,
        1 + len(state),
        x,
        arranged(w_ih),
        arranged(w_hh),
        g.add("Concat", arranged(b_ih), arranged(b_hh), axis=1),
        lengths and g.cast(lengths, np.int32),
        *[g.add("Unsqueeze", first, axes=[0]) for first in state],
        hidden_size=hidden,
        direction="reverse" if reverse else "forward",
        **options,
    )
    last = [g.add("Squeeze", each, axes=[0]) for each in last]
    if lengths:  # A sequence of no steps keeps its first state, where ONNX Runtime gives zeros.
        ran = g.add("Greater", g.add("Unsqueeze", lengths, axes=[1]), 0, dtype=bool)
        last = [g.where(ran, *pair) for pair in zip(last, state, strict=True)]
    return [g.add("Squeeze", y, axes=[1]), *last]


@rule("rnn")
def _rnn(g: Graph, *inputs: Any, reverse: bool, nonlinearity: str) -> list[Value]:
    return _recurrent(g, "RNN", [0], *inputs, reverse=reverse, activations=[nonlinearity.title()])


@rule("gru")
def _gru(g: Graph, *inputs: Any, reverse: bool) -> list[Value]:
    return _recurrent(g, "GRU", [1, 0, 2], *inputs, reverse=reverse, linear_before_reset=1)


@rule("lstm")
def _lstm(g: Graph, *inputs: Any, reverse: bool) -> list[Value]:
    return _recurrent(g, "LSTM", [0, 3, 1, 2], *inputs, reverse=reverse)

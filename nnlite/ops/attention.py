"""Attention: each query takes an average of the values, weighted by how well their keys match."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from nnlite.core.random import next_key
from nnlite.core.tensor_base import wrap
from nnlite.ops.arithmetic import where
from nnlite.ops.dropout import DROPOUT, check_probability
from nnlite.ops.exporting import export
from nnlite.ops.fusion import fused
from nnlite.ops.operands import Shape, TensorLike, broadcast_shape, colocated, read, same_dtype
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@widened
def attention_weights(
    q: Tensor, k: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """softmax(scale·q·kᵀ + mask). A query that may look at nothing gets weights of 0."""
    scores = q @ k.mT * scale
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else where(mask, scores, -math.inf)
    if causal:
        queries, keys = (q.xp.arange(size) for size in scores.shape[-2:])
        scores = where(wrap(keys <= queries[:, None]), scores, -math.inf)
    blind = (scores == -math.inf).all(-1, keepdim=True)
    return where(blind, 0, where(blind, 0, scores).softmax(-1))


@fused("attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *,
    causal: bool,
    scale: float,
    p: float,
    key: tuple[int, int] | None,
) -> Tensor:
    weights = attention_weights(q, k, mask, causal, scale)
    return (weights if key is None else DROPOUT(weights, p=p, key=key)) @ v


@export
def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query·keyᵀ / √E) · value, for shapes (..., L, E), (..., S, E) and (..., S, V).

    The mask broadcasts to (..., L, S). A boolean one is True where a query may look, and a float
    one is added to the scores. `is_causal` lets query i look at keys 0 to i only. With
    `enable_gqa`, each head of keys and values serves several heads of queries, along axis −3.
    """
    op = "scaled_dot_product_attention"
    check_probability(op, dropout_p)
    q, k, v = same_dtype(op, query, key, value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"{op}: got shapes {q.shape}, {k.shape} and {v.shape}, "
            "expected (..., L, E), (..., S, E) and (..., S, V)"
        )
    if enable_gqa:
        k, v = _shared_heads(op, k, q), _shared_heads(op, v, q)
    batch = broadcast_shape(op, q.shape[:-2], k.shape[:-2], v.shape[:-2])
    mask = None
    if attn_mask is not None:
        mask = _heads(_checked_mask(op, attn_mask, q, (*batch, q.shape[-2], k.shape[-2])), batch)
    drops = 0 < dropout_p < 1
    y = _attention(
        _heads(q, batch),
        _heads(k, batch),
        _heads(v, batch),
        mask,
        causal=bool(is_causal),
        scale=1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale),
        p=float(dropout_p) if drops else 0.0,
        key=next_key() if drops else None,
    )
    y = y * 0 if dropout_p == 1 else y
    return y if len(batch) == 2 else y.reshape(*batch, *y.shape[-2:])


def _shared_heads(op: str, x: Tensor, q: Tensor) -> Tensor:
    if min(x.ndim, q.ndim) < 3 or not x.shape[-3] or q.shape[-3] % x.shape[-3]:
        raise ValueError(
            f"{op}: got shape {x.shape}, expected heads that divide those of {q.shape}"
        )
    return x.repeat_interleave(q.shape[-3] // x.shape[-3], -3)


def _checked_mask(op: str, given: TensorLike, q: Tensor, shape: Shape) -> Tensor:
    mask = read(op, given)
    if mask.dtype.kind not in "bfV":
        raise TypeError(f"{op}: got a mask of dtype {mask.dtype}, expected bool or {q.dtype}")
    pairs = zip(mask.shape[::-1], shape[::-1], strict=False)
    if mask.ndim > len(shape) or any(size not in (1, full) for size, full in pairs):
        raise ValueError(
            f"{op}: got a mask of shape {mask.shape}, expected one that broadcasts to {shape}"
        )
    _, mask = colocated(op, q, given)
    return (mask.to(q.dtype) if mask.is_floating_point() else mask).expand(shape)


def _heads(x: Tensor, batch: Shape) -> Tensor:
    """A batch of matrices as (N, heads, rows, columns), whatever axes the batch has."""
    matrix = x.shape[-2:]
    if x.shape[:-2] != batch:
        x = x.expand(*batch, *matrix)
    if len(batch) == 2:
        return x
    return x.reshape(math.prod(batch[:-1]), math.prod(batch[-1:]), *matrix)

"""Attention with several heads. A boolean mask here is True where a query may *not* look."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from nnlite.ops.attention import attention_weights, scaled_dot_product_attention
from nnlite.ops.dense import linear
from nnlite.ops.dropout import dropout
from nnlite.ops.exporting import export
from nnlite.ops.joining import cat
from nnlite.ops.operands import (
    Shape,
    TensorLike,
    colocated,
    same_dtype,
)
from nnlite.ops.padding import pad

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

Given: TypeAlias = "TensorLike | None"


def attend_in_heads(
    op: str,
    inputs: Sequence[TensorLike],
    projections: Sequence[Given],
    bias: Given,
    *,
    heads: int,
    batch_first: bool,
    extra_step: tuple[Given, Given],
    zero_step: bool,
    masks: tuple[Given, Given],
    causal: bool,
    p: float,
    need_weights: bool,
    average: bool,
) -> tuple[Tensor, Tensor | None]:
    """The heads' outputs side by side, in the query's shape, and their weights if they are needed.

    `inputs` are the query, key and value, and `projections` their three matrices, or one for all.
    `extra_step` is one more key and value, which every query may look at, as it may at `zero_step`.
    """
    query, key, value, shift, *matrices = same_dtype(op, *inputs, bias, *projections)
    single, steps = query.ndim == 2, int(batch_first and query.ndim == 3)
    parts = _projected(op, (query, key, value), matrices, shift, steps)
    q, k, v = (x[None] if single else x.movedim(steps, 1) for x in parts)
    (batch, length, width), keys = q.shape, k.shape[1]
    if heads < 1 or width % heads:
        raise ValueError(f"{op}: got num_heads={heads}, expected a divisor of {width}")
    mask = _merged(op, *masks, q, (batch, heads, length, keys), single)
    if extra_step[0] is not None:
        extras = same_dtype(op, q, *extra_step)[1:]
        k, v = (
            cat([x, extra.expand(batch, 1, width)], 1)
            for x, extra in zip((k, v), extras, strict=True)
        )
    if zero_step:
        k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
    if k.shape[1] > keys and causal:
        later = q.new_full((length, keys), -math.inf).triu(1)
        mask, causal = later if mask is None else mask + later, False
    if k.shape[1] > keys and mask is not None:
        mask = pad(mask, (0, k.shape[1] - keys))
    q, k, v = (x.unflatten(2, (heads, width // heads)).transpose(1, 2) for x in (q, k, v))
    weights = None
    if need_weights:
        weights = dropout(attention_weights(q, k, mask, causal, 1 / math.sqrt(width // heads)), p)
        y = weights @ v
        weights = weights.mean(1) if average else weights
        weights = weights.squeeze(0) if single else weights
    else:
        y = scaled_dot_product_attention(q, k, v, mask, p, causal)
    y = y.transpose(1, 2) if batch_first else y.permute(2, 0, 1, 3)
    return y.reshape(query.shape), weights


def _projected(
    op: str, inputs: Sequence[Tensor], matrices: list[Tensor], bias: Tensor | None, steps: int
) -> Sequence[Tensor]:
    q, k, v = inputs
    widths = [w.shape[-1] for w in matrices] * (3 // len(matrices))
    others = {x.shape[:steps] + x.shape[steps + 1 : -1] for x in inputs}
    if (
        {x.ndim for x in inputs} not in ({2}, {3})
        or [x.shape[-1] for x in inputs] != widths
        or len(others) > 1
        or k.shape[:-1] != v.shape[:-1]
    ):
        layouts = dict.fromkeys(f"({'N, steps' if steps else 'steps, N'}, {n})" for n in widths)
        raise ValueError(
            f"{op}: got shapes {q.shape}, {k.shape} and {v.shape}, "
            f"expected {' and '.join(layouts)} with as many keys as values"
        )
    if len(matrices) == 1 and q is k is v:
        return linear(q, matrices[0], bias).chunk(3, -1)
    biases = [None] * 3 if bias is None else bias.chunk(3)
    return list(map(linear, inputs, matrices if matrices[1:] else matrices[0].chunk(3), biases))


def _merged(
    op: str, padding: Given, pairs: Given, like: Tensor, shape: Shape, single: bool
) -> Tensor | None:
    """Both masks as one that is added to scores of the `shape` (N, heads, L, S)."""

    def additive(what: str, given: TensorLike, *shapes: Shape) -> Tensor:
        _, mask = colocated(op, like, given)
        if mask.shape not in shapes:
            expected = " or ".join(map(str, shapes))
            raise ValueError(f"{op}: got {what} of shape {mask.shape}, expected {expected}")
        if mask.is_floating_point():
            return mask.to(like.dtype)
        if mask.dtype.kind != "b":
            raise TypeError(
                f"{op}: got {what} of dtype {mask.dtype}, expected bool or {like.dtype}"
            )
        return like.new_zeros(()).masked_fill(mask, -math.inf)

    (batch, heads, queries, keys), mask = shape, None
    if pairs is not None:
        mask = additive("attn_mask", pairs, (queries, keys), (batch * heads, queries, keys))
        mask = mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads))
    if padding is not None:
        absent = additive("key_padding_mask", padding, (keys,) if single else (batch, keys))
        absent = absent.reshape(batch, 1, 1, keys)
        mask = absent if mask is None else mask + absent
    return mask


@export
def multi_head_attention_forward(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Given,
    in_proj_bias: Given,
    bias_k: Given,
    bias_v: Given,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: TensorLike,
    out_proj_bias: Given,
    training: bool = True,
    key_padding_mask: Given = None,
    need_weights: bool = True,
    attn_mask: Given = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Given = None,
    k_proj_weight: Given = None,
    v_proj_weight: Given = None,
    static_k: None = None,
    static_v: None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """`nn.MultiheadAttention` as a function of its weights, for (steps, N, E) inputs."""
    op, apart = "multi_head_attention_forward", (q_proj_weight, k_proj_weight, v_proj_weight)
    if static_k is not None or static_v is not None:
        raise ValueError(f"{op}: got static_k or static_v, expected None")
    y, weights = attend_in_heads(
        op,
        (query, key, value),
        apart if use_separate_proj_weight else (in_proj_weight,),
        in_proj_bias,
        heads=num_heads,
        batch_first=False,
        extra_step=(bias_k, bias_v),
        zero_step=add_zero_attn,
        masks=(key_padding_mask, attn_mask),
        causal=is_causal,
        p=dropout_p if training else 0.0,
        need_weights=need_weights,
        average=average_attn_weights,
    )
    return linear(y, out_proj_weight, out_proj_bias), weights

"""Attention with several heads, and the transformer encoder built on it (Vaswani et al., 2017).

As in PyTorch, a boolean mask here is True where a query may *not* look, which is the opposite of
`functional.scaled_dot_product_attention`. A float mask is added to the scores.
"""

import copy
import math
from collections.abc import Callable
from typing import Any

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import init
from nnlite.nn.containers import ModuleList
from nnlite.nn.dropout import Dropout
from nnlite.nn.functional import gelu, relu
from nnlite.nn.linear import Linear
from nnlite.nn.module import Module
from nnlite.nn.normalization import LayerNorm
from nnlite.nn.parameter import new_parameter
from nnlite.ops.attention import attention_weights, scaled_dot_product_attention
from nnlite.ops.dense import linear
from nnlite.ops.dropout import check_probability, dropout
from nnlite.ops.operands import Shape, TensorLike, colocated, same_dtype


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` slices, and projects back."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if not 0 < num_heads <= embed_dim or embed_dim % num_heads:
            raise ValueError(
                f"MultiheadAttention: got num_heads={num_heads}, expected a divisor of {embed_dim}"
            )
        check_probability("MultiheadAttention's dropout", dropout)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first = dropout, batch_first
        rows = 3 * embed_dim
        self.in_proj_weight = new_parameter(rows, embed_dim, device=device, dtype=dtype)
        self.in_proj_bias = new_parameter(rows, device=device, dtype=dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        init.xavier_uniform_(self.in_proj_weight)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        key_padding_mask: TensorLike | None = None,
        need_weights: bool = True,
        attn_mask: TensorLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, in the query's shape, and the (N, L, S) weights if they are needed.

        The query is (L, N, E), (N, L, E) if `batch_first`, or (L, E). Keys and values have S steps.
        `key_padding_mask` is (N, S), and `attn_mask` is (L, S) or (N·heads, L, S).
        """
        q, k, v = self._heads(query, key, value)
        single = query.ndim == 2
        mask = _merged(key_padding_mask, attn_mask, q, k.shape[2], single)
        p, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scale = 1 / math.sqrt(self.head_dim)
            weights = dropout(attention_weights(q, k, mask, is_causal, scale), p)
            y = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights.squeeze(0) if single else weights
        else:
            y = scaled_dot_product_attention(q, k, v, mask, p, is_causal)
        y = y.transpose(1, 2) if self.batch_first else y.permute(2, 0, 1, 3)
        return self.out_proj(y.reshape(query.shape)), weights

    def _heads(self, *given: TensorLike) -> list[Tensor]:
        """The projected queries, keys and values, each as (N, heads, steps, head_dim)."""
        q, k, v, _ = same_dtype("MultiheadAttention", *given, self.in_proj_weight)
        steps = int(self.batch_first and q.ndim == 3)
        others = {x.shape[:steps] + x.shape[steps + 1 :] for x in (q, k)}
        if (
            q.ndim not in (2, 3)
            or q.shape[-1] != self.embed_dim
            or len(others) > 1
            or k.shape != v.shape
        ):
            layout = f"({'N, steps' if self.batch_first else 'steps, N'}, {self.embed_dim})"
            raise ValueError(
                f"MultiheadAttention: got shapes {q.shape}, {k.shape} and {v.shape}, "
                f"expected {layout} with as many keys as values"
            )
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if q is k is v:
            parts = linear(q, weight, bias).chunk(3, -1)
        else:
            biases = [None] * 3 if bias is None else bias.chunk(3)
            parts = tuple(map(linear, (q, k, v), weight.chunk(3), biases))
        batches = (x[None] if x.ndim == 2 else x.movedim(steps, 1) for x in parts)
        return [x.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for x in batches]


def _merged(
    padding: TensorLike | None, pairs: TensorLike | None, q: Tensor, keys: int, single: bool
) -> Tensor | None:
    """Both masks as one that is added to the (N, heads, L, S) scores."""
    batch, heads, queries, _ = q.shape
    mask = None
    if pairs is not None:
        mask = _additive("attn_mask", pairs, q, (queries, keys), (batch * heads, queries, keys))
        mask = mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads))
    if padding is not None:
        absent = _additive("key_padding_mask", padding, q, (keys,) if single else (batch, keys))
        absent = absent.reshape(batch, 1, 1, keys)
        mask = absent if mask is None else mask + absent
    return mask


def _additive(what: str, given: TensorLike, like: Tensor, *shapes: Shape) -> Tensor:
    op = "MultiheadAttention"
    _, mask = colocated(op, like, given)
    if mask.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"{op}: got {what} of shape {mask.shape}, expected {expected}")
    if mask.dtype.kind not in "bf":
        raise TypeError(f"{op}: got {what} of dtype {mask.dtype}, expected bool or {like.dtype}")
    if mask.is_floating_point():
        return mask.to(like.dtype)
    return like.new_zeros(()).masked_fill(mask, -math.inf)


class TransformerEncoderLayer(Module):
    """Self-attention, then a two-layer network. Each is added to its input, with a `LayerNorm`."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise ValueError(
                f"TransformerEncoderLayer: got activation={activation!r}, "
                "expected 'relu', 'gelu' or a function"
            )
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.activation: Callable[[Tensor], Tensor] = (
            activation if callable(activation) else gelu if activation == "gelu" else relu
        )
        self.norm_first = norm_first

    def forward(
        self,
        src: TensorLike,
        src_mask: TensorLike | None = None,
        src_key_padding_mask: TensorLike | None = None,
        is_causal: bool = False,
    ) -> Any:
        def attend(x: TensorLike) -> Any:
            y, _ = self.self_attn(
                x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal
            )
            return self.dropout1(y)

        def feed(x: Tensor) -> Any:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        if self.norm_first:
            x = attend(self.norm1(src)) + src
            x = feed(self.norm2(x)) + x
        else:
            x = self.norm1(attend(src) + src)
            x = self.norm2(feed(x) + x)
        return x


class TransformerEncoder(Module):
    """`num_layers` copies of a layer in a row, then `norm`. The last two arguments are hints."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: TensorLike,
        mask: TensorLike | None = None,
        src_key_padding_mask: TensorLike | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, bool(is_causal))
        return src if self.norm is None else self.norm(src)

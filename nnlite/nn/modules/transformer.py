"""The transformer (Vaswani et al., 2017). Its masks are those of `MultiheadAttention`."""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F, init
from nnlite.nn.module import Module
from nnlite.nn.modules.activation import GELU, ReLU
from nnlite.nn.modules.attention import MultiheadAttention
from nnlite.nn.modules.container import ModuleList
from nnlite.nn.modules.dropout import Dropout
from nnlite.nn.modules.linear import Linear
from nnlite.nn.modules.normalization import LayerNorm
from nnlite.ops.creation import full
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike, read

Mask: TypeAlias = "TensorLike | None"
Activation: TypeAlias = Callable[[Tensor], Tensor]


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList(copy.deepcopy(module) for _ in range(N))


def _get_activation_fn(activation: str) -> Activation:
    if activation not in ("relu", "gelu"):
        raise ValueError(
            f"Transformer: got activation={activation!r}, expected 'relu', 'gelu' or a function"
        )
    return F.gelu if activation == "gelu" else F.relu


class _Layer(Module):
    """Some attention, then a two-layer network. Each is added to its input, with a `LayerNorm`."""

    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        blocks = range(1, len(self._attentions) + 2)
        for i in blocks:
            self.add_module(
                f"norm{i}", LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            )
        for i in blocks:
            self.add_module(f"dropout{i}", Dropout(dropout))
        self.activation = activation if callable(activation) else _get_activation_fn(activation)
        self.norm_first = norm_first

    def _residual(self, x: Any, norm: Module, block: Callable[..., Any], *args: Any) -> Any:
        return block(norm(x), *args) + x if self.norm_first else norm(block(x, *args) + x)

    def _sa_block(
        self, x: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False
    ) -> Any:
        y, _ = self.self_attn(
            x,
            x,
            x,
            attn_mask=attn_mask,
            key_padding_mask=key_padding_mask,
            need_weights=False,
            is_causal=is_causal,
        )
        return self.dropout1(y)

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


@export
class TransformerEncoderLayer(_Layer):
    """Self-attention, then a two-layer network. Each is added to its input, with a `LayerNorm`."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: TensorLike,
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Any:
        x = self._residual(
            src, self.norm1, self._sa_block, src_mask, src_key_padding_mask, is_causal
        )
        return self._residual(x, self.norm2, self._ff_block)

    def _ff_block(self, x: Tensor) -> Any:
        return self.dropout2(self._feed_forward(x))


@export
class TransformerDecoderLayer(_Layer):
    """An encoder layer that also attends to `memory`, the encoder's output."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: TensorLike,
        memory: TensorLike,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        own = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        across = memory, memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._residual(tgt, self.norm1, self._sa_block, *own)
        x = self._residual(x, self.norm2, self._mha_block, *across)
        return self._residual(x, self.norm3, self._ff_block)

    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: Mask,
        key_padding_mask: Mask,
        is_causal: bool = False,
    ) -> Any:
        y, _ = self.multihead_attn(
            x,
            mem,
            mem,
            attn_mask=attn_mask,
            key_padding_mask=key_padding_mask,
            need_weights=False,
            is_causal=is_causal,
        )
        return self.dropout2(y)

    def _ff_block(self, x: Tensor) -> Any:
        return self.dropout3(self._feed_forward(x))


def _can_skip_padding(layer: Module) -> bool:
    """Whether PyTorch has its fused form of this layer."""
    if not isinstance(layer, TransformerEncoderLayer) or layer.norm_first:
        return False
    attention: Any = layer.self_attn
    is_usual = layer.activation in (F.relu, F.gelu) or isinstance(layer.activation, ReLU | GELU)
    has_bias = attention.in_proj_bias is not None
    return bool(is_usual and has_bias and attention.batch_first and attention.num_heads % 2 == 0)


@export
class TransformerEncoder(Module):
    """`num_layers` copies of a layer in a row, then `norm`.

    Where PyTorch skips the padded steps, and so gives zeros for them, this gives zeros too.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = _get_clones(encoder_layer, num_layers)
        self.use_nested_tensor = enable_nested_tensor and _can_skip_padding(encoder_layer)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: TensorLike,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Any:
        for layer in self.layers:
            src = layer(
                src,
                src_mask=mask,
                src_key_padding_mask=src_key_padding_mask,
                is_causal=bool(is_causal),
            )
        x: Any = src
        is_inference = not (self.training or x.requires_grad) and x.ndim == 3
        if (
            self.use_nested_tensor
            and is_inference
            and mask is None
            and src_key_padding_mask is not None
        ):
            padded = read("TransformerEncoder", src_key_padding_mask) != 0
            if (padded[:, 1:] >= padded[:, :-1]).all():
                src = x.masked_fill(padded[..., None], 0)
        return src if self.norm is None else self.norm(src)


@export
class TransformerDecoder(Module):
    """`num_layers` copies of a decoder layer in a row, then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers = _get_clones(decoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        tgt: TensorLike,
        memory: TensorLike,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        for layer in self.layers:
            tgt = layer(
                tgt,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=bool(tgt_is_causal),
                memory_is_causal=memory_is_causal,
            )
        return tgt if self.norm is None else self.norm(tgt)


@export
class Transformer(Module):
    """An encoder for the source, and a decoder for the target that attends to it."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = F.relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        blocks = dropout, activation, layer_norm_eps, batch_first, norm_first, bias
        layer = d_model, nhead, dim_feedforward, *blocks, device, dtype
        norm = d_model, layer_norm_eps, True, bias, device, dtype
        if custom_encoder is None:
            reader = TransformerEncoderLayer(*layer)
            custom_encoder = TransformerEncoder(reader, num_encoder_layers, LayerNorm(*norm))
        if custom_decoder is None:
            writer = TransformerDecoderLayer(*layer)
            custom_decoder = TransformerDecoder(writer, num_decoder_layers, LayerNorm(*norm))
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for param in self.parameters():
            if param.ndim > 1:
                init.xavier_uniform_(param)

    def forward(
        self,
        src: TensorLike,
        tgt: TensorLike,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike | None = None, dtype: DType | None = None
    ) -> Tensor:
        """The float mask that hides later steps: −∞ above the diagonal, and 0 elsewhere."""
        return full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)

"""Attention with several heads, as a layer."""

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import init
from nnlite.nn.module import Module
from nnlite.nn.modules.linear import NonDynamicallyQuantizableLinear
from nnlite.nn.parameter import new_parameter
from nnlite.ops.dropout import check_probability
from nnlite.ops.exporting import export
from nnlite.ops.multi_head import attend_in_heads
from nnlite.ops.operands import TensorLike


@export
class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` slices, and projects back.

    As in PyTorch, a boolean mask here is True where a query may *not* look, which is the opposite
    of `functional.scaled_dot_product_attention`. A float mask is added to the scores.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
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
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self._qkv_same_embed_dim = same = self.kdim == self.vdim == embed_dim
        shapes = {
            "in_proj_weight": (3 * embed_dim, embed_dim) if same else None,
            "q_proj_weight": None if same else (embed_dim, embed_dim),
            "k_proj_weight": None if same else (embed_dim, self.kdim),
            "v_proj_weight": None if same else (embed_dim, self.vdim),
            "in_proj_bias": (3 * embed_dim,) if bias else None,
            "bias_k": (1, 1, embed_dim) if add_bias_kv else None,
            "bias_v": (1, 1, embed_dim) if add_bias_kv else None,
        }
        for name, shape in shapes.items():
            param = new_parameter(*shape, device=device, dtype=dtype) if shape else None
            self.register_parameter(name, param)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, param in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(param)
            elif name in ("bias_k", "bias_v"):
                init.xavier_normal_(param)
            elif name in ("in_proj_bias", "out_proj.bias"):
                init.zeros_(param)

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
        apart = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        y, weights = attend_in_heads(
            "MultiheadAttention",
            (query, key, value),
            (self.in_proj_weight,) if self._qkv_same_embed_dim else apart,
            self.in_proj_bias,
            heads=self.num_heads,
            batch_first=self.batch_first,
            extra_step=(self.bias_k, self.bias_v),
            zero_step=self.add_zero_attn,
            masks=(key_padding_mask, attn_mask),
            causal=is_causal,
            p=self.dropout if self.training else 0.0,
            need_weights=need_weights,
            average=average_attn_weights,
        )
        return self.out_proj(y), weights

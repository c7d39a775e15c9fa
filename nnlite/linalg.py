"""Norms, under the names that PyTorch prefers."""

from collections.abc import Sequence

from nnlite.core.tensor import Tensor
from nnlite.ops import reductions
from nnlite.ops.operands import Dims, TensorLike, read
from nnlite.ops.precision import widened

__all__ = ["norm", "vector_norm"]


@widened
def vector_norm(
    x: TensorLike, ord: float = 2, dim: Dims | None = None, keepdim: bool = False
) -> Tensor:
    """(Σ|x|ᵒʳᵈ)^(1/ord), over some axes or over all."""
    return reductions.norm_for("vector_norm", x, ord, dim, keepdim, {})


def norm(
    input: TensorLike,
    ord: float | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
) -> Tensor:
    """Any norm of vectors, or the Frobenius norm of matrices."""
    x = read("norm", input)
    count = x.ndim if dim is None else len(dim) if isinstance(dim, Sequence) else 1
    if ord not in (None, "fro") and count > 1:
        raise ValueError(
            f"norm: got ord={ord!r} for {count} axes, expected None or 'fro'. "
            "To treat all the elements as one vector, use vector_norm"
        )
    return reductions.norm(x, "fro" if ord is None else ord, dim, keepdim)

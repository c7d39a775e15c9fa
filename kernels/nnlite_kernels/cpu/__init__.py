"""CPU kernels. Importing this package does not import Numba."""

from nnlite_kernels import Clip, Op, Update
from nnlite_kernels.cpu import (
    activations,
    attention,
    clipping,
    dropout,
    embedding,
    images,
    layout,
    linear,
    losses,
    recurrent,
    softmax,
)
from nnlite_kernels.cpu.runtime import host
from nnlite_kernels.cpu.runtime.threads import get_num_threads, set_num_threads
from nnlite_kernels.cpu.updates import rules

__all__ = ["CLIPS", "OPS", "UPDATES", "describe", "get_num_threads", "set_num_threads"]

OPS: dict[str, Op] = {
    "attention": attention.attention,
    "contiguous": layout.contiguous,
    "cross_entropy": losses.cross_entropy,
    "dropout": dropout.dropout,
    "embedding": embedding.embedding,
    "linear": linear.linear,
    "matmul": linear.matmul,
    "mse_loss": losses.mse_loss,
    "norms": clipping.norms,
    **activations.OPS,
    **images.OPS,
    **recurrent.OPS,
    **softmax.OPS,
}
#: The names that nnlite's own ops have taken.
BUILT_IN = frozenset(OPS)
UPDATES: dict[str, Update] = {**rules.UPDATES}
CLIPS: dict[str, Clip] = {"clip_norm": clipping.clip_norm, "clip_value": clipping.clip_value}


def describe() -> dict[str, str | int]:
    """The processor, its vector width in floats, the thread count and the kernel cache."""
    from nnlite_kernels.cpu.runtime import cache

    return {
        "cpu": host.cpu_name(),
        "lanes": host.LANES,
        "threads": get_num_threads(),
        "cache": str(cache.folder()),
    }

"""CPU kernels. Importing this package does not import Numba."""

from collections.abc import Callable

from nnlite_kernels import AnyOp, Array, Clip, Update
from nnlite_kernels.cpu import (
    activations,
    alignments,
    attention,
    clipping,
    copies,
    counting,
    draws,
    dropout,
    embedding,
    images,
    indexing,
    linear,
    losses,
    recurrent,
    reductions,
    resampling,
    running,
    softmax,
    sorting,
    warping,
)
from nnlite_kernels.cpu.elementwise import Loop, add_into
from nnlite_kernels.cpu.layout import copy_into, reshaped
from nnlite_kernels.cpu.runtime import host
from nnlite_kernels.cpu.runtime.launcher import problem
from nnlite_kernels.cpu.runtime.threads import get_num_threads, set_num_threads
from nnlite_kernels.cpu.ufuncs import in_parts
from nnlite_kernels.cpu.updates import rules

__all__ = [
    "CLIPS",
    "DRAWS",
    "OPS",
    "UPDATES",
    "Loop",
    "add_into",
    "copy_into",
    "describe",
    "get_num_threads",
    "in_parts",
    "problem",
    "reshaped",
    "set_num_threads",
]

OPS: dict[str, AnyOp] = {
    "attention": attention.attention,
    "between_pixels": warping.between_pixels,
    "cross_entropy": losses.cross_entropy,
    "ctc_paths": alignments.ctc_paths,
    "cumprod": running.cumprod,
    "dropout": dropout.dropout,
    "embedding": embedding.embedding,
    "linear": linear.linear,
    "matmul": linear.matmul,
    "mse_loss": losses.mse_loss,
    "norms": clipping.norms,
    "resample": resampling.resample,
    **activations.OPS,
    **copies.OPS,
    **counting.OPS,
    **images.OPS,
    **indexing.OPS,
    **recurrent.OPS,
    **reductions.OPS,
    **softmax.OPS,
    **sorting.OPS,
}
#: The names that nnlite's own ops have taken.
BUILT_IN = frozenset(OPS)
UPDATES: dict[str, Update] = {**rules.UPDATES}
CLIPS: dict[str, Clip] = {"clip_norm": clipping.clip_norm, "clip_value": clipping.clip_value}
DRAWS: dict[str, Callable[..., Array | None]] = {"normal": draws.normal, "uniform": draws.uniform}


def describe() -> dict[str, str | int]:
    """The processor, its vector width in floats, the thread count and the kernel cache."""
    from nnlite_kernels.cpu.runtime import cache

    return {
        "cpu": host.cpu_name(),
        "lanes": host.LANES,
        "threads": get_num_threads(),
        "cache": str(cache.folder()),
    }

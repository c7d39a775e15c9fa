"""CPU kernels. Importing this package does not import Numba."""

from nnlite_kernels import Op, Update
from nnlite_kernels.cpu import activations, dropout, images, layout, linear, losses, softmax
from nnlite_kernels.cpu.runtime import host
from nnlite_kernels.cpu.runtime.threads import get_num_threads, set_num_threads
from nnlite_kernels.cpu.updates import rules

__all__ = ["OPS", "UPDATES", "describe", "get_num_threads", "set_num_threads"]

OPS: dict[str, Op] = {
    "contiguous": layout.contiguous,
    "cross_entropy": losses.cross_entropy,
    "dropout": dropout.dropout,
    "linear": linear.linear,
    "matmul": linear.matmul,
    "mse_loss": losses.mse_loss,
    **activations.OPS,
    **images.OPS,
    **softmax.OPS,
}
UPDATES: dict[str, Update] = rules.UPDATES


def describe() -> dict[str, str | int]:
    """The processor, its vector width in floats, the thread count and the kernel cache."""
    from nnlite_kernels.cpu.runtime import cache

    return {
        "cpu": host.cpu_name(),
        "lanes": host.LANES,
        "threads": get_num_threads(),
        "cache": str(cache.folder()),
    }

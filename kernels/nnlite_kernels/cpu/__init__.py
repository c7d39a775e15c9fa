"""CPU kernels. Importing this package does not import Numba."""

from nnlite_kernels import Op, Update
from nnlite_kernels.cpu import images
from nnlite_kernels.cpu.runtime import host
from nnlite_kernels.cpu.runtime.threads import get_num_threads, set_num_threads

__all__ = ["OPS", "UPDATES", "describe", "get_num_threads", "set_num_threads"]

OPS: dict[str, Op] = {**images.OPS}
UPDATES: dict[str, Update] = {}


def describe() -> dict[str, str | int]:
    """The processor, its vector width in floats, the thread count and the kernel cache."""
    from nnlite_kernels.cpu.runtime import cache

    return {
        "cpu": host.cpu_name(),
        "lanes": host.LANES,
        "threads": get_num_threads(),
        "cache": str(cache.folder()),
    }

"""PyTorch's wrappers for several devices. nnlite runs a process on one."""

from nnlite.nn.parallel.data_parallel import DataParallel, data_parallel
from nnlite.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]

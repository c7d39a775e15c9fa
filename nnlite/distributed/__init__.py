"""Training across processes and machines, on MPI. Run the same script under `mpiexec`."""

from nnlite.distributed.averaging import average_gradients, mean, share, synchronize
from nnlite.distributed.data_parallel import DataParallel
from nnlite.distributed.flat import (
    GradientAverage,
    apply_gradients,
    compute_gradients,
    get_parameters,
    set_parameters,
)
from nnlite.distributed.server import ParameterServer
from nnlite.distributed.world import get_rank, get_world_size, is_available, is_initialized

__all__ = [
    "DataParallel",
    "GradientAverage",
    "ParameterServer",
    "apply_gradients",
    "average_gradients",
    "compute_gradients",
    "get_parameters",
    "get_rank",
    "get_world_size",
    "is_available",
    "is_initialized",
    "mean",
    "set_parameters",
    "share",
    "synchronize",
]

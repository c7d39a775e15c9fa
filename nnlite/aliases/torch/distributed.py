"""PyTorch's process groups, for a group of one. Several processes use `nnlite.distributed`."""

import enum
import os
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from nnlite.core import absent
from nnlite.core.tensor import Tensor
from nnlite.nn.parallel.distributed import group as group

ReduceOp = enum.Enum("ReduceOp", "SUM AVG PRODUCT MIN MAX BAND BOR BXOR")


class ProcessGroup:
    def __init__(self, backend: str) -> None:
        self.backend = backend


def is_available() -> bool:
    return True


def is_gloo_available() -> bool:
    return False


def get_default_backend_for_device(device: Any) -> str:
    return "gloo"


def is_initialized() -> bool:
    return group.WORLD is not None


def is_torchelastic_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    **hints: Any,
) -> None:
    size = world_size if world_size > 0 else os.environ.get("WORLD_SIZE")
    if size is None:
        raise ValueError("init_process_group: expected world_size, or the variable WORLD_SIZE")
    if int(size) != 1:
        raise NotImplementedError(
            f"init_process_group: got a world of {size}, expected 1. nnlite trains on several "
            "processes with nnlite.distributed, under mpiexec"
        )
    group.WORLD = ProcessGroup(backend or "gloo")


def destroy_process_group(_: Any = None, /) -> None:
    _world()
    group.WORLD = None


def _world() -> ProcessGroup:
    if not isinstance(group.WORLD, ProcessGroup):
        raise ValueError("The default process group is not initialized: call init_process_group")
    return group.WORLD


def get_backend(group: Any = None) -> str:
    return _world().backend


def get_rank(group: Any = None) -> int:
    _world()
    return 0


def get_world_size(group: Any = None) -> int:
    _world()
    return 1


def barrier(*args: Any, async_op: bool = False, **kwargs: Any) -> Any:
    """Also every exchange that leaves a lone process's tensors as they are."""
    _world()
    return SimpleNamespace(wait=lambda: True, is_completed=lambda: True) if async_op else None


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False
) -> Any:
    return all_gather_into_tensor(tensor_list[0], tensor, group, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Any:
    work = barrier(async_op=async_op)
    output_tensor.detach().copy_(input_tensor.detach().reshape(output_tensor.shape))
    return work


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    _world()
    object_list[0] = obj


all_reduce = reduce = broadcast = broadcast_object_list = barrier
is_nccl_available = is_mpi_available = is_gloo_available

if not TYPE_CHECKING:

    def __getattr__(name):
        raise AttributeError(absent.message(f"torch.distributed.{name}"))

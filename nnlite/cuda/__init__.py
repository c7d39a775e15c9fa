"""The GPU: whether there is one, waiting for it, and its memory. CuPy is imported on first use."""

import contextlib

from nnlite.core import random
from nnlite.core.device import GPU, Device, DeviceLike, array_module
from nnlite.core.gpu import gpu_problem
from nnlite.core.value_checks import raise_bad_index
from nnlite.cuda import amp
from nnlite.ops.tensor_types import types_on

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "amp",
    "current_device",
    "describe",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_rng_state",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "synchronize",
]

(
    FloatTensor,
    DoubleTensor,
    HalfTensor,
    LongTensor,
    IntTensor,
    ShortTensor,
    CharTensor,
    ByteTensor,
    BoolTensor,
) = types_on(GPU, __name__)


def is_available() -> bool:
    """Whether tensors can move to "cuda". If not, `describe` says why."""
    return not gpu_problem()


def device_count() -> int:
    """How many GPUs this process can use: 1 or 0. CUDA_VISIBLE_DEVICES chooses which."""
    return int(is_available())


def current_device() -> int:
    """The number of the GPU in use, which is always 0."""
    array_module("cuda")
    return 0


def get_device_name(device: DeviceLike | int | None = None) -> str:
    """The card's name."""
    properties = array_module(_gpu(device)).cuda.runtime.getDeviceProperties(0)
    return str(properties["name"].decode())


def describe() -> str:
    """One line: the card, its memory and CuPy's version, or why there is none and what to do."""
    if problem := gpu_problem():
        return f"not available: {problem}"
    cupy, (_, total) = array_module("cuda"), mem_get_info()
    return (
        f"{get_device_name()} (sm_{cupy.cuda.Device().compute_capability}, "
        f"{total / 2**30:.0f} GiB), CuPy {cupy.__version__}"
    )


def synchronize(device: DeviceLike | int | None = None) -> None:
    """Wait until the GPU has done all that it was asked to, and raise any bad index that it met."""
    array_module(_gpu(device)).cuda.runtime.deviceSynchronize()
    raise_bad_index()


def mem_get_info(device: DeviceLike | int | None = None) -> tuple[int, int]:
    """The card's free and total memory, in bytes."""
    free, total = array_module(_gpu(device)).cuda.runtime.memGetInfo()
    return free, total


def memory_allocated(device: DeviceLike | int | None = None) -> int:
    """The bytes that arrays hold on the GPU. It is 0 if there is none."""
    if not is_available():
        return 0
    return int(array_module(_gpu(device)).get_default_memory_pool().used_bytes())


def empty_cache() -> None:
    """Hand the memory that is kept for reuse back to the driver. With no GPU it does nothing."""
    if is_available():
        array_module("cuda").get_default_memory_pool().free_all_blocks()


def memory_reserved(device: DeviceLike | int | None = None) -> int:
    """The bytes that arrays hold on the GPU, and those that are kept for reuse."""
    if not is_available():
        return 0
    return int(array_module(_gpu(device)).get_default_memory_pool().total_bytes())


def max_memory_allocated(device: DeviceLike | int | None = None) -> int:
    """An upper bound on the peak since `reset_peak_memory_stats`: what is reserved now."""
    return memory_reserved(device)


def reset_peak_memory_stats(device: DeviceLike | int | None = None) -> None:
    """Start a new peak, by giving back what is kept for reuse."""
    empty_cache()


def get_device_capability(device: DeviceLike | int | None = None) -> tuple[int, int]:
    """The card's compute capability, such as (9, 0)."""
    return divmod(int(array_module(_gpu(device)).cuda.Device().compute_capability), 10)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU. Without `including_emulation` it must have bfloat16 products."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def set_device(device: DeviceLike | int) -> None:
    """Check that this is the process's GPU. A negative number means none."""
    if not (isinstance(device, int) and device < 0):
        array_module(_gpu(device))


def device(device: DeviceLike | int | None) -> contextlib.AbstractContextManager[None]:
    """`set_device`, as a `with` block."""
    set_device(-1 if device is None else device)
    return contextlib.nullcontext()


def manual_seed(seed: int) -> None:
    """Does nothing. A GPU's draws come from the one generator, which `nnlite.manual_seed` seeds."""


def get_rng_state(device: DeviceLike | int = "cuda") -> tuple[int, int]:
    """`nnlite.get_rng_state`, if there is a GPU."""
    array_module(_gpu(device))
    return random.default_generator.get_state()


def set_rng_state(new_state: object, device: DeviceLike | int = "cuda") -> None:
    """Does nothing: `nnlite.set_rng_state` restores the GPU's draws too."""


def get_rng_state_all() -> list[tuple[int, int]]:
    """`get_rng_state` of each GPU."""
    return [get_rng_state(number) for number in range(device_count())]


manual_seed_all, set_rng_state_all = manual_seed, set_rng_state
max_memory_reserved = max_memory_cached = max_memory_allocated
reset_max_memory_allocated, memory_cached = reset_peak_memory_stats, memory_reserved
is_initialized, ipc_collect, OutOfMemoryError = is_available, empty_cache, MemoryError


def _gpu(device: DeviceLike | int | None) -> Device:
    found = Device("cuda", device) if device is None or isinstance(device, int) else Device(device)
    if found.type != "cuda":
        raise ValueError(f"nnlite.cuda: got the device '{found}', expected 'cuda'")
    return found

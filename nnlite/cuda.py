"""The GPU: whether there is one, waiting for it, and its memory. CuPy is imported on first use."""

from nnlite.core import random
from nnlite.core.device import Device, DeviceLike, array_module
from nnlite.core.gpu import gpu_problem
from nnlite.core.value_checks import raise_bad_index

__all__ = [
    "current_device",
    "describe",
    "device_count",
    "empty_cache",
    "get_device_name",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "mem_get_info",
    "memory_allocated",
    "synchronize",
]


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


def manual_seed(seed: int) -> None:
    """`nnlite.manual_seed`, since one generator serves every device."""
    random.manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """`nnlite.manual_seed`, since one generator serves every device."""
    random.manual_seed(seed)


def _gpu(device: DeviceLike | int | None) -> Device:
    found = Device("cuda", device) if device is None or isinstance(device, int) else Device(device)
    if found.type != "cuda":
        raise ValueError(f"nnlite.cuda: got the device '{found}', expected 'cuda'")
    return found

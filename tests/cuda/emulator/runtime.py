"""CUDA's runtime: memory, streams and events. All work is done at once, in the order asked."""

import ctypes
import itertools

from cupy_backends.cuda.api import runtime

from tests.cuda.emulator import state
from tests.cuda.emulator.rebinding import rebind

NAME = "CPU emulator"

_libc = ctypes.CDLL(None)
_libc.posix_memalign.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]
_POISONED_BYTES = 64 << 20
#: By cudaDeviceAttr: threads a block, warp size, processors, and compute capability 9.0.
_ATTRIBUTES = {1: 1024, 10: 32, 16: 1, 75: 9, 76: 0}
_OUT_OF_MEMORY, _INVALID_DEVICE = 2, 101

#: The size of each allocation on the device, by its address.
allocations = {}
_handles = itertools.count(16, 16)


def host_alloc(size, flags=0):
    pointer = ctypes.c_void_p()
    if _libc.posix_memalign(ctypes.byref(pointer), 512, size):
        raise MemoryError
    # These bytes read as NaN or -1, which shows up any use of memory that was never written.
    ctypes.memset(pointer, 0xFF, min(size, _POISONED_BYTES) * state.computing)
    return pointer.value


def malloc(size):
    if size > mem_get_info()[0]:
        raise runtime.CUDARuntimeError(_OUT_OF_MEMORY)
    allocations[pointer := host_alloc(size)] = size
    return pointer


def free(pointer):
    del allocations[pointer]
    _libc.free(pointer)


def mem_get_info():
    return state.capacity - sum(allocations.values()), state.capacity


def is_on_device(pointer, size=1):
    return any(at <= pointer and pointer + size <= at + n for at, n in allocations.items())


def memcpy_async(target, source, size, kind, stream=0):
    if kind == runtime.memcpyDefault:
        kind = 2 * is_on_device(source) + is_on_device(target)
    names = {runtime.memcpyHostToDevice: "uploads", runtime.memcpyDeviceToHost: "downloads"}
    state.counts[names.get(kind, "copies")] += 1
    ctypes.memmove(target, source, size * state.computing)


def memcpy(target, source, size, kind):
    memcpy_async(target, source, size, kind)
    if kind != runtime.memcpyDeviceToDevice:
        wait()


def memset(pointer, value, size, stream=0):
    state.counts["copies"] += 1
    ctypes.memset(pointer, value, size * state.computing)


def wait(handle=None):
    state.counts["waits"] += 1


def set_device(number):
    if number != 0:
        raise runtime.CUDARuntimeError(_INVALID_DEVICE)


def pointer_attributes(pointer):
    kind = runtime.memoryTypeDevice if is_on_device(pointer) else runtime.memoryTypeUnregistered
    return runtime.PointerAttributes(0, pointer, 0, kind)


def elapsed_time(start, end):
    return float("nan")  # No time taken here may pass for a GPU's.


def _constant(value):
    return lambda *arguments: value


def install():
    def named(names, function):
        return dict.fromkeys(names.split(), function)

    rebind(
        runtime,
        {
            "malloc": malloc,
            "free": free,
            "hostAlloc": host_alloc,
            "freeHost": lambda pointer: _libc.free(pointer),
            "memGetInfo": mem_get_info,
            "memcpy": memcpy,
            "memcpyAsync": memcpy_async,
            **named("memset memsetAsync", memset),
            "pointerGetAttributes": pointer_attributes,
            "pointerGetMemoryType": lambda pointer: pointer_attributes(pointer).type,
            "getDeviceCount": _constant(1),
            "setDevice": set_device,
            "driverGetVersion": _constant(12090),
            "deviceGetAttribute": lambda attribute, device: _ATTRIBUTES.get(attribute, 0),
            "getDeviceProperties": _constant({"name": NAME.encode(), "warpSize": 32}),
            **named("deviceSynchronize streamSynchronize eventSynchronize", wait),
            **named("getDevice streamIsCapturing eventQuery streamQuery", _constant(0)),
            **named(
                "eventCreate eventCreateWithFlags streamCreate streamCreateWithFlags "
                "streamCreateWithPriority",
                lambda *options: next(_handles),
            ),
            **named(
                "_ensure_context eventRecord eventDestroy streamDestroy streamWaitEvent",
                _constant(None),
            ),
            "eventElapsedTime": elapsed_time,
        },
        releasing=("free", "freeHost"),
    )

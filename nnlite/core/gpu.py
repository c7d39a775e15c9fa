"""Whether a GPU can be used, and advice for when it cannot."""

import functools
from types import ModuleType
from typing import Any

from nnlite_kernels import interrupts


@functools.cache
def gpu_problem() -> str:
    """Why no GPU can be used, and what to do about it. It is empty if one can."""
    install = 'pip install "cupy-cuda12x[ctk]", or "cupy-cuda13x[ctk]" for CUDA 13'
    try:
        with interrupts.postponed():
            import cupy
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else f"failed to load ({error})"
        return f"CuPy {state}. Run {install}"
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            raise RuntimeError("none is visible")
    except RuntimeError as error:
        return (
            f"CuPy found no GPU ({error}). Check that nvidia-smi lists one, that its driver is new "
            "enough for this CuPy, and that CUDA_VISIBLE_DEVICES does not hide it"
        )
    try:
        cupy.cuda.nvrtc.getVersion()
        cupy.cuda.cublas  # noqa: B018  Naming it loads the library.
    except (ImportError, RuntimeError) as error:
        return f"CuPy cannot load NVRTC or cuBLAS ({error}). Install the CUDA Toolkit, or {install}"
    try:  # Headers are first missed here, and so is an NVRTC that is too old for the card.
        cupy.ones(1, "float16")
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if line), repr(error))
        return f"CuPy cannot compile a kernel ({cause}). Install the CUDA Toolkit, or {install}"
    return ""


@functools.cache
def advise_when_full(cupy: ModuleType) -> None:
    """Add what to do to CuPy's message for running out of memory."""
    allocate = cupy.cuda.get_allocator()

    def allocate_or_advise(size: int) -> Any:
        try:
            return allocate(size)
        except MemoryError as error:
            error.args = (
                f"{error} The GPU is full. Use a smaller batch or model, evaluate under no_grad(), "
                "and keep loss.detach() rather than the loss, which holds its whole graph",
            )
            raise

    cupy.cuda.set_allocator(allocate_or_advise)

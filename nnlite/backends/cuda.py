"""Switches for the GPU's products and attention. Each op has one kernel, in full float32."""

from types import SimpleNamespace

from nnlite.backends.cudnn import flags as sdp_kernel
from nnlite.cuda import is_available as is_built

__all__ = [
    "enable_cudnn_sdp",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "is_built",
    "sdp_kernel",
]

matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
    fp32_precision="none",
)


def enable_flash_sdp(enabled: bool) -> None:
    """A hint."""


enable_cudnn_sdp = enable_math_sdp = enable_mem_efficient_sdp = enable_flash_sdp

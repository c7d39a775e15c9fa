"""The switches of PyTorch's libraries. nnlite uses none of those, so each is only remembered."""

import sys

from nnlite import mps
from nnlite.backends import cuda, cudnn, mkldnn

__all__ = ["cuda", "cudnn", "mkl", "mkldnn", "mps", "openmp", "opt_einsum"]

mkl = openmp = opt_einsum = mkldnn
fp32_precision = "none"
sys.modules[f"{__name__}.mps"] = mps

"""The range of each dtype, as Python numbers, which widen no tensor that they meet."""

import numpy as np

from nnlite.core import dtypes
from nnlite.core.dtypes import DType

__all__ = ["finfo", "iinfo"]


class finfo:
    """The `min`, `max`, `eps`, `tiny` and `bits` of a float dtype, or of the default one."""

    def __init__(self, dtype: DType | None = None, /) -> None:
        dtype = dtypes.get_default_dtype() if dtype is None else dtypes.checked("finfo", dtype)
        if dtype.kind not in "fV":
            raise TypeError(f"finfo: got dtype {dtype}, expected a float dtype. Use iinfo")
        info = dtypes.float_info(dtype)
        self.min, self.max, self.eps = float(info.min), float(info.max), float(info.eps)
        self.tiny = self.smallest_normal = float(info.tiny)
        self.bits, self.resolution = info.bits, 10.0**-info.precision


class iinfo:
    """The `min`, `max` and `bits` of an integer dtype."""

    def __init__(self, dtype: DType, /) -> None:
        if dtypes.checked("iinfo", dtype).kind not in "iu":
            raise TypeError(f"iinfo: got dtype {dtype}, expected an integer dtype")
        info = np.iinfo(dtype)
        self.min, self.max, self.bits = int(info.min), int(info.max), info.bits

"""The one function that ops need and NumPy lacks."""

import math

import numpy as np

from nnlite.core.device import Array


def erf(array: Array) -> Array:
    """The error function, to full precision. On the host it is slow: GELU has its own kernel."""
    if isinstance(array, np.ndarray):
        values = np.fromiter(map(math.erf, array.ravel().tolist()), array.dtype, array.size)
        return values.reshape(array.shape)
    from cupyx.scipy import special

    result: Array = special.erf(array).astype(array.dtype, copy=False)
    return result

"""nnlite: a neural-network engine that you can read in an evening."""

# ruff: noqa: F403, F405  Each file of ops says which of its functions are public.

import importlib as _importlib
import typing as _typing
from math import inf as inf, nan as nan, pi as pi

from numpy import dtype as dtype

from nnlite import autograd as autograd, cuda as cuda, linalg as linalg, nn as nn, optim as optim
from nnlite.core import device as _device, dtypes as _dtypes
from nnlite.core.dtypes import *
from nnlite.core.grad_mode import *
from nnlite.core.random import Generator as Generator, manual_seed as manual_seed
from nnlite.core.tensor import Tensor as Tensor
from nnlite.core.threads import (
    get_num_threads as get_num_threads,
    set_num_threads as set_num_threads,
)
from nnlite.ops.activations import log_softmax as log_softmax, softmax as softmax
from nnlite.ops.arithmetic import *
from nnlite.ops.comparisons import *
from nnlite.ops.counting import *
from nnlite.ops.creation import *
from nnlite.ops.dense import relu as relu
from nnlite.ops.einsum import *
from nnlite.ops.elementwise import *
from nnlite.ops.indexing import *
from nnlite.ops.joining import *
from nnlite.ops.limits import *
from nnlite.ops.operands import Size as Size, is_tensor as is_tensor
from nnlite.ops.products import *
from nnlite.ops.ranking import *
from nnlite.ops.reductions import *
from nnlite.ops.sampling import *
from nnlite.ops.shapes import *
from nnlite.serialization import load as load, save as save

__version__ = "0.1.0"

device, bool = _device.Device, _dtypes.bool_
# PyTorch's other spellings.
float, double, half, int, long = float32, float64, float16, int32, int64
clip, concat = clamp, cat

if _typing.TYPE_CHECKING:
    from nnlite import (
        data as data,
        distributed as distributed,
        explain as explain,
        testing as testing,
        train as train,
        utils as utils,
        vision as vision,
    )
else:
    #: The larger subpackages load on first use, to keep `import nnlite` quick.
    _LAZY = ("data", "distributed", "explain", "testing", "train", "utils", "vision")
    _INNER = ("core", "ops", "serialization")
    __all__ = sorted({*_LAZY, *(n for n in dir() if n[0] != "_")} - {*_INNER})

    def __getattr__(name):
        if name in _LAZY:
            return _importlib.import_module(f"nnlite.{name}")
        raise AttributeError(f"module 'nnlite' has no attribute {name!r}")

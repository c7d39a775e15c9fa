"""nnlite: a neural-network engine that you can read in an evening."""

# ruff: noqa: F403, F405  Each file of ops says which of its functions are public.

import importlib as _importlib
import typing as _typing
from math import e as e, inf as inf, nan as nan, pi as pi

from numpy import dtype as dtype, newaxis as newaxis

from nnlite import (
    autograd as autograd,
    cpu as cpu,
    cuda as cuda,
    linalg as linalg,
    nn as nn,
    optim as optim,
    sparse as sparse,
    special as special,
)
from nnlite.amp import (
    GradScaler as GradScaler,
    autocast as autocast,
    get_autocast_dtype as get_autocast_dtype,
    is_autocast_enabled as is_autocast_enabled,
)
from nnlite.compiler import compile as compile
from nnlite.core import (
    absent as _absent,
    device as _device,
    dtypes as _dtypes,
    einops_backend as _einops_backend,
)
from nnlite.core.dtypes import *
from nnlite.core.grad_mode import *
from nnlite.core.memory_formats import *
from nnlite.core.printing import set_printoptions as set_printoptions
from nnlite.core.random import (
    Generator as Generator,
    default_generator as default_generator,
    manual_seed as manual_seed,
)
from nnlite.core.tensor import Tensor as Tensor
from nnlite.core.threads import (
    get_num_threads as get_num_threads,
    set_num_threads as set_num_threads,
)
from nnlite.ops import out as _out
from nnlite.ops.activations import log_softmax as log_softmax, softmax as softmax
from nnlite.ops.aliases import *
from nnlite.ops.arithmetic import *
from nnlite.ops.comparisons import *
from nnlite.ops.contractions import *
from nnlite.ops.conv2d import conv2d as conv2d
from nnlite.ops.convolution import (
    conv1d as conv1d,
    conv_transpose1d as conv_transpose1d,
    conv_transpose2d as conv_transpose2d,
)
from nnlite.ops.counting import *
from nnlite.ops.creation import *
from nnlite.ops.dense import relu as relu
from nnlite.ops.digits import *
from nnlite.ops.einsum import *
from nnlite.ops.elementwise import *
from nnlite.ops.elimination import lu_unpack as lu_unpack
from nnlite.ops.indexing import *
from nnlite.ops.joining import *
from nnlite.ops.layouts import *
from nnlite.ops.limits import *
from nnlite.ops.matrices import (
    cholesky as cholesky,
    cholesky_inverse as cholesky_inverse,
    cholesky_solve as cholesky_solve,
    det as det,
    logdet as logdet,
    matrix_exp as matrix_exp,
    matrix_power as matrix_power,
    slogdet as slogdet,
)
from nnlite.ops.max_pooling import max_pool1d as max_pool1d, max_pool2d as max_pool2d
from nnlite.ops.normalization import layer_norm as layer_norm
from nnlite.ops.old_matrices import *
from nnlite.ops.operands import Size as Size, is_tensor as is_tensor
from nnlite.ops.piecewise_linear import prelu as prelu
from nnlite.ops.placing import *
from nnlite.ops.pooling import avg_pool1d as avg_pool1d
from nnlite.ops.products import *
from nnlite.ops.quantiles import *
from nnlite.ops.ranking import *
from nnlite.ops.rearranging import pixel_shuffle as pixel_shuffle
from nnlite.ops.reductions import *
from nnlite.ops.sampling import *
from nnlite.ops.scans import *
from nnlite.ops.scatter_reductions import *
from nnlite.ops.searching import *
from nnlite.ops.shapes import *
from nnlite.ops.similarity import (
    cosine_similarity as cosine_similarity,
    pairwise_distance as pairwise_distance,
    pdist as pdist,
)
from nnlite.ops.smooth_activations import celu as celu, selu as selu
from nnlite.ops.sparse import *
from nnlite.ops.special import *
from nnlite.ops.statistics import *
from nnlite.ops.strides import *
from nnlite.ops.tensor_types import *
from nnlite.ops.trigonometry import *
from nnlite.ops.volumes import conv3d as conv3d
from nnlite.random import initial_seed as initial_seed, seed as seed
from nnlite.serialization import load as load, save as save
from nnlite.settings import *

__version__ = "0.1.0"

device, bool = _device.Device, _dtypes.bool_
# PyTorch's other spellings.
float, double, half, short, int, long = float32, float64, float16, int16, int32, int64
detach, clamp_, exp_, zero_ = Tensor.detach, Tensor.clamp_, Tensor.exp_, Tensor.zero_
relu_, sigmoid_, tanh_ = Tensor.relu_, Tensor.sigmoid_, Tensor.tanh_

_einops_backend.register()

if _typing.TYPE_CHECKING:
    from nnlite import (
        accelerator as accelerator,
        backends as backends,
        data as data,
        distributed as distributed,
        distributions as distributions,
        explain as explain,
        func as func,
        hub as hub,
        jit as jit,
        mps as mps,
        multiprocessing as multiprocessing,
        onnx as onnx,
        profiler as profiler,
        runs as runs,
        testing as testing,
        train as train,
        utils as utils,
        vision as vision,
        xpu as xpu,
    )
    from nnlite.capturing import capture as capture
    from nnlite.func import vmap as vmap

    bfloat16: _dtypes.DType
else:
    #: The larger subpackages load on first use, to keep `import nnlite` quick.
    _LAZY = (
        "accelerator",
        "backends",
        "data",
        "distributed",
        "distributions",
        "explain",
        "func",
        "hub",
        "jit",
        "onnx",
        "profiler",
        "runs",
        "testing",
        "train",
        "utils",
        "vision",
    )
    #: Modules that `import *` leaves out, some because they would hide Python's own.
    _UNLISTED = (
        "capturing",
        "core",
        "mps",
        "multiprocessing",
        "ops",
        "random",
        "serialization",
        "settings",
        "xpu",
    )
    __all__ = sorted({*_LAZY, "capture", "vmap", *(n for n in dir() if n[0] != "_")} - {*_UNLISTED})
    for _namespace in (vars(), vars(linalg), vars(special)):
        _out.accept_out(_namespace)

    def __getattr__(name):
        if name == "capture":
            return _importlib.import_module("nnlite.capturing").capture
        if name == "bfloat16":
            return _dtypes.named(name)
        if name in _LAZY or name in _UNLISTED:
            return _importlib.import_module(f"nnlite.{name}")
        if name == "vmap":
            return _importlib.import_module("nnlite.func").vmap
        raise AttributeError(_absent.message(f"nnlite.{name}"))

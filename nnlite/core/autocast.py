"""Mixed precision: the dtype that each op runs in, and the interceptor that casts its inputs.

The rules are PyTorch's, and go by the name of an op, or of a function that `ops/precision.py`
wraps. `nnlite.amp` is how a program switches them on.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nnlite.core.dtypes import DType, float32, is_half
from nnlite.core.grad_mode import mode
from nnlite.core.interception import Interceptor
from nnlite.core.nested import leaves, map_nested
from nnlite.core.op import Op, Options
from nnlite.core.primitives import CAST
from nnlite.core.tensor_base import TensorBase


def _by_device(both: str, cpu: str, cuda: str) -> dict[str, set[str]]:
    return {"cpu": {*both.split(), *cpu.split()}, "cuda": {*both.split(), *cuda.split()}}


#: Products, which gain the most from short numbers.
_NARROW = _by_device(
    """addbmm addmm attention baddbmm conv2d conv_transpose2d conv_transpose3d einsum linear lstm
    matmul prelu rnn vecdot""",
    cpu="",
    cuda="addmv addr gru mv",
)
#: What needs all the range or the digits of float32: losses, linear algebra, and more on a GPU.
_WIDE = _by_device(
    """against_probabilities binary_cross_entropy binary_cross_entropy_with_logits cdist
    cosine_embedding_loss cross_entropy ctc_loss hinge_embedding_loss huber_loss kl_div l1_loss
    margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss
    poisson_nll_loss prod smooth_l1_loss soft_margin_loss triplet_margin_loss linear_algebra""",
    cpu="adaptive_avg_pool3d avg_pool3d grid_sample",
    cuda="""acos asin cosh cosine_similarity cumprod cumsum erfinv exp expm1 group_norm interpolate
    layer_norm log log10 log1p log2 log_softmax logsumexp matrix_norm norm normalize pdist pow
    reciprocal rms_norm rsqrt sinh softmax softplus sum tan vector_norm""",
)
#: These take float32 weights beside a short input, and give the input's dtype.
_NORMS = {"batch_norm", "batch_norm_eval", "group_norm", "instance_norm", "layer_norm", "rms_norm"}


class _Autocast(Interceptor):
    """A thread has one at most. Blocks within blocks change its `dtypes`."""

    def __init__(self) -> None:
        self.dtypes: dict[str, DType] = {}

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        if op.kind == "effect" and op.name == "function":  # A user's forward is autocast too.
            return self.look_inside(op, inputs, options)
        if op.kind in ("effect", "view") or not self.dtypes:
            return op(*inputs, **options)
        return by_the_rules(self.dtypes, op.name, op, inputs, options)


def by_the_rules(
    dtypes: dict[str, DType],
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Options,
) -> Any:
    """Call `function` with its float tensors in the dtype that autocast gives to `name`."""
    floats = [x for x in leaves((args, kwargs), TensorBase) if is_eligible(x)]
    if not floats or (device := floats[0].device.type) not in dtypes:
        return function(*args, **kwargs)
    if name in _NARROW[device]:
        target = dtypes[device]
    elif name in _WIDE[device] or len({x.dtype for x in floats}) > 1:
        target = float32
    else:
        return function(*args, **kwargs)

    def cast(x: Any) -> Any:
        return CAST(x, dtype=target) if is_eligible(x) and x.dtype != target else x

    args, kwargs = map_nested(cast, (args, kwargs))
    result = function(*args, **kwargs)
    if name not in _NORMS or name in _WIDE[device] or floats[0].dtype == target:
        return result
    if type(result) is tuple:  # Batch norm's statistics keep their digits.
        return CAST(result[0], dtype=floats[0].dtype), *result[1:]
    return CAST(result, dtype=floats[0].dtype)


def is_eligible(x: Any) -> bool:
    """float64 was asked for, and is left alone."""
    return isinstance(x, TensorBase) and (x.array.dtype == float32 or is_half(x.array.dtype))


def _running() -> _Autocast | None:
    found = mode.interceptor
    while found is not None and not isinstance(found, _Autocast):
        found = found._outer
    return found


def current() -> dict[str, DType]:
    """The short dtype of each type of device for which autocast is on in this thread."""
    return running.dtypes if (running := _running()) else {}


@contextlib.contextmanager
def using(dtypes: dict[str, DType]) -> Iterator[None]:
    """A block in which `current()` is `dtypes`."""
    with contextlib.ExitStack() as stack:
        running = _running() or (stack.enter_context(_Autocast()) if dtypes else _Autocast())
        stack.callback(setattr, running, "dtypes", running.dtypes)
        running.dtypes = dtypes
        yield


def reconciles(tensors: Sequence[Any]) -> bool:
    """Whether these may differ in dtype, because the op that gets them will cast them."""
    return tensors[0].device.type in current() and all(map(is_eligible, tensors))

"""No public op lacks a row."""

import inspect
import operator

import nnlite
import nnlite.nn.functional as F
from tests.ops.rows import members
from tests.ops.table import TABLE
from tests.ops.test_in_place import EDITS
from tests.ops.test_sampling import DISTRIBUTIONS

#: What reads or sets a tensor's or the generator's state, and computes nothing.
NOT_OPS = """shape ndim dtype device is_cuda xp size dim element_size is_floating_point
is_contiguous requires_grad requires_grad_ is_leaf grad backward detach data register_hook
retain_grad cpu cuda item tolist numpy __init__ __cuda_array_interface__
__array__ __array_wrap__ __reversed__ storage untyped_storage apply_ resize
__dlpack__ __dlpack_device__ __getstate__
__hash__ __len__ __bool__ __float__ __int__ __index__ __format__ __repr__
share_memory_ is_shared
grad_fn retains_grad __deepcopy__ detach_ Size is_tensor get_rng_state set_rng_state"""
#: What test_old_spellings.py and test_sparse.py hold against PyTorch.
NOT_OPS += """ DoubleTensor HalfTensor IntTensor ShortTensor CharTensor BoolTensor new
set_default_tensor_type set_default_device get_default_device is_complex promote_types result_type
stride storage_offset data_ptr resize_ resize_as_ fill_diagonal_ pin_memory nbytes itemsize is_cpu
frombuffer is_signed is_pinned
get_device ndimension real sparse_coo_tensor to_sparse to_dense"""
#: PyTorch gives no array of it, so test_half.py and test_amp.py compare it.
NOT_OPS += " bfloat16"


def public_ops():
    for name in nnlite.__all__:
        home = getattr(inspect.unwrap(vars(nnlite).get(name)), "__module__", "")
        if home.startswith("nnlite.ops") and name not in NOT_OPS.split():
            yield name
    yield from (f"nn.functional.{name}" for name in F.__all__)
    yield from (f"linalg.{name}" for name in nnlite.linalg.__all__ if name != "LinAlgError")
    yield from (f"special.{name}" for name in nnlite.special.__all__)
    for name, member in members(nnlite.Tensor).items():
        private = name.startswith("_") and not name.endswith("__")
        is_code = inspect.isfunction(member) or isinstance(member, property)
        if is_code and not private and name not in NOT_OPS.split():
            yield f"Tensor.{name}"


def test_every_public_op_has_a_row():
    """Another name for the same function needs none of its own."""

    def function(path):
        return inspect.unwrap(operator.attrgetter(path)(nnlite))

    covered = {function(path) for op in [*TABLE, *EDITS, *DISTRIBUTIONS] for path in op.paths}
    missing = sorted(path for path in public_ops() if function(path) not in covered)
    assert not missing, f"add rows to tests/ops/table for {missing}"


def test_every_row_has_an_op():
    assert [op for op in [*TABLE, *EDITS, *DISTRIBUTIONS] if not op.paths] == []

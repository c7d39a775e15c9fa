"""The table of ops, on CuPy.

CuPy builds a kernel for each op, dtype and number of axes, and building is what takes the time. So
the checks that mix dtypes are left to `make test-deep`.
"""

import math
import re

import pytest

import nnlite
from tests.cuda import emulator, machine
from tests.ops import checks
from tests.ops.rows import find
from tests.ops.table import TABLE
from tests.ops.test_in_place import EDITS
from tests.support import DEPTH

QUICK = [checks.kernel, checks.errors]

#: These sort, or return a Python value or a shape that depends on the data. See docs/gpu.md.
WAITING = {
    *("sort", "argsort", "topk", "median", "unique"),
    *("allclose", "equal", "__contains__"),
    *("nonzero", "masked_select", "bincount", "one_hot", "__getitem__"),
    *("ctc_loss", "embedding_bag", "gaussian_nll_loss"),
    *("msort", "kthvalue", "mode", "nanmedian", "quantile", "nanquantile", "isin"),
    *("histc", "histogram", "argwhere", "unique_consecutive", "masked_scatter"),
    *("scatter_reduce", "index_reduce"),
    # LAPACK factorizes on the host.
    *("inverse", "det", "slogdet", "logdet", "matrix_exp", "matrix_power", "svd", "qr", "pinverse"),
    *("linalg.lu", "linalg.lu_factor", "linalg.lu_solve", "lu", "lu_solve", "lu_unpack"),
    *("svd_lowrank", "pca_lowrank"),
    *("linalg.inv", "linalg.solve", "linalg.cholesky", "linalg.cholesky_ex", "linalg.qr"),
    *("linalg.eigh", "linalg.eigvalsh", "linalg.svd", "linalg.svdvals", "linalg.pinv"),
    *("linalg.lstsq", "linalg.matrix_rank", "linalg.cond", "linalg.matrix_norm", "linalg.norm"),
}


#: These call functions of CUDA's own math library, which g++ does not have.
NOT_EMULATED = re.compile(r"erfinv_?|i0_?|special\.(erfcx|i0e|i1e?|(log_)?ndtri?)")


@pytest.fixture(autouse=True)
def runnable(op):
    if not machine.has_gpu() and NOT_EMULATED.fullmatch(op.name):
        pytest.skip("the emulator lacks this function")


@pytest.fixture(autouse=True)
def fewer_examples(monkeypatch):
    monkeypatch.setattr(checks, "DEPTH", math.ceil(DEPTH / 50))


@pytest.mark.parametrize("check", QUICK if DEPTH == 1 else checks.CHECKS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("op", TABLE, ids=repr)
def test_op(op, check):
    check(op, "cuda")


@pytest.mark.parametrize("check", QUICK[:1] if DEPTH == 1 else [checks.kernel, checks.parity])
@pytest.mark.parametrize("op", EDITS, ids=repr)
def test_edit_in_place(op, check):
    check(op, "cuda")


@machine.emulated_only
@pytest.mark.parametrize("op", [op for op in TABLE if op.name not in WAITING], ids=repr)
def test_it_never_waits(op):
    def check(path, call, kind):
        if op.name == "nnlite.where" and len(call.args) == 1:  # This form is `nonzero`.
            return
        with emulator.counting() as used:
            results = checks.flatten(op.run(find(nnlite, path), *call.args, **call.kwargs))
            for result in results:
                if nnlite.is_tensor(result) and result.requires_grad:
                    result.backward(nnlite.ones_like(result), retain_graph=True)
        assert not used["waits"]

    checks.each_example(op, "cuda", 2, [checks.SINGLE], check)

"""Each row of the op table agrees with ONNX Runtime, or is refused."""

import contextlib
import zlib

import numpy as np

import nnlite
from nnlite.core.nested import leaves
from nnlite.core.random import seeded_globals
from tests.onnx_export.support import run
from tests.ops.checks import ERRORS
from tests.ops.rows import DTYPES, Draw, find
from tests.ops.table import TABLE
from tests.support import DEPTH

KINDS = [{}, {"ties": True, "dtypes": [d for d in DTYPES if d.kind != "f" or d.itemsize == 4]}]


def exports(op, seed):
    """None if the example is no function from tensors to tensors."""
    rng = np.random.default_rng([zlib.crc32(op.name.encode()), seed])
    draw = Draw(rng, nnlite.float32, **KINDS[seed % 2])
    call = op.draw(draw).map(lambda x: x.detach().clone())
    on_tensor = call.args and nnlite.is_tensor(call.args[0])
    path = draw.pick(*[p for p in op.paths if on_tensor or not p.startswith("Tensor.")])

    def model(*tensors):
        given = iter(tensors)
        args, kwargs = call.map(lambda _: next(given))
        with seeded_globals(0):
            return op.run(find(nnlite, path), *args, **kwargs)

    expected = []
    with contextlib.suppress(*ERRORS):
        expected = leaves(model(*[x.clone() for x in call.tensors()]), nnlite.Tensor)
    if not expected:
        return None
    try:
        proto = nnlite.onnx.export(model, tuple(call.tensors()))
    except nnlite.onnx.ExportError:
        return False
    for a, b in zip(run(proto, *call.tensors()), expected, strict=True):
        np.testing.assert_allclose(a, b.numpy(), 1e-4, 1e-4, strict=True, err_msg=f"{path} {call}")
    return True


def test_the_table():
    found = [exports(op, i + seed) for i, op in enumerate(TABLE) for seed in range(DEPTH)]
    assert found.count(True) > 2 * found.count(False)

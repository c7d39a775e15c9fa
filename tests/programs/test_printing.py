"""Tensors print as PyTorch's do."""

import numpy as np
import pytest

import nnlite

torch = pytest.importorskip("torch")


def arrays():
    rng = np.random.default_rng(0)
    for shape in [(), (0,), (2, 0), (3,), (40,), (2, 17), (2, 2, 2, 3), (1001,), (8, 2, 70)]:
        noise = np.asarray(rng.standard_normal(shape))
        holes = rng.choice([1, 1, 1, 0, np.nan, -np.inf], shape)
        for values in (noise, noise * 1e-5, (noise * 30).round(), noise.round() * 1e9, noise * 0):
            yield from (
                np.asarray(x, "float32") for x in (values, np.where(holes == 1, values, holes))
            )
        yield from (np.asarray(abs(noise) * 90, t) for t in ("f8", "f2", "i8", "i4", "u1"))
        yield np.asarray(noise > 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": 2, "linewidth": 40},
        {"sci_mode": False},
        {"sci_mode": True},
        {"profile": "short", "threshold": 5},
    ],
    ids=str,
)
def test_text_is_the_same(options):
    try:
        for engine in (nnlite, torch):
            engine.set_printoptions(**options)
        for i, array in enumerate(arrays()):
            needs = array.dtype.kind == "f" and i % 3 == 0
            ours, theirs = (repr(e.tensor(array, requires_grad=needs)) for e in (nnlite, torch))
            if array.dtype.name in ("float32", "int64", "bool") and array.size:
                assert ours == theirs
            else:  # A dtype's name is shorter here, so it may fit on the line before.
                assert ours.split() == theirs.replace("torch.", "").split()
    finally:
        for engine in (nnlite, torch):
            engine.set_printoptions(profile="default")

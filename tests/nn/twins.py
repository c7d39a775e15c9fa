"""Running the same code on nnlite and on PyTorch, and comparing what comes back."""

import numpy as np

import nnlite


def leaves(value):
    """The tensors in a nest of tuples and lists."""
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [value] if hasattr(value, "requires_grad") else []


def tensors(engine, value, dtype):
    """Arrays, however nested, as an engine's tensors. Floats take `dtype` and need gradients."""
    if isinstance(value, tuple):
        return tuple(tensors(engine, item, dtype) for item in value)
    if isinstance(value, dict):
        return {name: tensors(engine, item, dtype) for name, item in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind != "f":
        return engine.tensor(value)
    return engine.tensor(value.astype(dtype), requires_grad=True)


def backpropagate(engine, outputs):
    """Send back a gradient that differs from element to element, and is the same every time."""
    stream = np.random.default_rng(1)
    terms = [
        (y * engine.tensor(stream.normal(size=tuple(y.shape))).to(y.dtype)).sum()
        for y in leaves(outputs)
        if y.requires_grad
    ]
    sum(terms).backward()


def assert_same(ours, theirs, tolerance=1e-10):
    """Two equally long lists of tensors agree in shape, dtype and value. None matches None."""
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine is None) == (other is None)
        if mine is not None:
            assert isinstance(mine, nnlite.Tensor)
            np.testing.assert_allclose(
                mine.numpy(), other.detach().numpy(), tolerance, tolerance, strict=True
            )


def arrays_of(module):
    """The state of either engine's module, in a form that nnlite loads."""
    return {name: x.numpy() for name, x in module.state_dict().items()}


def assert_same_distribution(ours, theirs):
    """Two equally large samples pass the Kolmogorov–Smirnov test, and have the same spread."""
    a, b = np.sort(ours, None), np.sort(theirs, None)
    points = np.concatenate([a, b])
    gap = np.abs(a.searchsorted(points, "right") - b.searchsorted(points, "right")).max() / a.size
    assert gap <= (3.2 / np.sqrt(a.size) if b.std() else 0)  # By chance: once in 10,000 tries.
    assert abs(a.std() - b.std()) <= 4 / np.sqrt(a.size) * b.std()

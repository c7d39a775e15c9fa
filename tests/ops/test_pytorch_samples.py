"""Every name that nnlite has, on PyTorch's own samples: values, dtypes and gradients."""

import contextlib
import functools
import itertools
import operator
import re
import warnings

import numpy as np
import pytest

import nnlite
from nnlite.core.nested import leaves
from tests.ops import checks

#: So many entries agree on every sample, at least.
AGREEING = 400
#: Beyond float64, only so many samples of an entry are run, to keep the test short.
IN_OTHER_DTYPES = 40

#: Their values are drawn at random, or are not set.
NOT_DETERMINISTIC = re.compile(
    r"rand.*|normal.*|bernoulli|multinomial|uniform|cauchy|exponential|geometric|log_normal"
    r"|(new_)?empty.*|resize_.*|.*_lowrank|.*dropout.*|.*rrelu|.*fractional_max_pool.*"
)
NOT_REAL_AND_DENSE = re.compile(r".*complex|sparse\..*|to_sparse|.*triton_optimized|imag")

#: Samples that nnlite refuses, and so entries that do not count: their names, what the error
#: says, and why.
REFUSED = [
    (r"nn\.functional\..*", "expected one float dtype", "layers take floats only"),
    ("nn.functional.batch_norm", "shape (0,)", "an input with no axis for channels"),
    ("__rpow__", "to a negative power", "PyTorch's integer 2 ** -1 is silently 0"),
]


def _signless(f, *args, **options):
    """Vectors are defined up to their signs, and only as many as there are values."""
    u, s, v = (result := f(*args, **options))
    v = v.mT if hasattr(result, "Vh") else v
    return u[..., : s.shape[-1]].abs(), s, v[..., : s.shape[-1]].abs()


def _stable(f, x, dim=-1, descending=False, stable=True):
    return f(x, dim=dim, descending=descending, stable=True)


def _without_dropout(f, *args, **options):
    return f(*args, **options | {"training": False})


def _triangle(factor, upper=False):
    """The rest is never read. PyTorch gives it a gradient all the same."""
    return factor.triu() if upper else factor.tril()


#: How to call the function `f` of either library, where a sample is not its plain arguments, or
#: where a part of the result is not defined.
CALLS = {
    "where": lambda f, x, condition, other: f(condition, x, other),
    "einsum": lambda f, tensors, equation: f(equation, tensors),
    "polygamma": lambda f, x, n: f(n, x),
    "special.polygamma": lambda f, x, n: f(n, x),
    "nn.functional.embedding": lambda f, weight, index, **options: f(index, weight, **options),
    "nn.functional.embedding_bag": lambda f, weight, index, **options: f(index, weight, **options),
    "bfloat16": lambda f, x, **options: f(x, **options).float(),  # PyTorch exports no such array.
    "zero_": lambda f, x: x.clone().zero_(),
    "fill": lambda f, x, value: x.clone().fill_(value),
    "broadcast_shapes": lambda f, *shapes: tuple(f(*shapes)),
    "as_strided/partial_views": lambda f, x, *args, **at: f(
        x.detach().repeat(2)[5:15], *args, **at
    ),
    "linalg.pinv/singular": lambda f, a, b: f(a @ b.mT),
    "linalg.pinv/hermitian": lambda f, x, **options: f(x + x.mT, **options),
    "nn.functional.multi_head_attention_forward": _without_dropout,
    "sort": _stable,
    "argsort": _stable,
    "topk": lambda f, *args, **options: f(*args, **options).values,
    "kthvalue": lambda f, *args, **options: f(*args, **options).values,
    "mode": lambda f, *args, **options: f(*args, **options).values,
    "svd": _signless,
    "linalg.svd": _signless,
    "linalg.eigh": lambda f, *args, **options: [x.abs() for x in f(*args, **options)],
    "cholesky_inverse": lambda f, x, **upper: f(_triangle(x, **upper), **upper),
    "cholesky_solve": lambda f, b, x, **upper: f(b, _triangle(x, **upper), **upper),
}


def name_of(entry):
    return "/".join(filter(None, [entry.name, entry.variant_test_name]))


def function_for(library, entry):
    """The function, or else the method, or None."""
    name = {"__rdiv__": "__rtruediv__", "fill": "fill_"}.get(entry.name, entry.name)
    for path in (name, f"Tensor.{name}"):
        with contextlib.suppress(AttributeError):
            if callable(found := checks.find(library, path)):
                return found
    return None


def converted(change, value):
    """`map_nested`, which takes a shape for a plain tuple."""
    if isinstance(value, dict):
        return {key: converted(change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(converted(change, x) for x in value)
    return change(value)


def from_torch(torch, x):
    if torch.is_tensor(x):
        return nnlite.from_numpy(x.detach().numpy().copy()).requires_grad_(x.requires_grad)
    if isinstance(x, torch.dtype | torch.memory_format | torch.layout):
        return getattr(nnlite, str(x).removeprefix("torch."))
    if isinstance(x, torch.nn.Module):
        return getattr(nnlite.nn, type(x).__name__)()
    return str(x) if isinstance(x, torch.device) else x


def fresh(torch, x):
    """A leaf of its own, in row-major memory as nnlite's is."""
    if not torch.is_tensor(x):
        return x
    return x.detach().clone(memory_format=torch.contiguous_format).requires_grad_(x.requires_grad)


def results_of(function, entry, call):
    run = CALLS.get(name_of(entry)) or CALLS.get(entry.name, operator.call)
    return run(function, *call[0], **call[1])


def is_real_and_deterministic(torch, call):
    kinds = [
        str(x if isinstance(x, torch.dtype) else getattr(x, "dtype", type(x))) for x in leaves(call)
    ]
    return not re.search("complex|bfloat|float8", " ".join(kinds)) and not call[1].get("dropout_p")


def compare(torch, entry, theirs):
    """Assert that a sample agrees. If nnlite refuses it, return the error."""
    ours, order = (
        converted(functools.partial(from_torch, torch), theirs),
        int(entry.supports_autograd),
    )
    results = results_of(function_for(torch, entry), entry, theirs)
    try:
        expected = checks.outcome(torch, results, theirs, order)
    except RuntimeError:  # PyTorch has no derivative here.
        expected = checks.outcome(torch, results, theirs, order := 0)
    try:
        results = results_of(function_for(nnlite, entry), entry, ours)
    except checks.ERRORS as error:
        return error
    assert_agree(
        checks.outcome(nnlite, results, ours, order), expected, leaves(ours, nnlite.Tensor)
    )
    return None


def assert_agree(actual, expected, inputs):
    arrays = [x.numpy() for x in inputs] + [x for x in expected.values if hasattr(x, "dtype")]
    width = min([x.itemsize for x in arrays if x.dtype.kind == "f"], default=8)
    tolerance = {2: 1e-2, 4: 1e-4, 8: 1e-7}[width]
    for what, own, theirs in zip(expected._fields, actual, expected, strict=True):
        assert len(own) == len(theirs), f"got {len(own)} {what}, expected {len(theirs)}"
        for a, b in zip(own, theirs, strict=True):
            if not isinstance(b, np.ndarray):
                assert a == b, f"got {a}, expected {b}"
                continue
            assert (a.dtype, a.shape) == (b.dtype, b.shape), (
                f"{what}: {a.dtype}{a.shape}, {b.dtype}{b.shape}"
            )
            if not np.array_equal(a, b):
                assert b.dtype.kind == "f", f"{what}: got {a}, expected {b}"
                np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=what)


def calls_of(torch, entry):
    """Every sample in float64, with gradients; and the first of those in the other dtypes.

    Rounding is magnified in linear algebra, so that is left to float64.
    """
    is_algebra = re.match(r"linalg\.|matrix_exp|p?inverse|svd|qr|cholesky", entry.name)
    dtypes = [torch.float64, *[torch.float32] * (not is_algebra), torch.int64, torch.bool]
    for i, dtype in enumerate(d for d in dtypes if d in entry.supported_dtypes("cpu")):
        with_gradients = entry.supports_autograd and dtype is torch.float64
        samples = entry.sample_inputs("cpu", dtype, with_gradients)
        for sample in itertools.islice(samples, IN_OTHER_DTYPES if i else None):
            given = ((sample.input, *sample.args), sample.kwargs)
            call = converted(functools.partial(fresh, torch), given)
            if is_real_and_deterministic(torch, call):
                yield sample, call


def verdict(torch, entry):
    """How many samples were compared, how many of them were refused as listed, and the faults."""
    count, refused, faults = 0, 0, []
    for sample, call in calls_of(torch, entry):
        count += 1
        try:
            error = compare(torch, entry, call)
        except Exception as fault:
            faults.append(f"{sample.summary()}: {fault!r}")
            continue
        if error is not None and is_listed(entry, error):
            refused += 1
        elif error is not None:
            faults.append(f"{sample.summary()} is refused: {error!r}")
    return count, refused, faults


def is_listed(entry, error):
    return any(
        re.fullmatch(names, name_of(entry)) and text in str(error) for names, text, _ in REFUSED
    )


def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return [
        entry
        for entry in op_db
        if function_for(nnlite, entry)
        and not NOT_DETERMINISTIC.fullmatch(name_of(entry))
        and not NOT_REAL_AND_DENSE.fullmatch(name_of(entry))
    ]


def test_no_entry_is_wrong_and_enough_agree_on_every_sample():
    torch = pytest.importorskip("torch")
    pytest.importorskip("expecttest")
    with warnings.catch_warnings(action="ignore"):
        verdicts = {name_of(entry): verdict(torch, entry) for entry in entries()}
    assert {name: faults[:2] for name, (_, _, faults) in verdicts.items() if faults} == {}
    agreeing = [name for name, (count, refused, _) in verdicts.items() if count and not refused]
    print(f"{len(agreeing)} of {len(verdicts)} entries agree on every sample")
    assert len(agreeing) >= AGREEING

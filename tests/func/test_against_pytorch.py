"""Each program runs on both libraries, in float64, and must give the same nest of results."""

import functools
import itertools
import warnings

import numpy as np
import pytest

import nnlite
from nnlite.core.nested import leaves, map_nested

torch = pytest.importorskip("torch")


def agree(program):
    def run(T):
        rng = np.random.default_rng(0)
        results = program(T, lambda *shape: T.tensor(rng.normal(size=shape)))
        return map_nested(lambda y: (y.detach().numpy(), y.requires_grad), results)

    with warnings.catch_warnings(action="ignore"):
        expected = run(torch)
    actual = run(nnlite)
    assert map_nested(np.shape, actual) == map_nested(np.shape, expected)
    for a, b in zip(leaves(actual), leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, 1e-8, 1e-9)


def edits(T, x):
    y = x * 1
    row, flat = y[..., :1], y.view(-1)
    y.mul_(x.sum())
    row.sin_()
    z = T.zeros_like(x)
    early = z[..., 1:]
    z[..., -1] = flat[0] * x.sum()
    z += y
    z[T.tensor([1, 0])] = x.cos()
    z[..., :1] *= 3
    return z * early.sum() + flat.sum()


def stops(T, x):
    with T.no_grad():
        scale = x * 2
    return x.sin() * scale + x.detach() * x.exp()


def layers(T, x):
    F, w = T.nn.functional, x.sum() * T.arange(8).double().reshape(2, 1, 2, 2).cos()
    images = F.conv2d(
        (x[:, None] * x.reshape(-1)[:2] + x[:, None] ** 2).reshape(1, 1, 2, -1),
        w,
        x.flatten()[:2],
        padding=1,
    )
    return F.max_pool2d(images.tanh(), 2).flatten().softmax(0).reshape(2, -1)[:, 0] * x


FUNCTIONS = [edits, stops, layers]
#: Each turns a function of a vector into another.
TRANSFORMS = {
    "grad": lambda T, f: T.func.grad(lambda x: f(x).sin().sum()),
    "jvp": lambda T, f: lambda x: T.func.jvp(f, (x,), (x.cos(),))[1],
    "vjp": lambda T, f: lambda x: T.func.vjp(f, x)[1](x.cos())[0],
    "vmap": lambda T, f: lambda x: T.vmap(f, 1)(T.stack([x, x * x, -x], 1)).sin().sum(0),
    "jacrev": lambda T, f: lambda x: T.func.jacrev(f)(x) @ x,
    "jacfwd": lambda T, f: lambda x: x @ T.func.jacfwd(f)(x),
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("names", list(itertools.product(TRANSFORMS, repeat=2)), ids="-".join)
def test_any_two_nest_and_backward_goes_through_them(names, function):
    def program(T, randn):
        outer, inner = (TRANSFORMS[name] for name in names)
        if T is torch and function is edits and names == ("jacfwd", "jacfwd"):  # It raises.
            inner = lambda T, f: lambda x: x @ T.func.jacrev(f)(x)  # noqa: E731
        f = outer(T, inner(T, lambda x: function(T, x)))
        x = randn(2)
        plain = f(x)
        with T.no_grad():
            quiet = f(x.requires_grad_())
        f(x).sum().backward()
        return plain, quiet.detach(), x.grad

    agree(program)


@pytest.mark.parametrize(
    "names", list(itertools.product(["grad", "jvp", "vmap"], repeat=3)), ids="-".join
)
def test_three_deep_with_closures_over_outer_variables(names):
    def program(T, randn):
        a, b, c = (TRANSFORMS[name] for name in names)
        return a(T, lambda x: x * b(T, lambda y: c(T, lambda z: edits(T, x * y.sin() * z))(y))(x))(
            randn(2)
        )

    agree(program)


def test_containers_and_options():
    def program(T, randn):
        def f(p, scale, q, *, shift):
            y = {"a": (p["w"] @ q[0]).tanh() * scale, "b": [q[1].sum() + shift]}
            return y, {"seen": p["w"] * 2}

        def total(*args, **kwargs):
            y, aux = f(*args, **kwargs)
            return y["a"].sum() * y["b"][0], aux

        args, func = ({"w": randn(2, 3), "unused": randn(1)}, 2.0, (randn(3), randn())), T.func
        y, pull, aux = func.vjp(lambda p, q: f(p, 2, q, shift=1), args[0], args[2], has_aux=True)
        return [
            func.grad(total, (0, -1), has_aux=True)(*args, shift=1),
            func.grad_and_value(total, 2, has_aux=True)(*args, shift=1),
            func.jacrev(lambda *a: f(*a, shift=1), (2, 0), has_aux=True, chunk_size=2)(*args),
            func.jacfwd(lambda *a: f(*a, shift=1), (2, 0), has_aux=True)(*args),
            func.hessian(lambda *a: total(*a, shift=1)[0], (0, 2))(*args),
            func.jvp(lambda q: f(args[0], 2, q, shift=1), args[2:], args[2:], has_aux=True),
            (y, pull(y), aux),
        ]

    agree(program)


@pytest.mark.parametrize("chunk_size", [None, 1, 3])
def test_vmaps_dims(chunk_size):
    def program(T, randn):
        def f(p, n, w, *, k):
            return {"y": p["a"][:, None] * p["b"] * n, "z": (w * k, p["a"].sum())}

        dims = ({"a": -1, "b": None}, None, None), {"y": 1, "z": (0, -1)}
        mapped = T.vmap(f, *dims, chunk_size=chunk_size)
        return mapped({"a": randn(2, 4), "b": randn(3)}, 2, randn(5), k=3)

    agree(program)


def test_indices_of_each_sample():
    def program(T, randn):
        def f(x, i, v):
            y = x.clone()
            y[:, i, :, i] = v.sum()
            y[:, i] += v[:, None, None]
            y[:, :, i[:, None], i] *= v
            return y[:, i, :, i].sin().sum() + y[:, :, i[:, None], i].cos().sum() + y[0, i].sum()

        both = T.func.grad_and_value(f, (0, 2))
        data = randn(3, 2, 3, 4, 3), T.tensor([[0, 1], [2, 0], [1, 2]]), randn(3, 2)
        if T is torch:  # Its vmap raises on these.
            return map_nested(lambda *ys: T.stack(ys), *map(both, *data))
        return T.vmap(both)(*data)

    agree(program)


def network(T, randn):
    nn = T.nn
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16, 5), nn.LayerNorm(5), nn.Linear(5, 3)),
    ).double()
    for weight in model.parameters():
        weight.data = randn(*weight.shape)
    return model


def test_per_sample_gradients_and_a_step_through_them():
    def program(T, randn):
        model = network(T, randn).eval()

        def loss(weights, x, label):
            scores = T.func.functional_call(model, weights, x[None])
            return T.nn.functional.cross_entropy(scores, label[None])

        data = randn(3, 2, 4, 4), T.tensor([0, 2, 1])
        gradient = functools.partial(T.func.grad(loss), dict(model.named_parameters()))
        if T is torch:  # Here a backward pass through its vmap differs from one through its loop.
            grads = map_nested(lambda *ys: T.stack(ys), *map(gradient, *data))
        else:
            grads = T.vmap(gradient)(*data)
        sum(g.square().sum() for g in grads.values()).backward()
        return grads, [w.grad for w in model.parameters()]

    agree(program)


def test_an_ensemble_trains_with_its_own_running_statistics():
    def program(T, randn):
        models = [network(T, randn) for _ in range(3)]
        weights, buffers = T.func.stack_module_state(models)
        run = T.vmap(lambda *state, x: T.func.functional_call(models[0], state, x, strict=True))
        y = run(weights, buffers, x=randn(4, 2, 4, 4))
        y.square().sum().backward()
        return y, buffers, [w.grad for w in weights.values()], dict(models[0].state_dict())

    agree(program)


def test_tied_weights():
    def program(T, randn):
        model = T.nn.Sequential(T.nn.Linear(2, 2, False), T.nn.Linear(2, 2, False)).double()
        model[0].weight.data = randn(2, 2)
        model[1].weight = model[0].weight
        given, x = {"1.weight": randn(2, 2)}, randn(2)
        tied = [T.func.functional_call(model, given, x, tie_weights=tie) for tie in (True, False)]
        return tied, model(x)

    agree(program)


def test_log_densities():
    def program(T, randn):
        def log_density(mean, x):
            return T.distributions.Normal(mean, mean.exp()).log_prob(x).sum()

        return T.vmap(T.func.grad(log_density))(randn(3, 2), randn(3, 2))

    agree(program)

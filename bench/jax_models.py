"""The workloads in JAX: one jitted function for the whole step, with donated buffers."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from workloads import ADAM_RATE, SGD_OPTIONS, WORKLOADS, Batches, Step, Weights


def _dropout(h: Any, key: Any) -> Any:
    return h if key is None else h * jax.random.bernoulli(key, 0.5, h.shape) * 2


def _convolve(h: Any, weight: Any, bias: Any, padding: str) -> Any:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(h, weight, (1, 1), padding, dimension_numbers=layout) + bias


def _dense(params: list[Any], h: Any, key: Any) -> Any:
    for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
        h = jax.nn.relu(h @ weight + bias)
    return _dropout(h, key) @ params[-2] + params[-1]


def _cnn(params: list[Any], h: Any, key: Any) -> Any:
    h = h.transpose(0, 2, 3, 1)
    for i in (0, 2):
        h = jax.nn.relu(_convolve(h, params[i], params[i + 1], "SAME"))
        n, rows, columns, channels = h.shape
        h = h.reshape(n, rows // 2, 2, columns // 2, 2, channels).max((2, 4))
    return _dense(params[4:], h.transpose(0, 3, 1, 2).reshape(len(h), -1), key)


def _vgg7(params: list[Any], h: Any, key: Any) -> Any:
    h = h.transpose(0, 2, 3, 1)
    for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
        h = jax.nn.leaky_relu(_convolve(h, weight, bias, "VALID"), 0.1)
    return _convolve(h, params[-2], params[-1], "VALID").transpose(0, 3, 1, 2)


def _lstm(params: list[Any], words: Any, key: Any) -> Any:
    table, w_input, w_hidden, b_input, b_hidden, w_head, b_head = params

    def cell(state: tuple[Any, Any], gates: Any) -> tuple[tuple[Any, Any], Any]:
        h, c = state
        i, f, g, o = jnp.split(gates + h @ w_hidden, 4, -1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    start = jnp.zeros((len(words), len(w_hidden)))
    _, states = jax.lax.scan(cell, (start, start), table[words.T] @ w_input + (b_input + b_hidden))
    return states.swapaxes(0, 1).reshape(-1, len(w_hidden)) @ w_head + b_head


MODELS = {"cnn": _cnn, "vgg7": _vgg7, "lstm": _lstm}


def make_jax_step(name: str, weights: Weights, batches: Batches) -> Step:
    workload, model = WORKLOADS[name], MODELS.get(name, _dense)
    params = [
        jnp.asarray(w if "embedding" in key else w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T)
        for key, w in weights.items()
    ]
    if workload.optimizer == "sgd":
        optimizer = optax.sgd(SGD_OPTIONS["lr"], SGD_OPTIONS["momentum"])
    else:
        optimizer = optax.adam(ADAM_RATE)

    def loss_of(params: list[Any], x: Any, y: Any, key: Any) -> Any:
        output = model(params, x, key)
        if isinstance(workload.target, int):
            return optax.softmax_cross_entropy_with_integer_labels(output, y).mean()
        return ((output - y) ** 2).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: tuple[Any, Any], x: Any, y: Any, key: Any) -> tuple[Any, Any, Any]:
        params, moments = state
        key, mask_key = (None, None) if key is None else jax.random.split(key)
        loss, grads = jax.value_and_grad(loss_of)(params, x, y, mask_key)
        changes, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(params, changes), moments), key, loss

    state = (params, optimizer.init(params))
    key = jax.random.key(0) if workload.dropout else None
    feed = itertools.cycle([(jnp.asarray(x), jnp.asarray(y)) for x, y in batches])

    def step(dropout: bool = True) -> Any:
        nonlocal state, key
        state, new_key, loss = update(state, *next(feed), key if dropout else None)
        key = new_key if dropout else key
        return loss.block_until_ready()

    return step

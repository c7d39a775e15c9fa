"""One training step in each engine, written as its users would write it."""

import itertools
from collections.abc import Callable
from typing import Any

from workloads import EVERY_WORKLOAD, Batches, Step, Weights

EAGER = ("torch-eager", "torch-tuned")
PYTORCH = (*EAGER, "torch-compile")
PEERS = (*PYTORCH, "jax")
ENGINES = ("nnlite", "nnlite-captured", "nnlite-plain", *PEERS)


def make_step(
    engine: str, name: str, weights: Weights, batches: Batches, threads: int, autocast: bool = False
) -> Step:
    if engine == "jax":
        from jax_models import make_jax_step

        return make_jax_step(name, weights, batches)
    lib: Any = __import__(engine.partition("-")[0])
    lib.set_num_threads(threads)
    if engine == "nnlite-plain":
        from nnlite_kernels import settings

        settings.enabled = False

    workload = EVERY_WORKLOAD[name]
    model, loss_function = workload.build(lib.nn), workload.loss(lib.nn)
    model.load_state_dict({key: lib.from_numpy(value) for key, value in weights.items()})
    tensors = [(lib.from_numpy(x), lib.from_numpy(y)) for x, y in batches]
    options = {}
    if engine in ("torch-tuned", "torch-compile"):
        lib.set_flush_denormal(True)
        options = {"fused": True}
        if len(workload.shape) == 4:
            model = model.to(memory_format=lib.channels_last)
            tensors = [(x.to(memory_format=lib.channels_last), y) for x, y in tensors]
    optimizer = workload.make_optimizer(lib.optim, model.parameters(), **options)
    model.train(workload.optimizer is not None)
    dropouts = [layer for layer in model.modules() if type(layer).__name__ in ("Dropout", "Noise")]
    feed = itertools.cycle(tensors)

    def plain_forward(x: Any, y: Any) -> Any:
        return loss_function(model(x), y)

    if autocast:
        plain_forward = lib.autocast("cpu")(plain_forward)
    fast_forward = lib.compile(plain_forward) if engine == "torch-compile" else plain_forward

    def train(forward: Callable[..., Any], x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss

    def whole_step(x: Any, y: Any) -> Any:
        return train(fast_forward, x, y)

    if engine == "nnlite-captured" and workload.optimizer is None:
        fast_forward = lib.capture(plain_forward)
    fast_step = lib.capture(whole_step) if engine == "nnlite-captured" else whole_step

    def step(dropout: bool = True) -> Any:
        if workload.optimizer is None:
            with lib.inference_mode():
                return fast_forward(*next(feed))
        if dropout or not dropouts:
            return fast_step(*next(feed))
        dropouts[0].eval()
        loss = train(plain_forward, *next(feed))
        dropouts[0].train()
        return loss

    return step

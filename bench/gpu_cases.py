"""What `cpu_vs_gpu.py` times: single ops, forward and backward, and whole training steps."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from workloads import WORDS, WORKLOADS, make_batches

import nnlite

#: Each op's layer, from `nnlite.nn` or `torch.nn`, and the shape of one sample.
OPS: dict[str, tuple[Callable[[Any], Any], tuple[int, ...]]] = {
    "op:linear": (lambda nn: nn.Linear(1024, 1024), (1024,)),
    "op:conv2d": (lambda nn: nn.Conv2d(32, 64, 3, padding=1), (32, 14, 14)),
    "op:max_pool2d": (lambda nn: nn.MaxPool2d(2), (32, 14, 14)),
    "op:relu": (lambda nn: nn.ReLU(), (4096,)),
    "op:batch_norm": (lambda nn: nn.BatchNorm2d(32), (32, 14, 14)),
    "op:layer_norm": (lambda nn: nn.LayerNorm(512), (8, 512)),
    "op:cross_entropy": (lambda nn: nn.CrossEntropyLoss(), (1000,)),
    "op:embedding": (lambda nn: nn.Embedding(WORDS, 128), (16,)),
    "op:lstm": (lambda nn: nn.LSTM(128, 128, batch_first=True), (16, 128)),
}
STEPS = ("small", "mlp", "cnn", "lstm", "resnet18")


class Job(NamedTuple):
    #: Runs it for the first time, and returns tensors on which every engine must agree.
    results: Callable[[], list[Any]]
    call: Callable[[], Any]


def sample_size(name: str) -> int:
    return math.prod(OPS[name][1] if name in OPS else WORKLOADS[name].shape[1:])


def uses_cudnn(name: str) -> bool:
    model = (OPS[name][0] if name in OPS else WORKLOADS[name].build)(nnlite.nn)
    return any(isinstance(x, nnlite.nn.Conv2d | nnlite.nn.LSTM) for x in model.modules())


def make_job(name: str, batch: int, lib: Any, device: str) -> Job:
    """`lib` is nnlite or torch. Both get the same weights and data, already on the device."""
    return (_op if name in OPS else _step)(name, batch, lib, device)


def _model(build: Callable[[Any], Any], lib: Any, device: str) -> Any:
    nnlite.manual_seed(0)
    weights, model = build(nnlite.nn).state_dict(), build(lib.nn)
    model.load_state_dict({key: lib.from_numpy(x.numpy()) for key, x in weights.items()})
    return model.to(device)


def _op(name: str, batch: int, lib: Any, device: str) -> Job:
    random, (build, sample) = np.random.default_rng(0), OPS[name]

    def placed(array: Any) -> Any:
        return lib.from_numpy(array).to(device)

    def normal(shape: tuple[int, ...]) -> Any:
        if len(shape) != 4:
            return placed(np.asarray(random.standard_normal(shape, np.float32)))
        # Channels-last, as images are between two layers.
        pixels = random.standard_normal((shape[0], *shape[2:], shape[1]), np.float32)
        return placed(pixels).permute(0, 3, 1, 2)

    layer = _model(build, lib, device)
    if name == "op:embedding":
        inputs = [placed(random.integers(WORDS, size=(batch, *sample)))]
    else:
        inputs = [normal((batch, *sample)).requires_grad_()]
    if name == "op:cross_entropy":
        inputs.append(placed(random.integers(sample[0], size=batch)))
    leaves = [x for x in (*inputs, *layer.parameters()) if x.requires_grad]

    def forward() -> Any:
        return output[0] if isinstance(output := layer(*inputs), tuple) else output

    def call() -> list[Any]:
        return [y := forward(), *lib.autograd.grad(y, leaves, gradient)]

    gradient = normal(tuple(forward().shape))
    return Job(call, call)


def _step(name: str, batch: int, lib: Any, device: str) -> Job:
    workload = dataclasses.replace(WORKLOADS[name], shape=(batch, *WORKLOADS[name].shape[1:]))
    model, loss_function = _model(workload.build, lib, device), workload.loss(lib.nn)
    optimizer = workload.make_optimizer(lib.optim, model.parameters(), fused=True)
    batches = make_batches(workload)[:4]
    feed = itertools.cycle([[lib.from_numpy(x).to(device) for x in pair] for pair in batches])

    def call() -> Any:
        x, y = next(feed)
        optimizer.zero_grad()
        loss = loss_function(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def first_losses() -> list[Any]:
        for layer in model.modules():  # PyTorch draws other masks.
            layer.training = not isinstance(layer, lib.nn.Dropout)
        losses = [call() for _ in range(3)]
        model.train()
        return losses

    return Job(first_losses, call)

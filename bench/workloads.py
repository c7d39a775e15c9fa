"""The models that are timed. Each is written once, against `nnlite.nn` or `torch.nn`."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import programs

Batches = list[tuple[np.ndarray, np.ndarray]]
Weights = dict[str, np.ndarray]
#: Takes the next batch, and returns its loss. With `dropout=False`, all engines should agree.
Step = Callable[..., Any]
WORDS = 943


@dataclass(frozen=True)
class Workload:
    build: Callable[[ModuleType], Any]
    #: The shape of a batch of inputs.
    shape: tuple[int, ...]
    #: The number of classes, for cross-entropy, or the shape of one target, for MSE. With None, the
    #: model returns its own loss.
    target: int | tuple[int, ...] | None
    #: "adam", "sgd", or None for inference.
    optimizer: str | None = "adam"
    #: "digits", "tokens" or "noise".
    inputs: str = "noise"
    dropout: bool = False
    #: How many different tokens there are.
    words: int = WORDS
    #: The shape of one sample's classes, if it has one for each pixel.
    pixels: tuple[int, ...] = ()

    def loss(self, nn: ModuleType) -> Any:
        if self.target is None:
            return lambda output, _: output
        return nn.CrossEntropyLoss() if isinstance(self.target, int) else nn.MSELoss()

    def make_optimizer(self, optim: ModuleType, params: Any, **options: Any) -> Any:
        if self.optimizer == "sgd":
            return optim.SGD(params, **SGD_OPTIONS, **options)
        return optim.Adam(params, lr=ADAM_RATE, **options)


ADAM_RATE = 1e-4
SGD_OPTIONS = {"lr": 1e-7, "momentum": 0.9995}


def dense(*sizes: int, dropout: bool = False) -> Callable[[ModuleType], Any]:
    def build(nn: ModuleType) -> Any:
        hidden = itertools.pairwise(sizes[:-1])
        layers = [layer for pair in hidden for layer in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(*layers, *[nn.Dropout(0.5)] * dropout, nn.Linear(*sizes[-2:]))

    return build


def cnn(nn: ModuleType) -> Any:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(), nn.Dropout(0.5), nn.Linear(1024, 10)),
    )


def vgg7(nn: ModuleType) -> Any:
    hidden = itertools.pairwise([1, 32, 32, 64, 64, 128, 128])
    layers = [layer for pair in hidden for layer in (nn.Conv2d(*pair, 3), nn.LeakyReLU(0.1))]
    return nn.Sequential(*layers, nn.Conv2d(128, 1, 3))


def lstm(nn: ModuleType) -> Any:
    class Tagger(nn.Module):  # type: ignore[name-defined, misc]
        def __init__(self) -> None:
            super().__init__()
            self.embedding = nn.Embedding(WORDS, 150)
            self.lstm = nn.LSTM(150, 300, batch_first=True)
            self.head = nn.Linear(300, 129)

        def forward(self, words: Any) -> Any:
            return self.head(self.lstm(self.embedding(words))[0]).reshape(-1, 129)

    return Tagger()


def resnet18(nn: ModuleType) -> Any:
    def normed(inputs: int, outputs: int, size: int, stride: int) -> Any:
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    class Block(nn.Module):  # type: ignore[name-defined, misc]
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.body = nn.Sequential(
                normed(inputs, outputs, 3, stride), nn.ReLU(), normed(outputs, outputs, 3, 1)
            )
            self.shortcut = nn.Identity() if stride == 1 else normed(inputs, outputs, 1, stride)

        def forward(self, x: Any) -> Any:
            return (self.body(x) + self.shortcut(x)).relu()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        *(normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *itertools.starmap(Block, itertools.pairwise(widths)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)),
    )


WORKLOADS = {
    "dqn": Workload(dense(4, 64, 64, 2), (32, 4), (2,)),
    "small": Workload(dense(784, 100, 10), (64, 784), 10, inputs="digits"),
    "mlp": Workload(
        dense(784, 1024, 1024, 10, dropout=True), (128, 784), 10, inputs="digits", dropout=True
    ),
    "higgs": Workload(
        dense(28, 2048, 2048, 2048, 1, dropout=True), (128, 28), (1,), "sgd", dropout=True
    ),
    "cnn": Workload(cnn, (64, 1, 28, 28), 10, inputs="digits", dropout=True),
    "vgg7": Workload(vgg7, (8, 1, 46, 46), (1, 32, 32)),
    "lstm": Workload(lstm, (32, 16), 129, inputs="tokens"),
    "resnet18": Workload(resnet18, (8, 3, 224, 224), 1000),
    "resnet18-infer": Workload(resnet18, (1, 3, 224, 224), 1000, optimizer=None),
}
#: Ordinary models, which are held against PyTorch's eager modes.
PROGRAMS = {
    "gpt": Workload(programs.gpt, (8, 128), 1000, inputs="tokens", words=1000),
    "gpt_by_hand": Workload(
        functools.partial(programs.gpt, width=128, by_hand=True),
        (16, 128),
        1000,
        inputs="tokens",
        words=1000,
    ),
    "llama": Workload(programs.llama, (4, 256), 4096, inputs="tokens", words=4096),
    "decode": Workload(programs.decode, (1, 1), 16_000, None, "tokens", words=16_000),
    "unet": Workload(programs.unet, (8, 3, 64, 64), 8, pixels=(64, 64)),
    "mobile": Workload(programs.mobile, (16, 3, 64, 64), 10),
    "vae": Workload(programs.vae, (128, 784), None, inputs="digits"),
    "pinn": Workload(programs.pinn, (2000, 2), (1,)),
    "cell_loop": Workload(programs.cell_loop, (32, 50, 32), 10),
    "gnn": Workload(programs.gnn, (10_000, 64), 10),
    "big_batch": Workload(programs.big_batch, (4096, 1024), 10),
}
EVERY_WORKLOAD = WORKLOADS | PROGRAMS


def read_digits(folder: str | None, part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """Images in [0, 1] and labels: from a folder of IDX files, or the packaged Fashion-MNIST."""
    from importlib.resources import files
    from pathlib import Path

    from nnlite.data import read_idx

    where = Path(folder or str(files("nnlite.data") / "fashion_mnist_sample"))
    images, labels = (
        np.asarray(read_idx(next(where.glob(f"{part}-{kind}*")))) for kind in ("images", "labels")
    )
    return images.astype(np.float32) / 255, labels.astype(np.int64)


def make_batches(workload: Workload, digits: str | None = None, scale: int = 1) -> Batches:
    """Different batches to rotate through, 16 MB at most, each `scale` times the usual size."""
    random = np.random.default_rng(0)
    size, *sample = workload.shape
    size *= scale
    count = int(np.clip(4_000_000 // (size * np.prod(sample)), 2, 64))
    shape = (count, size, *sample)
    if workload.inputs == "digits":
        images, labels = read_digits(digits)
        rows = np.resize(random.permutation(len(images)), (count, size))
        return list(zip(images[rows].reshape(shape), labels[rows], strict=True))
    if workload.inputs == "tokens":
        x, size = random.integers(0, workload.words, shape), size * sample[0]
    else:
        x = random.standard_normal(shape, np.float32)
    if isinstance(workload.target, int):
        y = random.integers(0, workload.target, (count, size, *workload.pixels))
    else:
        y = random.standard_normal((count, size, *(workload.target or ())), np.float32)
    return list(zip(x, y, strict=True))

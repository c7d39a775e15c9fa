"""Follow a sequence of spectrograms with numbers from 0 to 1, as from speech to a face's pose.

    python examples/sequence_regression.py [DATA.npz] --head bigru
    python examples/sequence_regression.py --head lstm --encoder DIR/last.safetensors --freeze

Convolutions encode each frame, and a dense or recurrent head reads the frames in order. Without
DATA it trains on a synthetic signal. The last fifth of the sequences is kept for the test.
"""

import math
import sys
from pathlib import Path

import numpy as np

import common
import nnlite
from nnlite import data, nn, optim, train

WHERE = """DATA is an .npz file, or a folder with one, of 10 or more sequences. It holds `inputs` of
shape (sequences, frames, bands) or (sequences, frames, bands, window), and `targets` from 0 to 1
of shape (sequences, frames, outputs). Leave DATA out to train on a synthetic signal."""
#: Each block's filters, kernel and stride, over (bands, window).
BLOCKS = [(16, (5, 1), (2, 1)), (32, (3, 1), (2, 1)), (32, (3, 1), (2, 1)), (32, (1, 3), (1, 2))]
RECURRENT = {"lstm": nn.LSTM, "gru": nn.GRU, "bilstm": nn.LSTM, "bigru": nn.GRU}
WIDTH = 64


def parse(argv=None):
    parser = common.make_parser(
        "sequence_regression", __doc__, data="an .npz file", steps=600, batch_size=8, lr=3e-3
    )
    add = parser.add_argument
    add("--head", choices=["dense", *RECURRENT], default="gru", help="what reads the frames")
    add(
        "--loss",
        choices=["plain", "weighted"],
        default="plain",
        help="weighted divides each output's error by that output's standard deviation",
    )
    add("--sparsity", type=common.amount, default=0.0, help="adds this times mean|y| to the loss")
    add("--encoder", metavar="CHECKPOINT", type=Path, help="start from another run's encoder")
    add("--freeze", action="store_true", help="and do not train that encoder")
    return common.parse(parser, argv)


class Regressor(nn.Module):
    def __init__(self, bands, window, outputs, head, frozen):
        super().__init__()
        layers, channels = [], 1
        for filters, kernel, stride in BLOCKS:
            padding = (kernel[0] // 2, kernel[1] // 2)
            convolution = nn.Conv2d(channels, filters, kernel, stride, padding, bias=False)
            layers += [convolution, nn.BatchNorm2d(filters), nn.LeakyReLU()]
            channels = filters
            bands, window = math.ceil(bands / stride[0]), math.ceil(window / stride[1])
        layers += [nn.Flatten(), nn.Linear(channels * bands * window, WIDTH), nn.LeakyReLU()]
        self.encoder = nn.Sequential(*layers).requires_grad_(not frozen)
        self.frozen = frozen
        if head == "dense":
            self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LeakyReLU())
        else:
            both = head.startswith("bi")
            size = WIDTH // 2 if both else WIDTH
            self.head = RECURRENT[head](WIDTH, size, batch_first=True, bidirectional=both)
        self.output = nn.Sequential(nn.Dropout(0.2), nn.Linear(WIDTH, outputs), nn.Sigmoid())
        self.train()

    def train(self, mode=True):
        """A frozen encoder also keeps its batch norms' statistics."""
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def forward(self, inputs):
        frames = self.encoder(inputs.flatten(0, 1).unsqueeze(1))
        states = self.head(frames.unflatten(0, inputs.shape[:2]))
        return self.output(states[0] if isinstance(states, tuple) else states)


def build_model(args, bands, window, outputs):
    return Regressor(bands, window, outputs, args.head, args.freeze)


def batch_loss(model, batch, weights=1.0, sparsity=0.0):
    inputs, targets = batch
    y = model(inputs)
    errors = (y - targets) * weights
    return train.Result((errors**2).mean() + sparsity * y.abs().mean(), y, targets)


def synthetic(sequences=400, frames=40, bands=32, window=3):
    """Two wandering peaks of changing loudness, in noise. Some targets lag, as a face does."""
    random = np.random.default_rng(0)
    time = np.arange(frames + window - 1)[:, None]
    waves = (3, sequences, 1, 2)  # Each of three tracks is the mean of two sines.
    speeds, phases = random.uniform(0.05, 0.4, waves), random.uniform(0, 2 * np.pi, waves)
    low, high, loud = (1 + np.sin(speeds * time + phases).mean(-1)) / 2
    place = np.linspace(0, 1, bands)
    peaks = [np.exp(-(((place - at[..., None]) / 0.05) ** 2)) for at in (low / 2, (1 + high) / 2)]
    sound = sum(peaks) * loud[..., None] + random.normal(0, 0.05, (*loud.shape, bands))
    targets = np.stack([loud, low * high, abs(high - low), low * loud], axis=-1)
    for frame in range(1, len(time)):
        targets[:, frame, 2:] += 0.7 * (targets[:, frame - 1, 2:] - targets[:, frame, 2:])
    windows = np.lib.stride_tricks.sliding_window_view(sound, window, axis=1)
    return windows.astype(np.float32), targets[:, window - 1 :].astype(np.float32)


def read_sequences(path):
    path, *others = common.find(path, "*.npz") if path.is_dir() else [path]
    if others:
        raise ValueError(f"got {path} and {others[0]}, expected one. Give the file as DATA")
    arrays = data.read_npz(path)
    if not {"inputs", "targets"} <= arrays.keys():
        raise ValueError(f"{path} holds {', '.join(arrays)}, expected inputs and targets")
    x, y = arrays["inputs"], arrays["targets"]
    fits = x.ndim in (3, 4) and y.ndim == 3 and x.shape[:2] == y.shape[:2]
    if not fits or len(x) < 10 or 0 in x.shape + y.shape:
        raise ValueError(f"{path} has inputs of shape {x.shape} and targets of shape {y.shape}")
    if any(array.dtype.kind not in "biuf" or not np.isfinite(array).all() for array in (x, y)):
        raise ValueError(f"{path} holds a value that is not a finite number")
    if y.min() < 0 or y.max() > 1:
        raise ValueError(f"{path} has targets from {y.min():g} to {y.max():g}")
    return common.floats(x.reshape(*x.shape[:3], -1)), y.astype(np.float32)


def load_encoder(model, path):
    with common.as_message(OSError, ValueError, RuntimeError, advice=f"--encoder was {path}"):
        weights = train.read_checkpoint(path)["model"].items()
        own = {k.removeprefix("encoder."): x for k, x in weights if k.startswith("encoder.")}
        model.encoder.load_state_dict(own)


def draw_tracks(figure, tracks):
    """The first outputs of one test sequence."""
    panels = figure.subplots(min(tracks["target"].shape[1], 4), sharex=True, squeeze=False)[:, 0]
    for output, axes in enumerate(panels):
        for (name, track), style in zip(tracks.items(), ("k-", "C0-", "C1:"), strict=True):
            axes.plot(track[:, output], style, label=name)
        axes.set_ylabel(f"output {output}")
    panels[-1].set_xlabel("frame")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)


def main(argv=None):
    args = parse(argv)
    if args.data is None:
        x, y = synthetic()
    else:
        with common.reading(args, WHERE) as path:
            x, y = read_sequences(path)
    first, second = len(x) * 7 // 10, len(x) * 8 // 10
    training, validation, test = slice(first), slice(first, second), slice(second, None)
    x = ((x - x[training].mean()) / (x[training].std() or 1)).astype(np.float32)
    spread = y[training].std((0, 1))
    weights = 1 / np.where(spread > 1e-6, spread, 1) if args.loss == "weighted" else 1.0
    weights = nnlite.tensor(weights, device=args.device)

    def batches(part, **options):
        sequences = data.TensorDataset(nnlite.tensor(x[part]), nnlite.tensor(y[part]))
        return data.DataLoader(sequences, args.batch_size, **options)

    model = build_model(args, *x.shape[2:], y.shape[2]).to(args.device)
    if args.encoder:
        load_encoder(model, args.encoder)
    elif args.freeze and not args.run.start:
        sys.exit("got --freeze, expected --encoder CHECKPOINT with it")
    # CNTK states the momentum for 300 samples, and here each frame is a sample.
    momentum = optim.cntk.momentum_from_reference(0.9, args.batch_size * x.shape[1], 300)
    optimizer = optim.Adam(
        [parameter for parameter in model.parameters() if parameter.requires_grad],
        args.lr,
        betas=(momentum, 0.999),
        weight_decay=1e-4,
        eps_before_correction=True,
    )
    rates, r2 = [args.lr * share for share in (1, 1, 0.3, 0.1)], train.R2(dim=-1)
    start = args.run.start  # A run keeps the spans that it began with, however far --steps grows.
    span = train.read_checkpoint(start)["scheduler"]["span"] if start else max(args.steps // 4, 1)
    trainer = train.Trainer(
        model,
        forward=lambda model, batch: batch_loss(model, batch, weights, args.sparsity),
        optimizer=optimizer,
        scheduler=optim.lr_scheduler.ListLR(optimizer, rates, span),
        schedule_by="step",
        clip_value=3,
        metrics=[r2],
        **args.run.trainer_options(),
    )
    common.fit(trainer, args, batches(training, shuffle=True), batches(validation))

    network = trainer.predict(batches(test)).numpy()
    frames = x.reshape(*x.shape[:2], -1)
    of_frame = common.ridge(np.concatenate(frames[training]), np.concatenate(y[training]))
    linear = np.stack([of_frame(sequence) for sequence in frames[test]])
    common.report(
        args,
        trainer,
        {"test_r2": r2(network, y[test])},
        "linear model of each frame",
        {"test_r2": r2(linear, y[test])},
        None if args.data else "The signal is synthetic, so this says nothing about real speech.",
    )
    tracks = {"target": y[second], "network": network[0], "linear model": linear[0]}
    common.draw(args, "tracks.png", draw_tracks, tracks)


if __name__ == "__main__":
    main()

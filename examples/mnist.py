"""Read handwritten digits, with the networks of TensorSpark or with one that you describe.

    python examples/mnist.py DATA
    python examples/mnist.py DATA --model "3x3x16 3x3x16 pool 128 dropout" --penalty 1e-4

In a description, 3x3x16 is a convolution with 16 filters and 128 is a dense layer, each with a
ReLU after it. "pool" halves the image, and "dropout" drops half of the values.
"""

import argparse
import re

import numpy as np

import common
import nnlite
from nnlite import data, nn, optim, train
from nnlite.nn import functional as F

WHERE = """DATA is a folder with MNIST's four IDX files, or Fashion-MNIST's. To download them:
    python -c "import nnlite; nnlite.data.load_dataset('mnist', 'DATA', download=True)" """
MODELS = {
    "small": "100",
    "mlp": "1024 1024 dropout",
    "cnn": "5x5x32 pool 5x5x64 pool 1024 dropout",
}
ORIGINAL = {"lr": 1e-4, "schedule": "constant", "init": "normal", "smoothing": 0.0}


def description(text):
    words = MODELS.get(text, text).split()
    size = "[1-9][0-9]*"
    layers = rf"(({size}x{size}x{size}|pool|dropout) )*(({size}|dropout) )*"
    if not re.fullmatch(layers, "".join(f"{word} " for word in words)) or words.count("pool") > 4:
        raise argparse.ArgumentTypeError(
            f"got {text!r}, expected one of {', '.join(MODELS)}, or layers like {MODELS['cnn']!r}: "
            "convolutions and up to four pools, then dense layers"
        )
    return " ".join(words)


def parse(argv=None):
    parser = common.make_parser(
        "mnist", __doc__, data="a folder of IDX files", steps=2600, batch_size=64, lr=2e-3
    )
    add = parser.add_argument
    add("--model", type=description, default="cnn", help="small, mlp, cnn, or a description")
    add("--penalty", type=common.amount, default=0.0, help="adds penalty/2 · Σθ² to the loss")
    add("--smoothing", type=common.share, default=0.1, help="label smoothing")
    add("--schedule", choices=["cosine", "constant"], default="cosine", help="of the rate")
    add("--init", choices=["uniform", "normal"], default="uniform", help="of the first weights")
    return common.parse(parser, argv, ORIGINAL)


def build_model(args):
    layers, channels, side = [], 1, 28
    for word in args.model.split():
        if word == "dropout":
            layers.append(nn.Dropout(0.5))
        elif word == "pool":
            layers.append(nn.MaxPool2d(2))
            side //= 2
        elif "x" in word:
            height, width, filters = map(int, word.split("x"))
            layers += [nn.Conv2d(channels, filters, (height, width), padding="same"), nn.ReLU()]
            channels = filters
        else:
            layers += [nn.Flatten(), nn.Linear(channels * side * side, int(word)), nn.ReLU()]
            channels, side = int(word), 1
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * side * side, 10))
    if args.init == "normal":
        common.init_as_tensorspark(model, 0.1)
    return model


def batch_loss(model, batch, smoothing=0.0):
    images, labels = batch
    scores = model(images)
    return train.Result(F.cross_entropy(scores, labels, label_smoothing=smoothing), scores, labels)


def digits(images, labels):
    if images.shape[1:] != (28, 28) or len(images) < 12 or not set(labels) <= set(range(10)):
        raise ValueError(
            f"got images of shape {images.shape} with labels {np.unique(labels)}, "
            "expected 12 or more of 28×28, with labels from 0 to 9"
        )
    return nnlite.tensor(images[:, None], dtype=nnlite.float32) / 255, nnlite.tensor(labels)


def nearest_mean(images, labels, test_images):
    """The baseline: give each test image the class whose mean image is closest to it."""
    classes = labels.unique()
    means = [images[labels == label].mean(0) for label in classes]
    distances = [((test_images - mean) ** 2).sum((1, 2, 3)) for mean in means]
    return classes[nnlite.stack(distances).argmin(0)]


def draw_mistakes(figure, images, labels, guesses):
    wrong = np.flatnonzero(labels != guesses)
    figure.set_size_inches(8, 4.4)
    figure.suptitle(f"{len(wrong[:40])} of {len(wrong)} mistakes, as truth → guess")
    for place, i in enumerate(wrong[:40], 1):
        axes = figure.add_subplot(4, 10, place, title=f"{labels[i]} → {guesses[i]}")
        axes.imshow(images[i], cmap="gray_r")
        axes.axis("off")


def main(argv=None):
    args = parse(argv)
    with common.reading(args, WHERE) as folder:
        sets = data.read_idx_folder(folder)
        images, labels = digits(sets.train_images, sets.train_labels)
        test_images, test_labels = digits(sets.test_images, sets.test_labels)
    training, validation = data.random_split(data.TensorDataset(images, labels), [11 / 12, 1 / 12])

    model = build_model(args).to(args.device)
    optimizer = optim.Adam(
        model.parameters(), args.lr, weight_decay=args.penalty, eps_before_correction=args.original
    )
    trainer = train.Trainer(
        model,
        forward=lambda model, batch: batch_loss(model, batch, args.smoothing),
        optimizer=optimizer,
        scheduler=common.schedule(optimizer, args),
        schedule_by="step",
        metrics=[train.Accuracy()],
        **args.run.trainer_options(),
    )
    batches = data.DataLoader(training, args.batch_size, shuffle=True)
    common.fit(trainer, args, batches, data.DataLoader(validation, 250))

    test = data.DataLoader(data.TensorDataset(test_images, test_labels), 250)
    guesses = trainer.predict(test).argmax(1).numpy()
    baseline = nearest_mean(images, labels, test_images).numpy()
    common.report(
        args,
        trainer,
        {"test_accuracy": np.mean(guesses == sets.test_labels)},
        "nearest mean image",
        {"test_accuracy": np.mean(baseline == sets.test_labels)},
        common.sample_note(len(images), 60_000, "training images"),
    )
    common.draw(args, "mistakes.png", draw_mistakes, sets.test_images, sets.test_labels, guesses)


if __name__ == "__main__":
    main()

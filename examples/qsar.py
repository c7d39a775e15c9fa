"""Predict a molecule's activity from counts of its parts, as in Merck's QSAR networks.

    python examples/qsar.py DATA

R² is the squared correlation here, as in Merck's challenge. The sets are small, so by default
every training molecule is trained on. To compare settings, add --validate.
"""

import itertools

import numpy as np

import common
import nnlite
from nnlite import data, nn, optim, train
from nnlite.nn import functional as F

WHERE = """DATA is a folder with NAME_training.csv and NAME_test.csv. Their columns are MOLECULE,
Act and the descriptors. METAB is among the data of https://github.com/Merck/DeepNeuralNet-QSAR"""
DROPOUT = (0.25, 0.25, 0.25, 0.1)
# Merck states a rate of 0.05 and a cost of 1e-4, for a loss that is half of this one.
ORIGINAL = {
    "widths": [4000, 2000, 1000, 1000],
    "lr": 0.025,
    "weight_cost": 2e-4,
    "schedule": "constant",
    "scale": "log",
}


def parse(argv=None):
    parser = common.make_parser(
        "qsar", __doc__, data="a folder of CSV files", steps=600, batch_size=128, lr=0.015
    )
    add = parser.add_argument
    add("--name", default="*", help="which set, if DATA holds several")
    add("--widths", type=common.count, nargs=4, default=[512, 256, 128, 128], help="of the layers")
    add(
        "--scale",
        choices=["centred", "log"],
        default="centred",
        help="log(1 + count), less its mean if centred",
    )
    add("--weight-cost", type=common.amount, default=1e-4, help="adds cost/2 · Σθ² to the loss")
    add("--schedule", choices=["cosine", "constant"], default="cosine", help="of the rate")
    add("--validate", action="store_true", help="hold out the last fifth of the training set")
    return common.parse(parser, argv, ORIGINAL)


def build_model(args, descriptors):
    layers = []
    for sizes, p in zip(itertools.pairwise([descriptors, *args.widths]), DROPOUT, strict=True):
        layers += [nn.Linear(*sizes), nn.ReLU(), nn.Dropout(p)]
    return nn.Sequential(*layers, nn.Linear(args.widths[-1], 1))


def batch_loss(model, batch):
    descriptors, activity = batch
    predicted = model(descriptors).squeeze(1)
    return train.Result(F.mse_loss(predicted, activity), predicted, activity)


def read_molecules(folder, pattern, names=None):
    """log(1 + count) of the named descriptors, each molecule's activity, and those names.

    A file lists only the descriptors that its molecules have, so an absent one counts 0.
    """
    path, *others = common.find(folder, pattern)
    if others:
        raise ValueError(f"{folder} holds {path.name} and {others[0].name}. Choose with --name")
    table = data.read_table(path, "Act", ignore="MOLECULE", task="regress")
    if (table.features < 0).any():
        raise ValueError(f"{path} has a descriptor of {table.features.min()}, expected counts")
    if len(table.labels) < 5 or np.ptp(table.labels) == 0:
        raise ValueError(f"{path}: expected five or more molecules, of differing activity")
    columns = {x.upper(): row for x, row in zip(table.columns, table.features.T, strict=True)}
    names = names or [name for name, counts in columns.items() if counts.any()]
    if columns.keys().isdisjoint(names):
        raise ValueError(f"{path} has no descriptor that a training molecule has")
    absent = np.zeros(len(table.labels), np.float32)
    counts = np.column_stack([columns.get(name, absent) for name in names])
    return np.log1p(counts), common.floats(table.labels), names


def draw_predictions(figure, measured, predicted):
    axes = figure.add_subplot(xlabel="measured activity", ylabel="predicted")
    axes.set_aspect(1, adjustable="datalim")
    axes.scatter(measured, predicted, s=10, alpha=0.5)
    axes.axline((measured.mean(), measured.mean()), slope=1, color="gray", linestyle=":")


def main(argv=None):
    args = parse(argv)
    with common.reading(args, WHERE) as folder:
        x, y, names = read_molecules(folder, f"{args.name}_training*.csv")
        test_x, test_y, _ = read_molecules(folder, f"{args.name}_test*.csv", names)
    cut = len(x) * 4 // 5 if args.validate else len(x)
    mean, spread = y[:cut].mean(), y[:cut].std()
    if args.scale == "centred":
        x, test_x = x - x[:cut].mean(0), test_x - x[:cut].mean(0)

    def batches(x, y, **options):
        molecules = data.TensorDataset(
            *(nnlite.tensor(a).float() for a in (x, (y - mean) / spread))
        )
        return data.DataLoader(molecules, args.batch_size, **options)

    model, r2 = build_model(args, len(names)).to(args.device), train.SquaredCorrelation()
    optimizer = optim.SGD(model.parameters(), args.lr, momentum=0.9, weight_decay=args.weight_cost)
    trainer = train.Trainer(
        model,
        forward=batch_loss,
        optimizer=optimizer,
        scheduler=common.schedule(optimizer, args),
        schedule_by="step",
        metrics={"r2": r2},
        save_every=train.Every(steps=250),
        **args.run.trainer_options(),
    )
    validation = batches(x[cut:], y[cut:]) if args.validate else None
    shuffled = batches(x[:cut], y[:cut], shuffle=True)
    common.fit(trainer, args, shuffled, validation, validate_every=train.Every(epochs=10))

    predicted = trainer.predict(batches(test_x, test_y)).numpy() * spread + mean
    train_r2 = trainer.evaluate(batches(x[:cut], y[:cut]))["r2"]
    linear = common.ridge(x[:cut], y[:cut])
    common.report(
        args,
        trainer,
        {"train_r2": train_r2, "test_r2": r2(predicted, test_y)},
        "ridge regression",
        {"train_r2": r2(linear(x[:cut]), y[:cut]), "test_r2": r2(linear(test_x), test_y)},
        f"This is one set, of {len(x):,} + {len(test_x):,} molecules. Merck's challenge had 15.",
    )
    common.draw(args, "predictions.png", draw_predictions, test_y, predicted)


if __name__ == "__main__":
    main()

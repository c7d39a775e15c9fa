"""Tell Higgs bosons from background in simulated collisions, with TensorSpark's wide network.

    python examples/higgs.py DATA

A random fifth of the rows is kept for the test, the same one for every seed. The original's
optimizer, SGD with momentum 0.9995 at a rate of 1e-7, needs millions of rows to get anywhere.
"""

import re

import numpy as np

import common
import nnlite
from nnlite import data, nn, optim, train
from nnlite.nn import functional as F

WHERE = """DATA is a folder of tables with 28 features, and a label of 0 or 1 before or after them.
All 11 million rows are in HIGGS.csv.gz, at https://archive.ics.uci.edu/dataset/280/higgs"""
FEATURES, FEWEST_ROWS = 28, 100
NAMES = [
    *("leptonpt", "leptoneta", "leptonphi", "missingenergymagnitude", "missingenergyphi"),
    *(f"jet{jet}{part}" for jet in "1234" for part in ("pt", "eta", "phi", "btag")),
    *("mjj", "mjjj", "mlv", "mjlv", "mbb", "mwbb", "mwwbb"),
]
ORIGINAL = {"optimizer": "momentum", "lr": 1e-7, "schedule": "constant", "init": "normal"}


def parse(argv=None):
    parser = common.make_parser(
        "higgs", __doc__, data="a folder of tables", steps=1300, batch_size=128, lr=1e-3
    )
    add = parser.add_argument
    add("--width", type=common.count, default=2048, help="of the three hidden layers")
    add("--optimizer", choices=["adam", "momentum"], default="adam", help="the update rule")
    add("--schedule", choices=["cosine", "constant"], default="cosine", help="of the rate")
    add("--init", choices=["uniform", "normal"], default="uniform", help="of the first weights")
    return common.parse(parser, argv, ORIGINAL)


def build_model(args):
    model = nn.Sequential(
        nn.Linear(FEATURES, args.width),
        nn.ReLU(),
        nn.Linear(args.width, args.width),
        nn.ReLU(),
        nn.Linear(args.width, args.width),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(args.width, 1),
    )
    if args.init == "normal":
        common.init_as_tensorspark(model, 0.01)
    return model


def batch_loss(model, batch):
    features, labels = batch
    scores = model(features).squeeze(1)
    return train.Result(F.mse_loss(scores, labels), scores, labels)


def read_events(path):
    """A table's rows with the label first, and its features' names if it has a header."""
    table = data.read_table(path, max_bytes=2**34)
    rows = table.features
    if rows.shape[1] != FEATURES + 1:
        raise ValueError(f"{path} has {rows.shape[1]} columns, expected {FEATURES + 1}")
    places = [0, FEATURES, *(range(1, FEATURES) if table.columns else ())]
    label = next((i for i in places if np.isin(rows[:, i], (0, 1)).all()), None)
    if label is None:
        raise ValueError(f"{path}: expected a first or a last column with nothing but 0 and 1")
    others = [i for i in range(FEATURES + 1) if i != label]
    names = table.columns and [re.sub(r"[\W_]", "", table.columns[i].lower()) for i in others]
    return rows.take([label, *others], 1) if label else rows, names


def read_tables(paths):
    """Named features go into HIGGS's order or, under other names, into that of the first header."""
    order = None
    for path in paths:
        rows, names = read_events(path)
        if names:
            order = order or (NAMES if sorted(names) == sorted(NAMES) else names)
            if sorted(names) != sorted(order):
                odd = min(names, key=lambda name: order.count(name) - names.count(name))
                raise ValueError(f"{path} has a column {odd!r}, expected an earlier table's names")
            if names != order:
                rows = rows.take([0, *(1 + names.index(name) for name in order)], 1)
        yield rows


def read_folder(folder):
    """Each event once, since samples of HIGGS overlap, and a test row must be a new one."""
    paths = common.find(folder, "*.csv", "*.tsv", "*.train", "*.test")
    rows = np.concatenate(list(read_tables(paths)))
    _, firsts = np.unique(rows.round(3), axis=0, return_index=True)  # Some copies are rounded.
    if len(firsts) < FEWEST_ROWS:
        raise ValueError(f"{folder} has {len(firsts)} events, expected {FEWEST_ROWS} or more")
    return rows[np.sort(firsts)]


def logistic_regression(features, labels):
    """The baseline's weights, without the bias, by Newton's method."""
    x, weights = np.column_stack([features, np.ones(len(features))]), np.zeros(FEATURES + 1)
    for _ in range(8):
        p = (1 + np.tanh(x @ weights / 2)) / 2  # The sigmoid, in a form that cannot overflow.
        curvature = (x.T * (p * (1 - p))) @ x + np.eye(len(weights))
        weights -= np.linalg.solve(curvature, x.T @ (p - labels) + weights)
    return weights[:-1]


def draw_roc(figure, labels, scores):
    axes = figure.add_subplot(xlabel="background accepted", ylabel="signal found", aspect=1)
    for name, score in scores.items():
        found = labels[np.argsort(-score)]
        axes.plot(
            np.cumsum(1 - found) / (1 - found).sum(), found.cumsum() / found.sum(), label=name
        )
    axes.plot([0, 1], [0, 1], ":", color="gray", label="chance")
    axes.legend(frameon=False)


def main(argv=None):
    args = parse(argv)
    with common.reading(args, WHERE) as folder:
        rows = np.random.default_rng(0).permutation(read_folder(folder))
    labels, features = rows[:, 0].astype(np.float32), rows[:, 1:]
    fifth = len(rows) // 5
    held_out = fifth + min(len(rows) // 12, 20_000)
    test, validation, training = slice(fifth), slice(fifth, held_out), slice(held_out, None)
    mean, spread = features[training].mean(0, float), features[training].std(0, float)
    features = ((features - mean) / np.where(spread > 0, spread, 1)).astype(np.float32)

    def batches(part, size, **options):
        events = data.TensorDataset(nnlite.tensor(features[part]), nnlite.tensor(labels[part]))
        return data.DataLoader(events, size, **options)

    model = build_model(args).to(args.device)
    if args.optimizer == "adam":
        optimizer = optim.AdamW(model.parameters(), args.lr, weight_decay=1.0)
    else:
        optimizer = optim.SGD(model.parameters(), args.lr, momentum=0.9995)
    trainer = train.Trainer(
        model,
        forward=batch_loss,
        optimizer=optimizer,
        scheduler=common.schedule(optimizer, args),
        schedule_by="step",
        metrics=[train.ROCAUC()],
        monitor="val_auc",
        **args.run.trainer_options(),
    )
    shuffled = batches(training, args.batch_size, shuffle=True)
    common.fit(trainer, args, shuffled, batches(validation, 512), best=True)

    network = trainer.predict(batches(test, 512)).numpy()
    linear = features[test] @ logistic_regression(features[training], labels[training])
    common.report(
        args,
        trainer,
        {"test_auc": train.ROCAUC()(network, labels[test])},
        "logistic regression",
        {"test_auc": train.ROCAUC()(linear, labels[test])},
        common.sample_note(len(rows), 10_000_000, "events"),
    )
    scores = {"network": network, "logistic regression": linear}
    common.draw(args, "roc.png", draw_roc, labels[test], scores)


if __name__ == "__main__":
    main()

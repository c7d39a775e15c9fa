"""Each metric over uneven, padded batches equals its formula over all the real samples."""

import math

import numpy as np
import pytest

from nnlite import nn, train

SIZES = np.cumsum([7, 1, 2, 12, 1, 1, 1])
rng = np.random.default_rng(0)


def over_batches(metric, output, target, padding=None):
    trainer = train.Trainer(
        nn.Identity(), lambda output, _: output.new_zeros(()), metrics=[metric], padding=padding
    )
    batches = list(zip(np.split(output, SIZES), np.split(target, SIZES), strict=True))
    figure = trainer.evaluate(batches)[metric.name]
    assert metric(output, target, padding) == pytest.approx(figure, rel=1e-6, nan_ok=True)
    return figure


SCORES = rng.integers(4, size=(30, 5, 6)).astype(np.float32)  # (N, T, C), with many ties.
LABELS = np.where(rng.random((30, 5)) < 0.7, rng.integers(6, size=(30, 5)), -100)
LABELS[7] = -100
RANKS = 1 + (np.argsort(-SCORES, kind="stable") == LABELS[..., None]).argmax(-1)[LABELS >= 0]


@pytest.mark.parametrize("dim", [1, -1])
@pytest.mark.parametrize(
    ("kind", "args", "expected"),
    [
        (train.Accuracy, (), RANKS == 1),
        (train.ErrorRate, (), RANKS != 1),
        (train.RecallAtK, (1,), RANKS == 1),
        (train.RecallAtK, (3,), RANKS <= 3),
        (train.RecallAtK, (20,), RANKS > 0),
        (train.MRRAtK, (3,), (RANKS <= 3) / RANKS),
    ],
)
def test_metrics_of_classes(kind, args, expected, dim):
    got = over_batches(kind(*args, dim=dim), np.moveaxis(SCORES, -1, dim), LABELS)
    assert got == pytest.approx(expected.mean(), rel=1e-12)


def test_accuracy_of_probabilities_and_of_yes_or_no():
    scores = np.array([[0.1, 0.9], [0.8, 0.2], [0.3, 0.7]])
    assert train.Accuracy()(scores, np.array([[0.4, 0.6], [1, 0], [1, 0]])) == 2 / 3
    assert train.Accuracy(threshold=0.5)(scores[:, 1:], np.array([1, 0, 0])) == 2 / 3
    assert train.Accuracy(threshold=0)(scores[:, 1], np.array([1.0, 0, -1]), padding=-1) == 1 / 2


def test_a_nan_score_or_an_unknown_label_is_never_recalled():
    scores = np.array([[math.nan, 0, 1], [3, 2, 1], [1, 2, 3], [3, 2, 1]])
    assert train.RecallAtK(3)(scores, np.array([0, -1, 3, 2])) == 1 / 4


@pytest.mark.parametrize("form", ["flat", "column", "two classes"])
def test_auc_counts_the_pairs_that_are_in_order(form):
    labels = rng.integers(-1, 2, size=30)
    scores = rng.integers(5, size=30) + (labels == 1.0) * 1.0
    gaps = scores[labels == 1][:, None] - scores[labels == 0]
    shift = rng.integers(9, size=30)
    output = {
        "flat": scores,
        "column": scores[:, None],
        "two classes": np.c_[shift, scores + shift],
    }
    got = over_batches(train.ROCAUC(), output[form], labels, padding=-1)
    assert got == pytest.approx(((gaps > 0) + (gaps == 0) / 2).mean(), rel=1e-12)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_metrics_of_values(offset, padded):
    target = rng.normal(size=(30, 4, 2)) * [1, 5] + offset
    output = target + rng.normal(0.5, 1, size=target.shape)
    real = rng.random((30, 4)) < 0.7 if padded else np.ones((30, 4), bool)
    real[7] = not padded
    x, y, errors = output[real], target[real], (output - target) ** 2
    mse = errors[real].mean()
    each = [errors[i][real[i]].mean() for i in range(30) if real[i].any()]
    target[~real], output[~real] = -1, math.nan
    for metric, expected in [
        (train.MSE(), mse),
        (train.PSNR(), 10 * np.log10(1 / mse)),
        (train.PSNR(255, per_sample=True), np.mean(10 * np.log10(255**2 / np.array(each)))),
        (train.R2(), np.mean(1 - errors[real].mean(0) / y.var(0))),
        (train.R2(dim=None), 1 - mse / y.var()),
        (
            train.SquaredCorrelation(),
            np.mean([np.corrcoef(x[:, i], y[:, i])[0, 1] ** 2 for i in (0, 1)]),
        ),
    ]:
        got = over_batches(metric, output, target, -1 if padded else None)
        assert got == pytest.approx(expected, rel=1e-6)


def test_the_two_meanings_of_r2_differ_on_a_shifted_output():
    target = np.array([1.0, 2, 3])
    assert train.SquaredCorrelation()(target + 2, target) == pytest.approx(1)
    assert train.R2()(target + 2, target) == pytest.approx(-5)


def test_figures_at_the_edges():
    varied, constant = rng.normal(size=30), np.full(30, 0.1)
    assert math.isnan(over_batches(train.R2(), varied, constant))
    assert over_batches(train.R2(), np.c_[varied, varied], np.c_[varied, constant]) == 1
    assert over_batches(train.SquaredCorrelation(), constant, varied) == 0
    assert math.isnan(train.SquaredCorrelation()(varied * math.nan, varied))
    assert train.PSNR()(varied, varied) == train.PSNR(per_sample=True)(varied, varied) == math.inf
    assert train.MSE()(np.zeros(2, np.uint8), np.full(2, 200, np.uint8)) == 40000
    assert math.isnan(train.ROCAUC()(varied, np.ones(30)))
    assert math.isnan(train.ROCAUC()(np.array([0, math.nan]), np.array([0, 1])))
    assert math.isnan(train.Accuracy()(np.ones((1, 2)), np.array([-100])))


def test_a_metric_of_ones_own():
    class WorstError(train.Metric):
        name = "worst"

        def measure(self, output, target, counted):
            return [abs(output - target).max()]

        def merge(self, total, part):
            return [np.maximum(total[0], part[0])]

        def value(self, worst):
            return worst

    assert over_batches(WorstError(), np.arange(30.0), np.full(30, 20.0)) == 20


@pytest.mark.parametrize(
    ("metric", "output", "target", "message"),
    [
        (train.MSE(), (4, 1), (4,), r"\(4, 1\).*\(4,\).*same shape"),
        (train.R2(), (4,), (4, 1), "same shape"),
        (train.Accuracy(), (4, 1), (4,), "threshold="),
        (train.Accuracy(), (4, 1), (4, 1), "threshold="),
        (train.Accuracy(), (4,), (4,), "threshold="),
        (train.MRRAtK(2), (4, 5, 3), (4, 5), "dim="),
        (train.ROCAUC(), (4, 3), (4,), "one score for each target"),
    ],
)
def test_shapes_that_would_give_nonsense_are_refused(metric, output, target, message):
    with pytest.raises(ValueError, match=message):
        metric(np.zeros(output), np.zeros(target, int))

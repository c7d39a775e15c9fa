"""The losses of classification, and the squared error."""

from nnlite import ones, tensor
from tests.ops.rows import Op, call, refuses

SCORES = ones(2, 3)


def reduction(d):
    return d.some(reduction=d.pick("sum", "none"))


def labelled(d):
    classes, around = d.int(1, 4), d.shape(0, 3)
    scores = d.floats((*around[:1], classes, *around[1:]))
    weight = d.finite.floats((classes,), 0.5, 2).detach()
    options = d.some(weight=weight, ignore_index=d.int(0, classes - 1))
    return call(scores, d.indices(around, classes), **options, **reduction(d))


def cross_entropy(d):
    (scores, labels), options = labelled(d)
    if "ignore_index" not in options and d.flag():
        labels = d.finite.floats(scores.shape, 0.1, 1)
    return call(scores, labels, **options, **d.some(label_smoothing=0.2))


def zero_if_nothing_counts(name):
    """If every label is ignored, PyTorch's mean is NaN and ours is 0."""

    def oracle(torch, scores, labels, **options):
        if not labels.is_floating_point() and (labels == options.get("ignore_index", -100)).all():
            options["reduction"] = options.get("reduction", "sum")
        return getattr(torch.nn.functional, name)(scores, labels, **options)

    return oracle


LABELS = [
    refuses(IndexError, "label 3 is out of range, expected 0 to 2", SCORES, tensor([0, 3])),
    refuses(IndexError, "label -1 is out of range, expected 0 to 2", SCORES, tensor([0, -1])),
    refuses(ValueError, "(2, 1) for an input of shape (2, 3)", SCORES, tensor([[0], [1]])),
    refuses(TypeError, "float32", SCORES, ones(2)),
    refuses(ValueError, "weight of shape (2,)", SCORES, tensor([0, 1]), ones(2)),
    refuses(ValueError, "'max'", SCORES, tensor([0, 1]), reduction="max"),
]

ROWS = [
    Op("cross_entropy", cross_entropy, LABELS, oracle=zero_if_nothing_counts("cross_entropy")),
    Op("nll_loss", labelled, LABELS, oracle=zero_if_nothing_counts("nll_loss")),
    Op(
        "mse_loss",
        lambda d: call(x := d.floats(), d.floats(x.shape), **reduction(d)),
        [refuses(ValueError, "(4, 1) and a target of shape (4,)", ones(4, 1), ones(4))],
    ),
]

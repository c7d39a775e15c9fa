"""The ops behind the layers: activations, losses, norms, attention, recurrence and resizing."""

import nnlite
import nnlite.nn.functional as F
from nnlite import ones, tensor
from nnlite.ops.recurrent import GATES, recur
from tests.ops.rows import Op, call, refuses
from tests.ops.table.losses import reduction

MATRIX, IMAGES = ones(2, 3), ones(1, 2, 3, 3)
BROADCAST = refuses(ValueError, "(4, 1) and a target of shape (4,)", ones(4, 1), ones(4))


def perhaps(d, shape):
    return d.pick(None, d.floats(shape), d.floats(shape))


def activation(**choices):
    return lambda d: call(
        d.floats(None, -5, 5), **d.some(**{name: d.pick(*among) for name, among in choices.items()})
    )


def regression(**choices):
    return lambda d: call(
        x := d.floats(),
        d.floats(x.shape),
        **reduction(d),
        **d.some(**{name: d.pick(*among) for name, among in choices.items()}),
    )


def binary(low, high, *weights):
    def draw(d):
        d, shape = d.finite, d.shape()
        options = {name: d.floats(d.within(shape), 0.5, 2).detach() for name in weights}
        x, target = d.floats(shape, low, high), d.floats(shape, 0.1, 0.9)
        return call(x, target, **d.some(**options), **reduction(d))

    return draw


def kl_div(d):
    log_q, log_target = d.finite.floats(None, -3, 0), d.flag()
    target = d.finite.floats(log_q.shape, *((-3, 0) if log_target else (0.1, 1)))
    how = d.some(reduction=d.pick("sum", "none", "batchmean"))
    return call(log_q, target, log_target=log_target, **how)


def embedding(d):
    """No index names the padding row, whose missing gradient would disagree with differences."""
    count = d.int(1, 4)
    table = d.floats((count + 1, d.size()))
    return call(d.indices(d.shape(), count), table, **d.some(padding_idx=d.pick(-1, count)))


def layer_norm(d):
    d, shape = d.finite, (*d.shape(0, 1), d.int(3, 5))
    x = d.floats((*d.shape(0, 2), *shape))
    return call(x, shape, perhaps(d, shape), perhaps(d, shape), eps=d.pick(0.1, 0.01))


def batch_norm(d):
    d, channels, training = d.finite, (d.int(1, 3),), d.flag()
    x = d.floats((d.int(3, 4), *channels, *d.shape(0, 3)))
    running = [d.floats(channels).detach(), d.floats(channels, 0.5, 2).detach()]
    running = [None, None] if training and d.flag() else running
    options = {"eps": d.pick(0.1, 0.01), **d.some(momentum=0.3)}
    return call(x, *running, perhaps(d, channels), perhaps(d, channels), training, **options)


def on_copies_of_the_statistics(function, x, mean, var, *args, **options):
    """Training moves them in place. Differences must not see that, as it is off the tape."""
    mean, var = (None if running is None else running * 1 for running in (mean, var))
    return function(x, mean, var, *args, **options)


def attention(d):
    d, batch = d.finite, d.shape(0, 3)
    queries, keys, size = d.size(), d.size(), d.int(1, 4)
    shared = tuple(d.pick(n, n, 1) for n in batch)
    q, k, v = (*batch, queries, size), (*shared, keys, size), (*shared, keys, d.size())
    scores = (*d.within(batch), d.pick(queries, 1), keys)
    mask = d.pick(
        {}, {"is_causal": True}, *({"attn_mask": m} for m in (d.mask(scores), d.floats(scores)))
    )
    return call(d.floats(q), d.floats(k), d.floats(v), **mask, **d.some(scale=0.3, dropout_p=0.4))


def attention_with_our_dropout(torch, q, k, v, dropout_p=0.0, **options):
    attend = torch.nn.functional.scaled_dot_product_attention
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        if not dropout_p:
            return attend(q, k, v, **options)
        weights = attend(q, k, torch.eye(k.shape[-2], dtype=q.dtype), **options)
    kept = F.dropout(nnlite.ones_like(weights.detach().numpy()), dropout_p)
    return (weights * torch.from_numpy(kept.numpy())) @ v


def recurrent(name, *kinds):
    """The op behind a layer: one direction, from the input, the first state and the weights."""

    def draw(d):
        d, kind = d.finite, d.pick(*kinds)
        steps, batch, size, hidden = (d.int(1, most) for most in (3, 2, 2, 2))
        shapes = [(size,), (hidden,), (), ()][: d.pick(2, 4)]
        weights = [d.floats((GATES[kind] * hidden, *shape), -1, 1) for shape in shapes]
        state = [d.floats((batch, hidden)) for _ in range(1 + (kind == "lstm"))]
        lengths = d.pick(None, d.indices((batch,), steps) + 1)
        return call(d.floats((steps, batch, size)), state, weights, lengths, d.flag(), kind)

    def run(layer, x, state, weights, lengths, reverse, kind):
        lengths = None if lengths is None else nnlite.as_tensor(lengths)
        return recur(name, kind, x, state, [*weights, None, None][:4], lengths, reverse)

    def oracle(torch, x, state, weights, lengths, reverse, kind):
        """One half of a bidirectional layer that has these weights in both."""
        (steps, batch, size), hidden, rnn = x.shape, state[0].shape[1], torch.nn.utils.rnn
        options = {"nonlinearity": kind} if name == "RNN" else {}
        layer = getattr(torch.nn, name)(
            size, hidden, bias=len(weights) == 4, bidirectional=True, **options
        )
        h, *c = (part.repeat(2, 1, 1) for part in state)
        packed = rnn.pack_padded_sequence(
            x, [steps] * batch if lengths is None else lengths, False, False
        )
        both = dict(zip(layer.state_dict(), [*weights, *weights], strict=True))
        y, last = torch.func.functional_call(layer, both, (packed, (h, *c) if c else h))
        y, half = rnn.pad_packed_sequence(y, total_length=steps)[0], int(reverse)
        return y.chunk(2, 2)[half], *(part[half] for part in (last if c else [last]))

    return Op(f"nn.{name}", draw, run=run, oracle=oracle)


def pad(d):
    mode = d.pick("constant", "reflect", "replicate", "circular")
    if mode == "constant":
        x = d.tensor()
        amounts = [d.int(-(n // 2), 2) for n in x.shape[::-1][: d.int(0, x.ndim)] for _ in "lr"]
        return call(x, amounts, **d.some(value=1))
    sizes = [d.int(1, 4) for _ in range(d.int(1, 2))]
    most = {"reflect": lambda n: n - 1, "replicate": lambda n: 5, "circular": lambda n: n}[mode]
    amounts = [d.int(0, most(n)) for n in sizes[::-1] for _ in "lr"]
    if sizes[-1] > 2 and d.flag():
        amounts[:2] = d.pick((-1, 1), (2, -1))
    return call(d.tensor((*d.shape(0, 1), d.int(1, 2), *sizes)), amounts, mode)


def interpolate(d):
    sizes = [d.int(2, 5) for _ in range(d.int(1, 2))]
    smooth = {"mode": ("linear", "bilinear")[len(sizes) - 1], **d.some(align_corners=d.flag())}
    size = d.pick(d.int(1, 7), [d.int(1, 7) for _ in sizes])
    factor = d.pick(2, 0.5, [d.pick(0.7, 1.5, 3) for _ in sizes])
    x = d.finite.floats((d.size(), d.int(1, 2), *sizes))
    return call(x, **d.pick({"size": size}, {"scale_factor": factor}), **d.pick({}, smooth))


ROWS = [
    Op("silu logsigmoid", activation()),
    Op(
        "gelu",
        lambda d: activation(approximate=["tanh"])(d.finite),
        [refuses(ValueError, "'fast'", MATRIX, "fast")],
    ),
    Op("elu", activation(alpha=[0.3, 2.0])),
    Op(
        "softplus",
        activation(beta=[0.5, -2.0], threshold=[3.3]),
        [refuses(ValueError, "beta=0", MATRIX, 0)],
    ),
    Op("l1_loss", regression(), [BROADCAST]),
    Op(
        "huber_loss",
        regression(delta=[0.5, 3.0]),
        [BROADCAST, refuses(ValueError, "delta=0", MATRIX, MATRIX, delta=0)],
    ),
    Op(
        "smooth_l1_loss",
        regression(beta=[0.0, 0.5, 3.0]),
        [BROADCAST, refuses(ValueError, "beta=-1", MATRIX, MATRIX, beta=-1)],
    ),
    Op(
        "binary_cross_entropy",
        binary(0.1, 0.9, "weight"),
        [BROADCAST, refuses(ValueError, "weight of shape (2,)", MATRIX, MATRIX, ones(2))],
    ),
    Op("binary_cross_entropy_with_logits", binary(-8, 8, "weight", "pos_weight"), [BROADCAST]),
    Op(
        "kl_div", kl_div, [BROADCAST, refuses(ValueError, "'max'", MATRIX, MATRIX, reduction="max")]
    ),
    Op(
        "embedding",
        embedding,
        [
            refuses(IndexError, "index 2 is out of range, expected 0 to 1", tensor([2]), MATRIX),
            refuses(IndexError, "index -1 is out of range, expected 0 to 1", tensor([-1]), MATRIX),
            refuses(TypeError, "float32", ones(1), MATRIX),
            refuses(ValueError, "weight of shape (3,)", tensor([0]), ones(3)),
            refuses(ValueError, "padding_idx=2", tensor([0]), MATRIX, 2),
        ],
    ),
    Op(
        "normalize",
        lambda d: call(x := d.floats(d.shape(1), 0.5, 2), dim=d.dim(x), **d.some(p=d.pick(1, 3))),
    ),
    Op(
        "layer_norm",
        layer_norm,
        [
            refuses(ValueError, "(2, 3), expected one that ends in (2,)", MATRIX, 2),
            refuses(ValueError, "weight of shape (1,), expected (3,)", MATRIX, 3, ones(1)),
        ],
    ),
    Op(
        "batch_norm",
        batch_norm,
        [
            refuses(ValueError, "None for a running statistic", MATRIX, None, None),
            refuses(
                ValueError, "running_var of shape (2,), expected (3,)", MATRIX, ones(3), ones(2)
            ),
            refuses(ValueError, "(1, 3)", ones(1, 3), None, None, training=True),
            refuses(ValueError, "(3,), expected (N, C, ...)", ones(3), ones(3), ones(3)),
        ],
        run=on_copies_of_the_statistics,
    ),
    Op(
        "scaled_dot_product_attention",
        attention,
        [
            refuses(ValueError, "(2, 3), (3, 2) and (2, 3)", MATRIX, MATRIX.T, MATRIX),
            refuses(ValueError, "mask of shape (2, 3)", MATRIX, MATRIX, MATRIX, MATRIX),
            refuses(TypeError, "mask of dtype int64", MATRIX, MATRIX, MATRIX, ones(2, 2).long()),
            refuses(ValueError, "p=2", MATRIX, MATRIX, MATRIX, dropout_p=2),
        ],
        oracle=attention_with_our_dropout,
    ),
    recurrent("RNN", "tanh", "relu"),
    recurrent("GRU", "gru"),
    recurrent("LSTM", "lstm"),
    Op(
        "pad",
        pad,
        [
            refuses(ValueError, "pad=(1, 1, 1)", IMAGES, (1, 1, 1)),
            refuses(ValueError, "'wrap'", IMAGES, (1, 1), "wrap"),
            refuses(ValueError, "at most 2 in the mode 'reflect'", IMAGES, (3, 0), "reflect"),
            refuses(ValueError, "at most 3 in the mode 'circular'", IMAGES, (0, 4), "circular"),
            refuses(ValueError, "remove at most 3", IMAGES, (-2, -2)),
            refuses(ValueError, "value=1", IMAGES, (1, 1), "replicate", 1),
        ],
    ),
    Op(
        "interpolate",
        interpolate,
        [
            refuses(ValueError, "exactly one", IMAGES),
            refuses(ValueError, "exactly one", IMAGES, 2, 2),
            refuses(ValueError, "one for each axis", IMAGES, (2, 2, 2)),
            refuses(ValueError, "at least one sample", IMAGES, scale_factor=0.1),
            refuses(ValueError, "'trilinear'", IMAGES, 2, mode="trilinear"),
            refuses(ValueError, "align_corners", IMAGES, 2, align_corners=True),
            refuses(ValueError, "(2, 3)", MATRIX, 2),
        ],
    ),
]

"""The less usual functions of `nn.functional`."""

import math

import nnlite
import nnlite.nn.functional as F
from nnlite import ones, tensor
from tests.ops.rows import Op, call, refuses
from tests.ops.table.losses import reduction

MATRIX, IMAGES = ones(2, 3), ones(1, 2, 4, 4)


def activation(**choices):
    def draw(d):
        options = d.some(**{name: d.pick(*values) for name, values in choices.items()})
        return call(d.floats(None, -4, 7), **options)

    return draw


def on_a_copy(function, x, *args, **options):
    """Nothing but the edit carries the result."""
    copy = (nnlite.as_tensor(x) if hasattr(x, "flags") else x).clone()
    function(copy, *args, **options)
    return copy


def in_place(function, x, *args, **options):
    return on_a_copy(function, x, *args, **options, inplace=True)


def batch(d, *extent, channels=None):
    """Sequences, images or volumes, with a batch axis or without."""
    return d.finite.floats((*d.pick((), (d.int(1, 2),)), channels or d.int(1, 2), *extent))


def convolution(axes, transposed):
    def draw(d):
        def each(low, high):
            return [d.int(low, high) for _ in range(axes)]

        groups, inputs, outputs = each(1, 2)[0], d.int(1, 2), d.int(1, 2)
        channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
        options = d.some(stride=each(1, 2), padding=each(0, 1), dilation=each(1, 2))
        if transposed and "stride" in options:
            options["output_padding"] = [d.int(0, s - 1) for s in options["stride"]]
        elif not transposed and "stride" not in options and d.flag():
            options["padding"] = "same"
        weight, bias = (
            d.finite.floats((*channels, *each(1, 2))),
            d.finite.floats([groups * outputs]),
        )
        x = batch(d, *each(3, 4), channels=groups * inputs)
        return call(x, weight, d.pick(None, bias), groups=groups, **options)

    return draw


def sliding(axes, **choices):
    def draw(d):
        kernel = [d.int(2, 3) for _ in range(axes)]
        options = {name: d.pick(*values) for name, values in choices.items()}
        options = d.some(stride=[d.int(1, 3) for _ in kernel], ceil_mode=True, **options)
        return call(batch(d, *(2 * k - d.int(0, 1) for k in kernel)), kernel_size=kernel, **options)

    return draw


def power_pool(axes):
    def draw(d):
        (x,), options = sliding(axes)(d)
        options["kernel_size"] = min(options["kernel_size"])
        positive = d.finite.floats(x.shape, 0.5, 2)
        return call(positive, d.pick(1, 2, 1.5, math.inf), **options)

    return draw


def adaptive(axes, **options):
    def draw(d):
        size = d.pick(d.int(1, 2), [d.int(1, 4) for _ in range(axes)])
        return call(batch(d, *(d.int(1, 5) for _ in range(axes))), size, **d.some(**options))

    return draw


def fractional(axes):
    def draw(d):
        x = d.finite.floats((2, 1, *(d.int(5, 6) for _ in range(axes))))
        size = d.pick({"output_size": [d.int(1, 3)] * axes}, {"output_ratio": [0.5] * axes})
        shifts = tensor(d.rng.random((2, 1, axes)), dtype=x.dtype)
        return call(x, [2] * axes, **size, return_indices=d.flag(), _random_samples=shifts)

    return draw


def unpool(axes):
    def draw(d):
        whole = batch(d, *(d.int(2, 5) for _ in range(axes))).detach()
        _, indices = getattr(F, f"max_pool{axes}d")(whole, 2, return_indices=True)
        return call(d.floats(indices.shape), indices, 2, output_size=whole.shape[-axes:])

    return draw


def window(d):
    return d.some(dilation=(d.int(1, 2), 1), padding=(d.int(0, 1), 1), stride=d.int(1, 2))


def fold(d):
    size, options = (d.int(3, 4), d.int(2, 4)), window(d)
    return call(d.floats(F.unfold(batch(d, *size), 2, **options).shape), size, 2, **options)


def resampling(d):
    axes = d.pick(1, 2, 2, 2, 3)
    smooth = d.pick(*[["linear"], ["bilinear", "bicubic"], ["trilinear"]][axes - 1])
    plain = {"mode": d.pick("nearest", "nearest-exact", "area")}
    options = d.pick(plain, *[{"mode": smooth, "align_corners": d.flag()}] * 2)
    if axes == 2 and options is not plain and d.flag():
        options = d.pick(options, options, {"mode": "lanczos"}) | {"antialias": True}
    factor = {"scale_factor": d.pick(0.5, 0.7, 1.5, 2.0)} | d.some(recompute_scale_factor=True)
    # PyTorch's antialiasing goes wrong for images one pixel wide.
    size = {"size": [d.int(1 + ("antialias" in options), 7) for _ in range(axes)]}
    x = d.finite.floats((d.int(1, 2), 1, *(d.int(4, 5) for _ in range(axes))))
    return call(x, **options, **d.pick(size, factor))


def grid_sample(d):
    axes = d.pick(2, 2, 3)
    x = d.finite.floats((2, d.int(1, 2), *(d.int(1, 4) for _ in range(axes))))
    places = tensor(d.rng.uniform(-2, 2, (2, *[2] * axes, axes)), dtype=x.dtype, requires_grad=True)
    mode = d.pick(*["bilinear", "nearest", "bicubic"][: 5 - axes])
    return call(x, places, mode, d.pick("zeros", "border", "reflection"), d.flag())


def affine_grid(d):
    axes = d.int(2, 3)
    size = (2, 1, *(d.int(1, 3) for _ in range(axes)))
    return call(d.finite.floats((2, axes, axes + 1)), size, d.flag())


def scale_and_shift(d, count):
    weight = d.some(weight=d.finite.floats((count,)))
    return weight and weight | d.some(bias=d.finite.floats((count,)))


def group_norm(d):
    groups = d.int(1, 2)
    x = d.finite.floats((d.int(1, 2), 2 * groups, *d.pick((2,), (2, 3))))
    return call(x, groups, eps=0.1, **scale_and_shift(d, 2 * groups))


def instance_norm(d):
    x = d.finite.floats((2, 3, *d.pick((3,), (2, 2))))
    stored = [d.finite.floats((3,), 0.5, 2).detach() for _ in "mv"]
    return call(x, *stored, use_input_stats=d.flag(), eps=0.1, **scale_and_shift(d, 3))


def on_copies_of_the_statistics(function, x, *stored, **options):
    return function(x, *(each * 1 for each in stored), **options)


def embedding_bag(d):
    weight, mode = d.finite.floats((4, 2)), d.pick("sum", "mean", "max")
    indices, options = d.indices((2, 3), 4), d.some(padding_idx=1)
    if d.flag():
        starts = [0, *sorted(d.int(0, 6) for _ in range(3))]
        indices, ends = indices.flatten(), d.flag()
        options |= {"offsets": tensor(starts + [6] * ends), "include_last_offset": ends}
    if mode == "sum":
        options |= d.some(per_sample_weights=d.finite.floats(indices.shape))
    return call(indices, weight, mode=mode, **options)


def signs(d, shape):
    return (2 * d.indices(shape, 2) - 1).to(d.dtype)


def alike(d, count, shape=None):
    shape = shape or (d.int(1, 3), d.int(2, 3))
    return [d.finite.floats(shape) for _ in range(count)]


def old_reduction(d):
    return d.pick(reduction(d), d.some(size_average=d.flag(), reduce=d.flag()))


def multi_margin(d):
    (x,) = alike(d, 1)
    options = d.some(p=2, margin=0.7, weight=d.finite.floats(x.shape[1:], 0.5, 2).detach())
    return call(x, d.indices(x.shape[:1], x.shape[1]), **options, **old_reduction(d))


def poisson(d):
    rate, counts = d.finite.floats((2, 3), 0.5, 2), d.indices((2, 3), 4).to(d.dtype)
    return call(rate, counts, d.flag(), d.flag(), **old_reduction(d))


def gaussian(d):
    var = d.finite.floats(d.pick((2, 3), (2,), (2, 1)), 0.5, 2)
    return call(*alike(d, 2, (2, 3)), var, d.flag(), **reduction(d))


def ctc(d):
    counts, frames = [d.int(0, 2), d.int(1, 2)], [d.int(1, 4), 4]
    labels = d.indices(d.pick((2, 2), (sum(counts),)), 2) + 1
    scores = d.finite.floats((4, 2, 3))
    return call(scores, labels, frames, counts, zero_infinity=True, **reduction(d))


def after_log_softmax(function, scores, *args, **options):
    scores = nnlite.as_tensor(scores) if hasattr(scores, "flags") else scores
    return function(scores.log_softmax(-1), *args, **options)


def multi_head(d):
    def floats(*shape):
        return d.finite.floats(shape, -1, 1)

    apart = d.flag()
    widths = dict(zip("qkv", (4, 3, 2) if apart else (4, 4, 4), strict=True))
    inputs = [floats(3 if x == "q" else 2, 2, n) for x, n in widths.items()]
    options = {f"{x}_proj_weight": floats(4, n) for x, n in widths.items() if apart}
    options |= d.some(attn_mask=floats(3, 2), need_weights=False, average_attn_weights=False)
    first = None if apart else floats(12, 4), d.pick(None, floats(12))
    extras = d.pick((None, None), (floats(1, 1, 4), floats(1, 1, 4)))
    rest = d.flag(), 0.0, floats(4, 4), None
    return call(*inputs, 4, 2, *first, *extras, *rest, use_separate_proj_weight=apart, **options)


def channel_dropout(name, axes):
    def oracle(torch, x, p):
        leading = x.shape[: x.ndim - axes]
        kept = F.dropout(nnlite.ones(*leading, *[1] * axes, dtype=nnlite.float64), p)
        return x * torch.from_numpy(kept.numpy()).to(x.dtype)

    def draw(d):
        return call(batch(d, *[2] * axes), 0.4)

    return Op(name, draw, [refuses(ValueError, "(3,)", ones(3))], oracle=oracle)


def alpha_dropout(name, axes):
    def oracle(torch, x, p, training):
        """PyTorch's own two outcomes for each element, chosen by our mask."""
        ends = torch.nn.functional.alpha_dropout(
            torch.tensor([[0.0], [1]]).double().repeat(1, 99), p, True
        )
        dropped, shift, top = ends.min().item(), ends[0].max().item(), ends.max().item()
        mask = F.dropout(nnlite.ones(x.shape[:axes] + (1,) * (3 - axes)), p).numpy()
        return torch.where(torch.from_numpy(mask == 0), dropped, (top - shift) * x + shift)

    return Op(name, lambda d: call(d.finite.floats((2, 3, 2)), 0.4, True), oracle=oracle)


def gumbel_softmax(torch, x, tau):
    noise = -torch.from_numpy(nnlite.rand(x.shape, dtype=nnlite.float64).numpy()).log()
    return ((x - noise.log().to(x.dtype)) / tau).softmax(-1)


def rrelu(torch, x, training):
    draws = torch.from_numpy(nnlite.rand(x.shape, dtype=nnlite.float64).numpy()).to(x.dtype)
    slopes = torch.lerp(x.new_tensor(1 / 8), x.new_tensor(1 / 3), draws)
    return torch.where(x > 0, x, x * slopes) if training else torch.nn.functional.rrelu(x)


def hardsigmoid(torch, x):
    """PyTorch's own rounds its slope to float32."""
    return torch.nn.functional.relu6(x + 3) / 6


def finite(draw):
    return lambda d: draw(d.finite)


ROWS = [
    Op("relu6 selu softsign tanhshrink", activation()),
    Op("hardsigmoid", activation(), oracle=hardsigmoid),
    Op("hardswish mish", finite(activation())),
    Op(
        "hardtanh",
        activation(min_val=[-2.0, 0.0], max_val=[0.5]),
        [refuses(ValueError, "min_val=2", MATRIX, 2, 1)],
    ),
    Op("hardshrink softshrink", finite(activation(lambd=[0.3, 1.0]))),
    Op("celu", activation(alpha=[0.5, 2.0]), [refuses(ValueError, "alpha=0", MATRIX, 0)]),
    Op("threshold", lambda d: call(d.finite.floats(), 0.7, d.pick(0, -3))),
    Op("nn.functional.relu_ leaky_relu_ elu_ selu_ hardtanh_", finite(activation()), run=on_a_copy),
    Op("threshold_", lambda d: call(d.finite.floats(), 0.7, 2), run=on_a_copy),
    Op(
        "nn.functional.relu6 nn.functional.hardswish nn.functional.mish nn.functional.celu",
        finite(activation()),
        run=in_place,
    ),
    Op(
        "prelu",
        lambda d: call(d.finite.floats((2, 3, *d.shape(0, 2))), d.finite.floats([d.pick(1, 3)])),
        [refuses(ValueError, "(2,), expected (1,) or (3,)", MATRIX, ones(2))],
    ),
    Op("rrelu", lambda d: call(d.finite.floats(), training=d.flag()), oracle=rrelu),
    Op(
        "glu",
        lambda d: call(x := d.finite.floats((2, 4)), dim=d.dim(x)),
        [refuses(ValueError, "even", MATRIX)],
    ),
    Op("softmin", lambda d: call(x := d.finite.floats(d.shape(1)), dim=d.dim(x))),
    Op("gumbel_softmax", lambda d: call(*alike(d, 1), d.pick(1, 0.5)), oracle=gumbel_softmax),
    Op("conv3d", convolution(3, False), [refuses(ValueError, "5 axes", IMAGES, IMAGES)]),
    Op("conv_transpose1d", convolution(1, True), [refuses(ValueError, "3 axes", IMAGES, IMAGES)]),
    Op("conv_transpose3d", convolution(3, True), [refuses(ValueError, "5 axes", IMAGES, IMAGES)]),
    *(
        row
        for n in (1, 2, 3)
        for row in [
            Op(
                f"nn.functional.max_pool{n}d",
                sliding(n, padding=[1], dilation=[2], return_indices=[True]),
            ),
            Op(f"max_unpool{n}d", unpool(n)),
            Op(f"adaptive_max_pool{n}d", adaptive(n, return_indices=True)),
            Op(f"lp_pool{n}d", power_pool(n), [refuses(ValueError, "(3,)", ones(3), 2, 2)]),
        ]
    ),
    Op("avg_pool1d", sliding(1, padding=[1], count_include_pad=[False])),
    Op("avg_pool3d", sliding(3, padding=[1], count_include_pad=[False], divisor_override=[5])),
    *(Op(f"adaptive_avg_pool{n}d", adaptive(n)) for n in (1, 3)),
    *(Op(f"fractional_max_pool{n}d", fractional(n)) for n in (2, 3)),
    Op(
        "nn.functional.unfold",
        lambda d: call(batch(d, d.int(3, 4), d.int(2, 4)), 2, **window(d)),
        [refuses(ValueError, "(5, 5)", IMAGES, 5)],
    ),
    Op("fold", fold, [refuses(ValueError, "(N, C·4, 9)", ones(1, 4, 8), 4, 2)]),
    Op(
        "pixel_shuffle",
        lambda d: call(batch(d, d.int(1, 2), 2, channels=8), d.int(1, 2)),
        [refuses(ValueError, "factor 2", IMAGES, 2)],
    ),
    Op(
        "pixel_unshuffle",
        lambda d: call(batch(d, 2, 4), d.int(1, 2)),
        [refuses(ValueError, "factor 3", IMAGES, 3)],
    ),
    Op("channel_shuffle", lambda d: call(d.floats((2, 6, 2)), d.pick(1, 2, 3))),
    Op("nn.functional.interpolate", resampling),
    Op(
        "upsample upsample_nearest upsample_bilinear",
        lambda d: call(d.finite.floats((1, 1, 2, 3)), d.int(1, 5)),
    ),
    Op("grid_sample", grid_sample, [refuses(ValueError, "(N, h, w, 2)", IMAGES, IMAGES)]),
    Op("affine_grid", affine_grid, [refuses(ValueError, "(2, 3)", MATRIX, IMAGES.shape)]),
    Op(
        "cosine_similarity",
        lambda d: call(
            *alike(d, 1, (2, 3)), d.finite.floats(d.pick((2, 3), (3,)), 0.5, 2), dim=d.int(-2, 1)
        ),
    ),
    Op("pairwise_distance", lambda d: call(*alike(d, 2), eps=0.1, **d.some(p=3, keepdim=True))),
    Op(
        "pdist",
        lambda d: call(
            tensor(d.rng.random((3, 2)), dtype=d.dtype, requires_grad=True), d.pick(1, 2, 3)
        ),
    ),
    Op(
        "bilinear",
        lambda d: call(
            *(d.finite.floats(s) for s in [(2, 3), (2, 1), (2, 3, 1), (2,)][: d.int(3, 4)])
        ),
        [refuses(ValueError, "(out, in1, in2)", MATRIX, MATRIX, ones(1, 3, 2))],
    ),
    Op("group_norm", group_norm, [refuses(ValueError, "(N, C·3, ...)", IMAGES, 3)]),
    Op("instance_norm", instance_norm, run=on_copies_of_the_statistics),
    Op(
        "rms_norm",
        lambda d: call(
            d.finite.floats((2, 2, 3)),
            shape := d.pick([3], [2, 3]),
            eps=0.1,
            **d.some(weight=d.finite.floats(shape)),
        ),
        [refuses(ValueError, "ends in (2,)", MATRIX, [2])],
    ),
    Op(
        "local_response_norm",
        lambda d: call(d.finite.floats((2, 4, *d.pick([2], [1, 2]))), d.int(1, 5), 0.5),
    ),
    Op(
        "embedding_bag",
        embedding_bag,
        [
            refuses(ValueError, "rise from 0 to 2", tensor([0, 1]), MATRIX, tensor([0, 3])),
            refuses(ValueError, "a vector of offsets", tensor([0, 1]), MATRIX),
        ],
    ),
    Op(
        "soft_margin_loss hinge_embedding_loss",
        lambda d: call(x := d.finite.floats(), signs(d, x.shape), **old_reduction(d)),
        [refuses(ValueError, "target of shape (4,)", ones(4, 1), ones(4))],
    ),
    Op("multilabel_soft_margin_loss", lambda d: call(*alike(d, 2), **old_reduction(d))),
    Op("multi_margin_loss", multi_margin),
    Op(
        "multilabel_margin_loss",
        lambda d: call(x := alike(d, 1)[0], d.indices(x.shape, x.shape[1] + 1) - 1, **reduction(d)),
    ),
    Op(
        "margin_ranking_loss",
        lambda d: call(*alike(d, 2, (3,)), signs(d, d.pick((3,), (1,))), 0.3, **old_reduction(d)),
        [refuses(ValueError, "as many axes", ones(4, 1), ones(4, 1), ones(4))],
    ),
    Op(
        "cosine_embedding_loss",
        lambda d: call(
            d.finite.floats((2, 3), 0.5, 2),
            d.finite.floats((2, 3), 0.5, 2),
            signs(d, (2,)),
            0.85,
            **old_reduction(d),
        ),
    ),
    Op(
        "triplet_margin_loss triplet_margin_with_distance_loss",
        lambda d: call(
            *(d.finite.floats((2, 3), i, i + 1) for i in (0, 2, 1.5)),
            **d.some(swap=True, margin=0.3),
            **reduction(d),
        ),
    ),
    Op("poisson_nll_loss", poisson),
    Op("gaussian_nll_loss", gaussian, [refuses(ValueError, "var of -1", MATRIX, MATRIX, -MATRIX)]),
    Op("ctc_loss", ctc, run=after_log_softmax),
    Op(
        "nn.functional.mse_loss nn.functional.l1_loss nn.functional.huber_loss",
        lambda d: call(*alike(d, 2, (3,)), weight=d.finite.floats((3,), 0.5, 2), **reduction(d)),
    ),
    Op("multi_head_attention_forward", multi_head),
    Op(
        "nn.functional.scaled_dot_product_attention",
        lambda d: call(*alike(d, 1, (4, 2, 2)), *alike(d, 2, (2, 3, 2)), enable_gqa=True),
    ),
    channel_dropout("dropout1d", 1),
    channel_dropout("dropout3d", 3),
    alpha_dropout("alpha_dropout", 3),
    alpha_dropout("feature_alpha_dropout", 2),
]

"""Convolution, pooling and dropout."""

import math

import nnlite
import nnlite.nn.functional as F
from nnlite import ones
from nnlite.testing.strategies import conv2d_geometries, pool2d_geometries
from tests.ops.rows import Op, call, refuses

IMAGES, FILTERS = ones(1, 2, 4, 4), ones(2, 2, 3, 3)
CONVOLUTIONS = conv2d_geometries()
POOLS, DILATED_POOLS = pool2d_geometries(same=False), pool2d_geometries(dilated=True)


def batch(d, shape):
    """A batch of such images, perhaps empty, or one with no batch axis."""
    return d.floats(d.pick(*[(min(d.size(), 2), *shape[1:])] * 3, shape[1:]))


def conv2d(d):
    shape, weight, options = d.sample(CONVOLUTIONS)
    return call(batch(d, shape), d.floats(weight), d.pick(None, d.floats(weight[:1])), **options)


def conv_transpose2d(d):
    _, weight, options = d.sample(CONVOLUTIONS)
    padding = (d.int(0, 1), d.int(0, 1))
    extra = tuple(d.int(0, n - 1) for n in map(max, options["stride"], options["dilation"]))
    x = batch(d, (1, weight[0], *(d.int(1, 3) + 2 * cells for cells in padding)))
    bias = d.pick(None, d.floats((weight[1] * options["groups"],)))
    return call(
        x, d.floats(weight), bias, **options | {"padding": padding, "output_padding": extra}
    )


def max_pool2d(d):
    shape, _, options = d.sample(DILATED_POOLS)
    return call(batch(d, shape), **options)


def avg_pool2d(d):
    shape, _, options = d.sample(POOLS)
    return call(batch(d, shape), **options, **d.some(count_include_pad=False, divisor_override=3))


def in_one_dimension(draw):
    """The same call without the axis of rows."""

    def row(x):
        return x.detach()[..., 0, :].clone().requires_grad_() if x.ndim > 1 else x

    def flat(d):
        args, options = draw(d).map(row)
        return call(*args, **{k: v[1] if isinstance(v, tuple) else v for k, v in options.items()})

    return flat


def with_same_padding(name, fill):
    """PyTorch's op after TensorFlow's padding, which PyTorch lacks at a stride above 1."""

    def oracle(torch, x, *args, padding, **options):
        if padding == "same":
            count = int(name[-2])
            kernel = args[0].shape[2:] if args else options["kernel_size"]
            given = (kernel, options["stride"], options["dilation"])
            per_axis = [(value,) if isinstance(value, int) else value for value in given]
            cells = []
            for n, k, s, d in zip(x.shape[-count:], *per_axis, strict=True):
                total = max(0, (math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n)
                cells = [total // 2, total - total // 2, *cells]
            x, padding = torch.nn.functional.pad(x, cells, value=fill), 0
        return getattr(torch.nn.functional, name)(x, *args, padding=padding, **options)

    return oracle


def dropout(min_dims, max_dims):
    return lambda d: call(
        d.floats(d.shape(min_dims, max_dims)),
        **d.some(p=d.pick(0.0, 0.3, 1.0), training=d.pick(False, True, True)),
    )


def with_our_mask(function):
    """The libraries draw different masks, so this checks that the op is a product with one."""

    def oracle(torch, x, **options):
        mask = function(nnlite.ones_like(x.detach().numpy()), **options)
        return x * torch.from_numpy(mask.numpy())

    return oracle


POOLING = [
    refuses(ValueError, "(4, 4)", IMAGES, 5),
    refuses(ValueError, "padding=2", IMAGES, 2, padding=2),
    refuses(ValueError, "kernel_size=0", IMAGES, 0),
    refuses(ValueError, "(4, 4)", IMAGES[0, 0], 2),
]

ROWS = [
    Op(
        "conv2d",
        conv2d,
        [
            refuses(ValueError, "(1, 3, 4, 4), expected (N, 2, H, W)", ones(1, 3, 4, 4), FILTERS),
            refuses(ValueError, "(2, 2)", IMAGES[..., :2, :2], FILTERS),
            refuses(ValueError, "groups=3", IMAGES, FILTERS, groups=3),
            refuses(ValueError, "stride=0", IMAGES, FILTERS, stride=0),
            refuses(ValueError, "'full'", IMAGES, FILTERS, padding="full"),
            refuses(ValueError, "bias of shape (3,)", IMAGES, FILTERS, ones(3)),
            refuses(TypeError, "uint8 and float32", IMAGES.to(nnlite.uint8), FILTERS),
        ],
        oracle=with_same_padding("conv2d", 0),
    ),
    Op(
        "conv1d",
        in_one_dimension(conv2d),
        [refuses(ValueError, "(N, 2, L)", IMAGES, FILTERS[..., 0])],
        oracle=with_same_padding("conv1d", 0),
    ),
    Op(
        "conv_transpose2d",
        conv_transpose2d,
        [
            refuses(ValueError, "output_padding=(1, 1)", IMAGES, FILTERS, output_padding=1),
            refuses(ValueError, "(0, 0)", IMAGES, FILTERS, padding=3),
        ],
    ),
    Op("max_pool2d", max_pool2d, POOLING, oracle=with_same_padding("max_pool2d", -math.inf)),
    Op(
        "max_pool1d",
        in_one_dimension(max_pool2d),
        [refuses(ValueError, "(N, C, L)", IMAGES, 2), refuses(ValueError, "5", IMAGES[0], 5)],
        oracle=with_same_padding("max_pool1d", -math.inf),
    ),
    Op("avg_pool2d", avg_pool2d, POOLING),
    Op(
        "adaptive_avg_pool2d",
        lambda d: call(
            batch(d, (1, 2, d.int(1, 6), d.int(1, 6))),
            d.pick(d.int(1, 3), (d.int(1, 4), d.pick(None, d.int(1, 4)))),
        ),
        [refuses(ValueError, "output_size=0", IMAGES, 0)],
    ),
    Op(
        "dropout",
        dropout(0, 3),
        [refuses(ValueError, "p=1.5", IMAGES, 1.5)],
        oracle=with_our_mask(F.dropout),
    ),
    Op(
        "dropout2d",
        dropout(3, 4),
        [refuses(ValueError, "(4,)", IMAGES[0, 0, 0])],
        oracle=with_our_mask(F.dropout2d),
    ),
]

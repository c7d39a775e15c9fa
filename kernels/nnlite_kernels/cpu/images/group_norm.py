"""Group norm, by batch norm's two passes with terms for each sample. Images stay channels-last."""

import math
from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.images.batch_norm import CENTRE, FACTOR, SCALE, SHIFT, Passes
from nnlite_kernels.cpu.images.geometry import channels_last
from nnlite_kernels.cpu.layout import is_large


def _pays(x: Array) -> bool:
    """A channel's terms must serve several pixels, and a row of whole pixels must fill a vector."""
    pixels = math.prod(x.shape[2:])
    return pixels >= 8 and (x.shape[1] >= 8 or pixels % 8 == 0)


@np.errstate(all="ignore")
def group_norm(
    x: Array, weight: Array | None, bias: Array | None, *, groups: int, eps: float
) -> Result | None:
    if not is_large(x) or x.ndim < 3 or not (_pays(x) or settings.forced):
        return None
    passes, shape, share = Passes(x, len(x)), (len(x), groups, -1), len(x) * groups / x.size
    w, b = (
        np.array(absent) if v is None else v.reshape(groups, -1)
        for v, absent in ((weight, 1.0), (bias, 0.0))
    )

    def sums(grad: Array | None) -> Array:
        """The two sums of each sample's channels, as (2, N, groups, channels in one)."""
        parts = passes.sums(grad).reshape(2, len(x), -1, x.shape[1])
        found: Array = parts.sum(2, np.float64).reshape(2, *shape)
        return found

    def by_channel(terms: Array) -> Array:
        """A view of the terms as (4, pixels in a row, N, groups, channels in one)."""
        return terms.reshape(len(x), 4, -1, groups, x.shape[1] // groups).transpose(1, 2, 0, 3, 4)

    terms = by_channel(passes.terms)
    for again in (True, True, True, False):  # As in batch norm, a far mean takes another pass.
        offset, square = sums(None).sum(-1, keepdims=True) * share
        if not (again and (offset * offset > 0.8 * square).any()):
            break
        terms[CENTRE] += offset
    inverse = (abs(square - offset * offset) + eps) ** -0.5
    terms[SCALE], terms[SHIFT] = w * inverse, b - offset * w * inverse

    @np.errstate(all="ignore")
    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        plain, weighted = sums(grad := channels_last(grad))
        moment, found = (weighted - offset * plain) * inverse, list[Array | None]([None])
        if needs[0]:
            mean, slope = (
                -share * inverse * (w * v).sum(-1, keepdims=True) for v in (plain, moment)
            )
            back = by_channel(stored := passes.terms.copy())
            back[SCALE], back[SHIFT] = slope * inverse, mean - offset * slope * inverse
            back[FACTOR] = terms[SCALE]
            found[0] = passes.affine(passes.x, stored, grad)
        for need, each in zip(needs[1:], (moment, plain), strict=True):
            found.append(each.sum(0).reshape(-1).astype(np.float32) if need else None)
        return found

    return passes.affine(passes.x, passes.terms, None), backward

"""Which ops are methods. A method is the function itself: `x.sum(0)` is `nnlite.sum(x, 0)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nnlite.ops import (
    activations,
    aliases,
    arithmetic,
    comparisons,
    contractions,
    counting,
    creation,
    dense,
    digits,
    elementwise,
    in_place,
    indexing,
    joining,
    layouts,
    matrices,
    old_matrices,
    placing,
    products,
    quantiles,
    ranking,
    reductions,
    sampling,
    scans,
    scatter_reductions,
    searching,
    shapes,
    sparse,
    special,
    statistics,
    strides,
    tensor_types,
    trigonometry,
)
from nnlite.ops.operands import Operand

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _reflected(op: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: op(other, self)


class Methods:
    __add__ = arithmetic.add
    __radd__ = _reflected(arithmetic.add)
    __iadd__ = in_place.edit(arithmetic.add)
    __sub__ = arithmetic.sub
    __rsub__ = _reflected(arithmetic.sub)
    __isub__ = in_place.edit(arithmetic.sub)
    __mul__ = arithmetic.mul
    __rmul__ = _reflected(arithmetic.mul)
    __imul__ = in_place.edit(arithmetic.mul)
    __truediv__ = arithmetic.div
    __rtruediv__ = _reflected(arithmetic.div)
    __itruediv__ = in_place.edit(arithmetic.div)
    __floordiv__ = arithmetic.floor_divide
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __ifloordiv__ = in_place.edit(arithmetic.floor_divide)
    __mod__ = arithmetic.remainder
    __rmod__ = _reflected(arithmetic.remainder)
    __imod__ = in_place.edit(arithmetic.remainder)
    __pow__ = arithmetic.pow
    __rpow__ = _reflected(arithmetic.pow)
    __ipow__ = in_place.edit(arithmetic.pow)
    __matmul__ = products.matmul
    __rmatmul__ = _reflected(products.matmul)
    __and__ = comparisons.bitwise_and
    __rand__ = _reflected(comparisons.bitwise_and)
    __iand__ = in_place.edit(comparisons.bitwise_and)
    __or__ = comparisons.bitwise_or
    __ror__ = _reflected(comparisons.bitwise_or)
    __ior__ = in_place.edit(comparisons.bitwise_or)
    __xor__ = comparisons.bitwise_xor
    __rxor__ = _reflected(comparisons.bitwise_xor)
    __ixor__ = in_place.edit(comparisons.bitwise_xor)
    __lt__ = comparisons.lt
    __le__ = comparisons.le
    __gt__ = comparisons.gt
    __ge__ = comparisons.ge
    __lshift__ = digits.bitwise_left_shift
    __ilshift__ = in_place.edit(digits.bitwise_left_shift)
    __rlshift__ = _reflected(digits.bitwise_left_shift)
    __rshift__ = digits.bitwise_right_shift
    __irshift__ = in_place.edit(digits.bitwise_right_shift)
    __rrshift__ = _reflected(digits.bitwise_right_shift)
    __neg__ = arithmetic.neg
    __abs__ = elementwise.abs
    __invert__ = comparisons.bitwise_not
    __getitem__ = indexing.getitem
    __setitem__ = in_place.setitem

    add = arithmetic.add
    sub = arithmetic.sub
    mul = arithmetic.mul
    div = arithmetic.div
    neg = arithmetic.neg
    pow = arithmetic.pow
    floor_divide = arithmetic.floor_divide
    remainder = arithmetic.remainder
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clamp = arithmetic.clamp
    clamp_min = arithmetic.clamp_min
    clamp_max = arithmetic.clamp_max
    lerp = arithmetic.lerp
    addcmul = arithmetic.addcmul
    addcdiv = arithmetic.addcdiv
    masked_fill = arithmetic.masked_fill

    abs = elementwise.abs
    sign = elementwise.sign
    exp = elementwise.exp
    expm1 = elementwise.expm1
    log = elementwise.log
    log1p = elementwise.log1p
    log2 = elementwise.log2
    log10 = elementwise.log10
    sqrt = elementwise.sqrt
    rsqrt = elementwise.rsqrt
    reciprocal = elementwise.reciprocal
    square = elementwise.square
    sin = elementwise.sin
    cos = elementwise.cos
    tan = elementwise.tan
    atan = elementwise.atan
    sinh = elementwise.sinh
    cosh = elementwise.cosh
    erf = elementwise.erf
    erfc = elementwise.erfc
    floor = elementwise.floor
    ceil = elementwise.ceil
    round = elementwise.round
    nan_to_num = elementwise.nan_to_num

    relu = dense.relu
    tanh = elementwise.tanh
    sigmoid = elementwise.sigmoid
    softmax = activations.softmax
    log_softmax = activations.log_softmax

    eq = comparisons.eq
    ne = comparisons.ne
    lt = comparisons.lt
    le = comparisons.le
    gt = comparisons.gt
    ge = comparisons.ge
    logical_and = comparisons.logical_and
    logical_or = comparisons.logical_or
    logical_xor = comparisons.logical_xor
    logical_not = comparisons.logical_not
    bitwise_and = comparisons.bitwise_and
    bitwise_or = comparisons.bitwise_or
    bitwise_xor = comparisons.bitwise_xor
    bitwise_not = comparisons.bitwise_not
    isnan = comparisons.isnan
    isinf = comparisons.isinf
    isfinite = comparisons.isfinite
    isclose = comparisons.isclose
    allclose = comparisons.allclose
    equal = comparisons.equal

    sum = reductions.sum
    mean = reductions.mean
    prod = reductions.prod
    cumsum = reductions.cumsum
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    logsumexp = reductions.logsumexp
    all = reductions.all
    any = reductions.any

    max = ranking.max
    min = ranking.min
    amax = ranking.amax
    amin = ranking.amin
    argmax = ranking.argmax
    argmin = ranking.argmin
    sort = ranking.sort
    argsort = ranking.argsort
    topk = ranking.topk
    median = ranking.median

    nonzero = counting.nonzero
    bincount = counting.bincount
    unique = counting.unique

    clone = shapes.clone
    contiguous = shapes.contiguous
    reshape = shapes.reshape
    flatten = shapes.flatten
    unflatten = shapes.unflatten
    squeeze = shapes.squeeze
    unsqueeze = shapes.unsqueeze
    permute = shapes.permute
    transpose = shapes.transpose
    t = shapes.t
    movedim = shapes.movedim
    expand = shapes.expand
    repeat = shapes.repeat
    flip = shapes.flip
    tril = shapes.tril
    triu = shapes.triu

    chunk = joining.chunk
    unbind = joining.unbind

    narrow = indexing.narrow
    masked_select = indexing.masked_select
    gather = indexing.gather
    scatter = indexing.scatter
    scatter_add = indexing.scatter_add
    index_add = indexing.index_add
    index_select = indexing.index_select
    roll = indexing.roll
    repeat_interleave = indexing.repeat_interleave
    diag = indexing.diag
    diagonal = indexing.diagonal

    matmul = products.matmul
    mm = products.mm
    bmm = products.bmm
    dot = products.dot
    outer = products.outer

    new_zeros = creation.new_zeros
    new_empty = creation.new_zeros
    new_ones = creation.new_ones
    new_full = creation.new_full
    new_tensor = creation.new_tensor

    multinomial = sampling.multinomial
    bernoulli = sampling.bernoulli

    clip = arithmetic.clamp
    view = shapes.view

    asin = trigonometry.asin
    acos = trigonometry.acos
    asinh = trigonometry.asinh
    acosh = trigonometry.acosh
    atanh = trigonometry.atanh
    atan2 = trigonometry.atan2
    hypot = trigonometry.hypot
    sinc = trigonometry.sinc
    deg2rad = trigonometry.deg2rad
    rad2deg = trigonometry.rad2deg

    trunc = digits.trunc
    frac = digits.frac
    fmod = digits.fmod
    exp2 = digits.exp2
    ldexp = digits.ldexp
    float_power = digits.float_power
    positive = digits.positive
    signbit = digits.signbit
    copysign = digits.copysign
    nextafter = digits.nextafter
    heaviside = digits.heaviside
    fmax = digits.fmax
    fmin = digits.fmin
    isposinf = digits.isposinf
    isneginf = digits.isneginf
    gcd = digits.gcd
    lcm = digits.lcm
    bitwise_left_shift = digits.bitwise_left_shift
    bitwise_right_shift = digits.bitwise_right_shift

    lgamma = special.lgamma
    digamma = special.digamma
    mvlgamma = special.mvlgamma
    erfinv = special.erfinv
    logit = special.logit
    xlogy = special.xlogy
    logaddexp = special.logaddexp
    logaddexp2 = special.logaddexp2
    i0 = special.i0
    igamma = special.igamma
    igammac = special.igammac

    cumprod = scans.cumprod
    logcumsumexp = scans.logcumsumexp
    cummax = scans.cummax
    cummin = scans.cummin
    diff = scans.diff

    det = matrices.det
    slogdet = matrices.slogdet
    logdet = matrices.logdet
    cholesky = matrices.cholesky
    cholesky_solve = matrices.cholesky_solve
    cholesky_inverse = matrices.cholesky_inverse
    matrix_exp = matrices.matrix_exp
    matrix_power = matrices.matrix_power

    inverse = old_matrices.inverse
    pinverse = old_matrices.pinverse
    qr = old_matrices.qr
    svd = old_matrices.svd
    triangular_solve = old_matrices.triangular_solve

    addmm = contractions.addmm
    addmv = contractions.addmv
    addr = contractions.addr
    baddbmm = contractions.baddbmm
    addbmm = contractions.addbmm
    mv = contractions.mv
    inner = contractions.inner
    kron = contractions.kron
    cross = contractions.cross
    trace = contractions.trace

    broadcast_to = layouts.broadcast_to
    sum_to_size = layouts.sum_to_size
    ravel = layouts.ravel
    adjoint = layouts.adjoint
    select = layouts.select
    tile = layouts.tile
    fliplr = layouts.fliplr
    flipud = layouts.flipud
    rot90 = layouts.rot90
    tensor_split = layouts.tensor_split
    vsplit = layouts.vsplit
    hsplit = layouts.hsplit
    dsplit = layouts.dsplit
    diag_embed = layouts.diag_embed
    diagflat = layouts.diagflat

    exponential_ = sampling.exponential_
    log_normal_ = sampling.log_normal_
    cauchy_ = sampling.cauchy_
    geometric_ = sampling.geometric_
    random_ = sampling.random_

    absolute = aliases.absolute
    arccos = aliases.arccos
    arccosh = aliases.arccosh
    arcsin = aliases.arcsin
    arcsinh = aliases.arcsinh
    arctan = aliases.arctan
    arctan2 = aliases.arctan2
    arctanh = aliases.arctanh
    conj = aliases.conj
    divide = aliases.divide
    true_divide = aliases.true_divide
    fix = aliases.fix
    ger = aliases.ger
    greater = aliases.greater
    greater_equal = aliases.greater_equal
    less = aliases.less
    less_equal = aliases.less_equal
    moveaxis = aliases.moveaxis
    multiply = aliases.multiply
    negative = aliases.negative
    not_equal = aliases.not_equal
    sgn = aliases.sgn
    split_with_sizes = aliases.split_with_sizes
    subtract = aliases.subtract
    swapaxes = aliases.swapaxes
    swapdims = aliases.swapdims
    vdot = aliases.vdot

    aminmax = statistics.aminmax
    count_nonzero = statistics.count_nonzero
    nansum = statistics.nansum
    nanmean = statistics.nanmean
    cov = statistics.cov
    corrcoef = statistics.corrcoef
    dist = statistics.dist
    renorm = statistics.renorm

    kthvalue = quantiles.kthvalue
    mode = quantiles.mode
    nanmedian = quantiles.nanmedian
    msort = quantiles.msort
    quantile = quantiles.quantile
    nanquantile = quantiles.nanquantile

    histc = searching.histc
    histogram = searching.histogram
    argwhere = searching.argwhere
    unique_consecutive = searching.unique_consecutive

    take = placing.take
    take_along_dim = placing.take_along_dim
    index_put_ = placing.index_put_
    index_put = placing.index_put
    put_ = placing.put_
    put = placing.put
    index_fill_ = placing.index_fill_
    index_fill = placing.index_fill
    index_copy_ = placing.index_copy_
    index_copy = placing.index_copy
    masked_scatter_ = placing.masked_scatter_
    masked_scatter = placing.masked_scatter
    fill_diagonal_ = placing.fill_diagonal_
    select_scatter = placing.select_scatter
    slice_scatter = placing.slice_scatter
    diagonal_scatter = placing.diagonal_scatter

    scatter_reduce = scatter_reductions.scatter_reduce
    index_reduce = scatter_reductions.index_reduce

    unfold = strides.unfold
    as_strided = strides.as_strided
    stride = strides.stride
    data_ptr = strides.data_ptr
    storage = untyped_storage = strides.storage
    resize_ = strides.resize_
    resize_as_ = strides.resize_as_

    new = tensor_types.new
    is_complex = tensor_types.is_complex
    storage_offset = strides.offset_in_memory
    to_sparse = sparse.to_sparse
    lu = old_matrices.lu
    lu_solve = old_matrices.lu_solve

    # Edits in place.

    copy_ = in_place.copy_
    fill_ = in_place.fill_
    zero_ = in_place.zero_
    uniform_ = sampling.uniform_
    normal_ = sampling.normal_
    bernoulli_ = sampling.bernoulli_
    add_ = in_place.edit(arithmetic.add)
    sub_ = in_place.edit(arithmetic.sub)
    mul_ = in_place.edit(arithmetic.mul)
    div_ = in_place.edit(arithmetic.div)
    neg_ = in_place.edit(arithmetic.neg)
    pow_ = in_place.edit(arithmetic.pow)
    clamp_ = in_place.edit(arithmetic.clamp)
    clamp_min_ = in_place.edit(arithmetic.clamp_min)
    clamp_max_ = in_place.edit(arithmetic.clamp_max)
    lerp_ = in_place.edit(arithmetic.lerp)
    addcmul_ = in_place.edit(arithmetic.addcmul)
    addcdiv_ = in_place.edit(arithmetic.addcdiv)
    masked_fill_ = in_place.edit(arithmetic.masked_fill)
    abs_ = in_place.edit(elementwise.abs)
    sqrt_ = in_place.edit(elementwise.sqrt)
    exp_ = in_place.edit(elementwise.exp)
    log_ = in_place.edit(elementwise.log)
    relu_ = in_place.edit(dense.relu)
    tanh_ = in_place.edit(elementwise.tanh)
    sigmoid_ = in_place.edit(elementwise.sigmoid)
    tril_ = in_place.edit(shapes.tril)
    triu_ = in_place.edit(shapes.triu)
    scatter_ = in_place.edit(indexing.scatter)
    scatter_add_ = in_place.edit(indexing.scatter_add)
    floor_divide_ = in_place.edit(arithmetic.floor_divide)
    remainder_ = in_place.edit(arithmetic.remainder)
    sign_ = in_place.edit(elementwise.sign)
    expm1_ = in_place.edit(elementwise.expm1)
    log1p_ = in_place.edit(elementwise.log1p)
    log2_ = in_place.edit(elementwise.log2)
    log10_ = in_place.edit(elementwise.log10)
    rsqrt_ = in_place.edit(elementwise.rsqrt)
    reciprocal_ = in_place.edit(elementwise.reciprocal)
    square_ = in_place.edit(elementwise.square)
    sin_ = in_place.edit(elementwise.sin)
    cos_ = in_place.edit(elementwise.cos)
    tan_ = in_place.edit(elementwise.tan)
    atan_ = in_place.edit(elementwise.atan)
    sinh_ = in_place.edit(elementwise.sinh)
    cosh_ = in_place.edit(elementwise.cosh)
    erf_ = in_place.edit(elementwise.erf)
    erfc_ = in_place.edit(elementwise.erfc)
    floor_ = in_place.edit(elementwise.floor)
    ceil_ = in_place.edit(elementwise.ceil)
    round_ = in_place.edit(elementwise.round)
    nan_to_num_ = in_place.edit(elementwise.nan_to_num)
    eq_ = in_place.edit(comparisons.eq)
    ne_ = in_place.edit(comparisons.ne)
    lt_ = in_place.edit(comparisons.lt)
    le_ = in_place.edit(comparisons.le)
    gt_ = in_place.edit(comparisons.gt)
    ge_ = in_place.edit(comparisons.ge)
    logical_and_ = in_place.edit(comparisons.logical_and)
    logical_or_ = in_place.edit(comparisons.logical_or)
    logical_xor_ = in_place.edit(comparisons.logical_xor)
    logical_not_ = in_place.edit(comparisons.logical_not)
    bitwise_and_ = in_place.edit(comparisons.bitwise_and)
    bitwise_or_ = in_place.edit(comparisons.bitwise_or)
    bitwise_xor_ = in_place.edit(comparisons.bitwise_xor)
    bitwise_not_ = in_place.edit(comparisons.bitwise_not)
    cumsum_ = in_place.edit(reductions.cumsum)
    index_add_ = in_place.edit(indexing.index_add)
    asin_ = in_place.edit(trigonometry.asin)
    acos_ = in_place.edit(trigonometry.acos)
    asinh_ = in_place.edit(trigonometry.asinh)
    acosh_ = in_place.edit(trigonometry.acosh)
    atanh_ = in_place.edit(trigonometry.atanh)
    atan2_ = in_place.edit(trigonometry.atan2)
    hypot_ = in_place.edit(trigonometry.hypot)
    sinc_ = in_place.edit(trigonometry.sinc)
    deg2rad_ = in_place.edit(trigonometry.deg2rad)
    rad2deg_ = in_place.edit(trigonometry.rad2deg)
    trunc_ = in_place.edit(digits.trunc)
    frac_ = in_place.edit(digits.frac)
    fmod_ = in_place.edit(digits.fmod)
    exp2_ = in_place.edit(digits.exp2)
    ldexp_ = in_place.edit(digits.ldexp)
    copysign_ = in_place.edit(digits.copysign)
    nextafter_ = in_place.edit(digits.nextafter)
    heaviside_ = in_place.edit(digits.heaviside)
    gcd_ = in_place.edit(digits.gcd)
    lcm_ = in_place.edit(digits.lcm)
    bitwise_left_shift_ = in_place.edit(digits.bitwise_left_shift)
    bitwise_right_shift_ = in_place.edit(digits.bitwise_right_shift)
    lgamma_ = in_place.edit(special.lgamma)
    digamma_ = in_place.edit(special.digamma)
    mvlgamma_ = in_place.edit(special.mvlgamma)
    erfinv_ = in_place.edit(special.erfinv)
    logit_ = in_place.edit(special.logit)
    xlogy_ = in_place.edit(special.xlogy)
    i0_ = in_place.edit(special.i0)
    igamma_ = in_place.edit(special.igamma)
    igammac_ = in_place.edit(special.igammac)
    cumprod_ = in_place.edit(scans.cumprod)
    addmm_ = in_place.edit(contractions.addmm)
    addmv_ = in_place.edit(contractions.addmv)
    addr_ = in_place.edit(contractions.addr)
    baddbmm_ = in_place.edit(contractions.baddbmm)
    addbmm_ = in_place.edit(contractions.addbmm)
    renorm_ = in_place.edit(statistics.renorm)
    scatter_reduce_ = in_place.edit(scatter_reductions.scatter_reduce)
    index_reduce_ = in_place.edit(scatter_reductions.index_reduce)
    clip_ = clamp_
    t_ = in_place.reshaping(shapes.t)
    transpose_ = in_place.reshaping(shapes.transpose)
    squeeze_ = in_place.reshaping(shapes.squeeze)
    unsqueeze_ = in_place.reshaping(shapes.unsqueeze)
    absolute_ = abs_
    arccos_ = acos_
    arccosh_ = acosh_
    arcsin_ = asin_
    arcsinh_ = asinh_
    arctan_ = atan_
    arctan2_ = atan2_
    arctanh_ = atanh_
    divide_ = div_
    true_divide_ = div_
    fix_ = trunc_
    greater_ = gt_
    greater_equal_ = ge_
    less_ = lt_
    less_equal_ = le_
    multiply_ = mul_
    negative_ = neg_
    not_equal_ = ne_
    sgn_ = sign_
    subtract_ = sub_
    swapaxes_ = transpose_
    swapdims_ = transpose_

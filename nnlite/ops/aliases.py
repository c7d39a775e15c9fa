"""PyTorch's other names for some ops. Many of them are NumPy's."""

from nnlite.ops import (
    arithmetic,
    comparisons,
    creation,
    digits,
    elementwise,
    joining,
    products,
    scans,
    shapes,
    trigonometry,
)

absolute = elementwise.abs
arccos = trigonometry.acos
arccosh = trigonometry.acosh
arcsin = trigonometry.asin
arcsinh = trigonometry.asinh
arctan = elementwise.atan
arctan2 = trigonometry.atan2
arctanh = trigonometry.atanh
asarray = creation.as_tensor
clip = arithmetic.clamp
concat = concatenate = joining.cat
conj = real = digits.positive  # Every number is real.
divide = true_divide = arithmetic.div
fix = digits.trunc
ger = products.outer
greater = comparisons.gt
greater_equal = comparisons.ge
less = comparisons.lt
less_equal = comparisons.le
moveaxis = shapes.movedim
multiply = arithmetic.mul
negative = arithmetic.neg
not_equal = comparisons.ne
row_stack = joining.vstack
sgn = elementwise.sign
split_with_sizes = joining.split
spmm = products.mm
subtract = arithmetic.sub
swapaxes = swapdims = shapes.transpose
trapz = scans.trapezoid
vdot = products.dot

__all__ = [name for name, value in list(vars().items()) if callable(value)]

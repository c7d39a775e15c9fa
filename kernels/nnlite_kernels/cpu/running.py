"""Running products. The definition's gradient takes a pass for each doubling of the axis."""

from collections.abc import Sequence

from nnlite_kernels import Array, Result
from nnlite_kernels.cpu.layout import GRAIN, around, gapless, is_large, laid_like
from nnlite_kernels.cpu.runtime import Floats, count_tasks, empty_like, kernel, span


@kernel
def _running_product(
    task: int, n_tasks: int, x: Floats, grad: Floats, y: Floats, lines: int, size: int, step: int
) -> None:
    """The products along each line or, with `grad`, their gradient."""
    start, stop = span(task, n_tasks, lines, 1)
    for line in range(start, stop):
        first, total, carried = line // step * size * step + line % step, 1.0, 0.0
        for i in range(first, first + size * step, step):
            y[i] = total if grad else total * x[i]
            total *= x[i]
        for k in range(size if grad else 0):
            i = first + (size - 1 - k) * step
            carried += grad[i]
            y[i] *= carried
            carried *= x[i]


def cumprod(x: Array, *, dim: int) -> Result | None:
    if not is_large(x) or not x.ndim:
        return None
    outer, size, inner = around(x := gapless(x), dim)

    def run(grad: Array | None) -> Array:
        n_tasks, y = count_tasks(x.size, GRAIN // 4), empty_like(x)
        _running_product.launch(n_tasks, x, grad, y, outer * inner, size, inner)
        return y

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        return [run(laid_like(grad, x))]

    return run(None), backward

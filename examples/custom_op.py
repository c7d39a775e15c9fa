"""Write an op, let the checker find the bug in its gradient, and fix it.

    python examples/custom_op.py

The op is Swish with a learned steepness: y = x·σ(β·x), with one β for each feature. The checks on
many shapes need Hypothesis: pip install hypothesis
"""

from hypothesis import strategies as st

import nnlite
from nnlite.autograd import Function
from nnlite.testing import check_function, gradcheck, strategies


class BuggySwish(Function):
    @staticmethod
    def forward(ctx, x, beta):
        ctx.save_for_backward(x, beta)
        return x * nnlite.sigmoid(beta * x)

    @staticmethod
    def backward(ctx, grad):
        x, beta = ctx.saved_tensors
        s = nnlite.sigmoid(beta * x)
        bend = x * s * (1 - s)
        # The bug. Training would still seem to work, with β learning too slowly.
        return grad * (s + beta * bend), (grad * x * bend).mean(0)


class Swish(BuggySwish):
    @staticmethod
    def backward(ctx, grad):
        x, beta = ctx.saved_tensors
        s = nnlite.sigmoid(beta * x)
        bend = x * s * (1 - s)
        # Every row used β, so their gradients add up. Return them all, and the tape sums them.
        return grad * (s + beta * bend), grad * x * bend


@st.composite
def batches(draw):
    rows, features = draw(strategies.shapes(min_dims=2, max_dims=2, max_side=8))
    return draw(strategies.tensors((rows, features))), draw(strategies.tensors((features,)))


def main():
    nnlite.manual_seed(0)
    x, beta = nnlite.randn(8, 3), nnlite.rand(3)

    print("1. The buggy op, on one batch:")
    try:
        gradcheck(BuggySwish, (x, beta))
    except AssertionError as error:
        print(error)

    print("\n2. The same op on many shapes, shrunk to the smallest that fails:")
    try:
        check_function(BuggySwish, batches())
    except AssertionError as error:
        print(error)

    print("\n3. The fixed op, with second derivatives, and any shapes that broadcast:")
    print("gradcheck:", gradcheck(Swish, (x, beta), order=2))
    print("check_function:", check_function(Swish, order=2, max_examples=20))


if __name__ == "__main__":
    main()

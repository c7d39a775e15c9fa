"""Activations. They run over memory as it lies, so images stay channels-last."""

from collections.abc import Sequence

from nnlite_kernels import Array, Op, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import ByWidth
from nnlite_kernels.cuda.layout import empty, memory_order


def _activation(rule: str) -> Op:
    variants = ByWidth("activations.cu", RULE=rule)

    def op(x: Array, **options: float) -> Result:
        pack, unpack = memory_order(x)
        x, (kernels, count) = pack(x), variants(x.size)
        kernels.forward(grids.line(count), options, x, y := empty(*x.shape), count)

        def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
            dx = empty(*x.shape)
            kernels.backward(grids.line(count), options, x, pack(grad), dx, count)
            return [unpack(dx)]

        return unpack(y), backward

    return op


_GELU = {"none": _activation("Gelu"), "tanh": _activation("TanhGelu")}

OPS: dict[str, Op] = {
    "elu": _activation("Elu"),
    "gelu": lambda x, *, approximate: _GELU[approximate](x),
    "leaky_relu": _activation("LeakyRelu"),
    "relu": _activation("Relu"),
    "sigmoid": _activation("Sigmoid"),
    "silu": _activation("Silu"),
    "softplus": _activation("Softplus"),
    "tanh": _activation("Tanh"),
}

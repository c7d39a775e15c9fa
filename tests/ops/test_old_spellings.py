"""Typed constructors, `out=`, memory, and the other spellings that older programs use."""

import pickle

import numpy as np
import pytest

import nnlite
from nnlite import tensor

PREFIXES = ["Float", "Double", "Half", "Long", "Int", "Short", "Char", "Byte", "Bool"]


def grid(torch):
    return torch.arange(24.0).reshape(2, 3, 4)


def resized(torch):
    x = torch.arange(6.0)
    return (
        x.resize_(2, 2).clone(),
        x.resize_(3, 2).fill_(1).clone(),
        x.resize_as_(grid(torch)).shape,
    )


def written_through_windows(torch):
    x = torch.arange(6.0, requires_grad=True)
    y = x * 1
    y.unfold(0, 2, 3).mul_(2)
    y.as_strided((2,), (3,), 2).zero_()
    y.square().sum().backward()
    return y, x.grad


def stored(torch):
    out, pair = torch.empty(0), (torch.empty(0), torch.empty(0, dtype=torch.long))
    same = torch.cat([grid(torch)] * 2, 1, out=out) is out
    part = torch.zeros(2, 4)
    torch.add(grid(torch)[0, 0], 1, out=part[1])
    best = torch.max(grid(torch), 1, out=pair)
    counted = torch.ones(3, out=torch.LongTensor())
    return same, out, part, *pair, best.indices is pair[1], counted, torch.neg(part, out=None)


def by_position(torch):
    x = grid(torch)[0, :, :3] + 1
    edits = [x.clone().add_(-2, x), x.clone().addcmul_(2, x, x), x.clone().addmm_(3, -2, x, x)]
    functions = [torch.sub(x, 2, x), torch.addcdiv(x, 2, x, x), torch.addmm(3, x, -2, x, x)]
    return edits, functions, x.addmm(2, x, x), torch.addmm(2, x, x, x)


PROGRAMS = {
    "names": lambda t: [getattr(t, f"{p}Tensor")([1, 0]).type() for p in PREFIXES],
    "by name": lambda t: [grid(t).type(f"torch.{p}Tensor") for p in PREFIXES],
    "by class": lambda t: [grid(t).type(t.LongTensor), grid(t).long().type(t.Tensor)],
    "isinstance": lambda t: [
        isinstance(x, kind)
        for x in (grid(t), grid(t).long(), 1.0)
        for kind in (t.FloatTensor, t.LongTensor, t.cuda.FloatTensor, (t.ByteTensor, t.FloatTensor))
    ],
    "sizes": lambda t: [
        t.DoubleTensor(2, 3).zero_(),
        t.BoolTensor().shape,
        t.IntTensor(grid(t).shape).shape,
    ],
    "new": lambda t: [
        grid(t).long().new([1, 2]),
        grid(t).data.new(2, 1).fill_(3),
        grid(t).new().shape,
    ],
    "strides": lambda t: [
        (x.stride(), x.stride(-1), x.storage_offset())
        for x in (grid(t), grid(t).mT[1, 1:], grid(t)[None, :, ::2], grid(t)[0, 0].expand(2, 4))
    ],
    "addresses": lambda t: [
        (x := grid(t))[1].data_ptr() - x.data_ptr(),
        x.data_ptr() == x.add_(1).data_ptr(),
    ],
    "a view's memory": lambda t: [
        grid(t)[1].as_strided((2, 2), (4, 1)),
        grid(t).mT.as_strided((3,), (1,)),
    ],
    "facts": lambda t: [
        ((x := grid(t)).nbytes, x.itemsize, x.ndimension(), x.get_device(), x.is_cpu, x.is_sparse),
        (t.is_floating_point(x), t.is_complex(x), x.layout == t.strided, x.to_dense(), x.real),
        t.result_type(x.int(), 0.5) == t.float32,
        t.promote_types(t.uint8, t.short) == t.int16,
    ],
    "diagonals": lambda t: [
        t.zeros(*s).fill_diagonal_(2, w) for s in [(5, 2), (2, 3), (2, 2, 2)] for w in (False, True)
    ],
    "whole steps": lambda t: [
        t.arange(*limits, dtype=dtype)
        for limits in [(2.5,), (0.5, 5.2, 1.5), (-0.5, -8.5, -4.0)]
        for dtype in (t.int64, t.int32)
    ],
    "whole spacing": lambda t: [t.linspace(4.3, -3, n, dtype=t.long) for n in (0, 1, 8, 50)],
    "defaults": lambda t: t.zeros(2, layout=t.strided, device=None, out=None, pin_memory=False),
    "to": lambda t: [(x := grid(t)).to(t.float32, False, True) is x, x.to("cpu", t.half, True)],
    "factors by position": by_position,
    "NumPy's names": lambda t: [
        t.unsqueeze(grid(t), axis=1).squeeze(axis=1),
        t.median(grid(t), axis=1, keepdims=True),
        grid(t).quantile(0.5, axis=0),
        t.concatenate([t.asarray([1]), t.asarray([2])], axis=0),
    ],
    "other arguments": lambda t: [
        grid(t).split(split_size=3, dim=2),
        grid(t).sum(t.tensor(1)).expand(size=(2, 2, 4)).repeat(repeats=(1, 2, 1)),
        t.where(t.ByteTensor([1, 0]), 1.0, 2.0),
        t.bernoulli(grid(t), 1.0),
        t.repeat_interleave(t.tensor([2, 0, 1])),
    ],
    "other functions": lambda t: [
        (reversed(grid(t)), grid(t).apply_(lambda n: n % 5), t.relu_(-grid(t))),
        (t.frombuffer(bytearray(b"abc"), dtype=t.uint8, offset=1), t.detach(grid(t)).resize(24)),
        (
            grid(t).is_signed(),
            grid(t).byte().is_signed(),
            grid(t).is_pinned(),
            t.finfo().resolution,
        ),
    ],
    "resize_": resized,
    "windows": written_through_windows,
    "out": stored,
}


def plain(value):
    if isinstance(value, tuple | list):
        return [plain(x) for x in value]
    return (value.tolist(), value.detach().numpy().dtype) if hasattr(value, "numpy") else value


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_means_what_it_does_in_pytorch(name):
    torch = pytest.importorskip("torch")
    assert plain(PROGRAMS[name](nnlite)) == plain(PROGRAMS[name](torch))


def test_the_default_type_can_be_set_by_class_or_name():
    try:
        nnlite.set_default_tensor_type("torch.DoubleTensor")
        assert nnlite.ones(1).dtype == nnlite.float64
    finally:
        nnlite.set_default_tensor_type(nnlite.FloatTensor)
    assert (nnlite.ones(1).dtype, str(nnlite.get_default_device())) == (nnlite.float32, "cpu")


def test_out_refuses_what_would_lose_a_gradient_or_digits():
    with pytest.raises(RuntimeError, match="gradient"):
        nnlite.exp(nnlite.ones(2, requires_grad=True), out=nnlite.ones(2))
    with pytest.raises(TypeError, match="int64"):
        nnlite.exp(nnlite.ones(2), out=tensor([1, 2]))


def test_functions_and_types_can_be_pickled():
    for value in (nnlite.tanh, nnlite.clip, nnlite.linalg.norm, nnlite.LongTensor):
        assert pickle.loads(pickle.dumps(value)) is value


def test_overlapping_windows_cannot_be_edited():
    x = nnlite.arange(5.0)
    for view in (x.unfold(0, 3, 1), x.as_strided((2, 2), (1, 1))):
        with pytest.raises(RuntimeError, match="read-only"):
            view.add_(1)


def test_strides_do_not_depend_on_the_layout_that_a_kernel_chose():
    images = nnlite.from_numpy(np.arange(24.0).reshape(1, 3, 4, 2).transpose(0, 3, 1, 2))
    images._memory.is_rearranged = True
    assert images.stride()[1:] == (12, 4, 1)
    assert images.as_strided((4,), (1,), 12).tolist() == images[0, 1, 0].tolist()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + x.T,
        lambda x: x @ x,
        lambda x: x @ x.T.double(),
        lambda x: x.view(5),
        lambda x: x.expand(1, 3),
        lambda x: nnlite.cat([x, x.T]),
        lambda x: nnlite.stack([x, x.T]),
        lambda x: x.item(),
        lambda x: bool(x),
        lambda x: x.long().requires_grad_(),
        lambda x: nnlite.linalg.cholesky(-x @ x.T),
    ],
)
def test_the_usual_mistakes_can_be_caught_as_in_pytorch(mistake):
    with pytest.raises(RuntimeError):
        mistake(nnlite.ones(2, 3))

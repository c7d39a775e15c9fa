"""Whole programs of views and edits, against PyTorch."""

import copy
import random

import numpy as np
import pytest

import nnlite
from nnlite import nn
from nnlite.nn import functional as F
from tests.support import DEPTH

# In a statement, x and y are tensors, y fits x, d is an axis of x, and i is a position along it.
VIEWS = """
x[{at}{i}]  x[{at}{i}:]  x[{at}::2]  x[{at}:{i}+1]  x[None]  x.transpose({d},-1)  x.view(-1)
x.unsqueeze({d})  x.squeeze()  x.narrow({d},{i},1)  x.diagonal()  x.detach()  x.t()
x.expand(2,*x.shape)  x.movedim({d},0)  x.reshape(-1)  x.flatten()  x.contiguous()
x.chunk(2,{d})[-1]  x.unbind({d})[{i}]  x
"""
RESULTS = """
x*2  x+y  x*y  x.clone()  x.exp()  x.tanh()  x.sin()  x.relu()  x.sum({d})  x.softmax({d})
x[{at}[{i},0]]  lib.zeros_like(x)  lib.cat([x,x],{d})  x.cumsum({d})  x/(y*y+1)
"""
EDITS = """
x+=y  x-=y  x*=y  x*=3  x/=y*y+1  x*=x  x+=x  x.copy_(y)  x.zero_()  x.fill_(2)  x.fill_(y.sum())
x[{at}{i}]=y.sum()  x[{at}{i}]=7  x[{at}{i}]+=y.mean()  x[{at}{i}:]*=2  x[x>0]=0  x[x<y]=y.mean()
x[x>0]*=3  x[{at}[{i}]]=y.sum()  x[...]=y  x.masked_fill_(y>0,1.5)  x.clamp_(-0.51,0.52)
x.relu_()  x.exp_()  x.tanh_()  x.sigmoid_()  x.neg_()  x.addcmul_(y,y,value=0.5)  x.lerp_(y,0.3)
x.pow_(2)  x.index_add_({d},lib.tensor([{i},{i}]),x.index_select({d},lib.tensor([0,{i}]))*y.sum())
x.scatter_add_({d},lib.zeros_like(x).long(),x*y)  x.scatter_({d},x.argmax({d},keepdim=True),0.25)
F.leaky_relu(x,0.1,inplace=True)  F.elu(x,inplace=True)  F.relu(x,True)  x.unsqueeze_({d})
x.transpose_({d},0)  x.tril_()  x.cumsum_({d})  x.retain_grad()
"""


class Run:
    """The tensors of one program in one library."""

    def __init__(self, lib, start):
        self.lib = lib
        self.leaves = [lib.tensor(values, requires_grad=True) for values in start]
        self.tensors = [x * 1 for x in self.leaves] + [lib.tensor(start[0])]
        self.families = list(range(len(self.tensors)))

    def step(self, source, first, second):
        x, y = self.tensors[first], self.tensors[second]
        fits = y.ndim <= x.ndim and y.shape == x.shape[x.ndim - y.ndim :]
        # PyTorch's result is undefined when the two overlap in part.
        overlap = self.families[first] == self.families[second]
        y = y.clone() if fits and overlap else y if fits else y.sum()
        scope = {"lib": self.lib, "F": self.lib.nn.functional, "x": x, "y": y}
        exec(source, scope)
        if "z" in scope:
            self.tensors.append(scope["z"])
            self.families.append(self.families[first])

    def outcome(self, order):
        """Every tensor's values, and the leaves' gradients for a loss on them all."""
        found = [x.detach().numpy().copy() for x in self.tensors]
        rng = np.random.default_rng(0)
        loss = sum(
            ((x * self.lib.tensor(rng.normal(size=x.shape))).sin()).sum() for x in self.tensors
        )
        for level in range(order):
            grads = self.lib.autograd.grad(
                loss, self.leaves, create_graph=level + 1 < order, materialize_grads=True
            )
            found += [g.detach().numpy() for g in grads]
            loss = sum((g * g).sum() for g in grads)
        return found, [x.requires_grad for x in self.tensors]


def draw_program(torch, rng, start):
    """Statements that PyTorch runs, and its state after them."""
    program, run = [], Run(torch, start)
    while len(program) < 8:
        first, second = (rng.randrange(len(run.tensors)) for _ in range(2))
        first = rng.choice([first, len(run.tensors) - 1])
        shape = run.tensors[first].shape or (1,)
        d = rng.randrange(len(shape))
        forms = rng.choice([VIEWS, VIEWS, RESULTS, EDITS, EDITS])
        source = rng.choice(forms.split()).format(d=d, i=rng.randrange(shape[d]), at=":," * d)
        if forms is EDITS and 0 in run.tensors[first].stride() and source != "x.zero_()":
            continue  # PyTorch is withdrawing the other edits of an expanded tensor.
        statement = (source if forms is EDITS else f"z = {source}", first, second)
        try:
            run.step(*statement)
            [x.grad_fn for x in run.tensors]
            program.append(statement)
        except (RuntimeError, IndexError):
            run = Run(torch, start)
            for earlier in program:
                run.step(*earlier)
    return program, run


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch", range(4))
def test_a_program_of_views_and_edits_agrees_with_pytorch(batch):
    torch, compared = pytest.importorskip("torch"), 0
    for seed in range(batch, 1000 * DEPTH, 4):
        rng, values = random.Random(seed), np.random.default_rng(seed)
        shape = rng.choice([(4,), (3, 3), (2, 3), (2, 3, 2)])
        start = [values.uniform(-1, 1, size) for size in (shape, shape, shape[-1:])]
        program, theirs = draw_program(torch, rng, start)
        try:
            expected = theirs.outcome(order := 1 + seed // 4 % 2)
        except RuntimeError:  # A saved value was overwritten.
            continue
        try:
            ours = Run(nnlite, start)
            for statement in program:
                ours.step(*statement)
            actual = ours.outcome(order)
            assert actual[1] == expected[1]
            for own, right in zip(actual[0], expected[0], strict=True):
                np.testing.assert_allclose(own, right, 1e-7, 1e-9, strict=True)
        except Exception as error:
            error.add_note(f"Seed {seed}, shape {shape}: {program}")
            raise
        compared += 1
    assert compared > 150 * DEPTH


def test_other_names_and_views_see_an_edit():
    w = nnlite.ones(2, 2, requires_grad=True)
    y = z = w * 2
    y += 1
    row = y[0]
    row *= 5
    F.relu(y.neg_(), inplace=True)
    assert z.tolist() == [[0, 0], [0, 0]] and row.tolist() == [0, 0]


@pytest.mark.parametrize(
    "edit", [lambda w: w.add_(1), lambda w: w[0].zero_(), lambda w: w.__setitem__(0, 1)]
)
def test_a_leaf_that_needs_a_gradient_refuses(edit):
    w = nnlite.zeros(2, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"leaf.*no_grad"):
        edit(w)
    assert w.tolist() == [0, 0]


def test_a_view_taken_off_the_tape_cannot_edit_a_tensor_on_it():
    y = nnlite.ones(2, requires_grad=True) * 2
    with nnlite.no_grad():
        first = y[0]
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        first.mul_(3)


@pytest.mark.parametrize(
    "edit",
    [
        "y.view(-1).zero_()",
        "y.flatten(1)[:, ::2] *= 3",
        "y[1].reshape(8, -1)[2].add_(x.sum())",
        "v = y.view(4, -1); y *= 2; y = y + v.view_as(y)",
        "v = y.view(-1); u = v.view(4, 8, 256).mT.view(-1); u[:99] = 1",
        "y.permute(0, 2, 3, 1).contiguous().zero_()",
        "y.contiguous().view(-1)[::3].mul_(2)",
        "y = y[0] * 1; y.permute(1, 2, 0).contiguous().add_(1)",
        "y = y.flatten(2).relu_() * 1; y.transpose(1, 2).reshape(-1, 8).add_(1)",
        "y += 1; y = y.sin_(); y.flatten().mul_(2)",
        "y.permute(0, 2, 3, 1).reshape(-1, 8).zero_()",
    ],
)
def test_the_layout_that_a_kernel_chose_does_not_decide_what_an_edit_reaches(edit):
    conv, images = nn.Conv2d(8, 8, 3, padding=1), nnlite.randn(4, 8, 16, 16)

    def run(dtype):
        x = images.to(dtype, copy=True).requires_grad_()
        scope = {"x": x, "y": conv.to(dtype)(x)}
        assert scope["y"].is_contiguous() == (dtype == nnlite.float64)
        exec(edit, scope)
        scope["y"].square().mean().backward()
        return scope["y"], x.grad

    for own, right in zip(run(nnlite.float32), run(nnlite.float64), strict=True):
        np.testing.assert_allclose(own.numpy(), right.numpy(), 1e-3, 1e-5)


@pytest.mark.parametrize(
    "share",
    [
        lambda y: y.numpy(),
        lambda y: y.detach(),
        lambda y: y[:],
        copy.copy,
        nn.Parameter,
        np.from_dlpack,
    ],
)
def test_whatever_shares_a_result_sees_its_edit(share):
    y = nnlite.ones(3) * 2
    other = share(y)
    y += 1
    assert other.tolist() == [3, 3, 3]


@pytest.mark.parametrize("view", [lambda x: x[1], lambda x: x.T[::2].detach(), lambda x: x.data])
@pytest.mark.parametrize("order", [1, -1])
def test_a_deep_copy_keeps_a_tensor_and_its_view_together(view, order):
    x = nnlite.zeros(2, 3)
    twin, its_view = copy.deepcopy([x, view(x)][::order])[::order]
    its_view += 1
    assert twin.sum() == its_view.numel() and x.sum() == 0


def test_a_function_may_edit_an_input_that_it_marks():
    class Double(nnlite.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        backward = staticmethod(lambda ctx, g: 2 * g)

    w = nnlite.ones(2, requires_grad=True)
    y = w * 1
    Double.apply(y[:1])
    y.sum().backward()
    assert y.tolist() == w.grad.tolist() == [2, 1]


def test_a_users_own_channels_last_images_are_reshaped_as_in_pytorch():
    images = nnlite.ones(2, 4, 4, 3).permute(0, 3, 1, 2) / 2
    images.reshape(2, -1).zero_()
    images.permute(0, 2, 3, 1).reshape(-1).mul_(4)
    assert images.unique().tolist() == [2]


def test_editing_what_a_function_handed_back_leaves_its_input_alone():
    class Reverse(nnlite.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, g: -g)

    w = nnlite.ones(1, requires_grad=True)
    y = w * 1
    (y + Reverse.apply(y).mul_(3)).backward()
    assert (y.item(), w.grad.item()) == (1, -2)


def test_an_average_pool_saves_nothing():
    w = nnlite.ones(1, 1, 2, 2, requires_grad=True)
    h = w * 1
    y = F.adaptive_avg_pool2d(h, 1)
    h += 1
    y.backward(y)
    assert w.grad.unique().tolist() == [0.25]

import cProfile
import math
from unittest import mock

import numpy as np
import pytest

import nnlite
from nnlite import nn
from nnlite.core.grad_mode import mode
from nnlite.explain import profile, summary, trace_nan
from nnlite.nn import functional as F
from nnlite_kernels import cpu


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


def traced(run):
    with pytest.raises(FloatingPointError) as caught, trace_nan():
        run()
    assert mode.interceptor is None and nnlite.is_grad_enabled()
    return str(caught.value)


@pytest.mark.parametrize(
    ("value", "start"),
    [
        (-1.0, "NaN first came out of sqrt"),
        (0.0, "inf first came out of the backward pass of sqrt"),
    ],
)
def test_the_op_the_layer_and_the_line_are_named(value, start):
    model = nn.Sequential({"first": nn.Identity(), "block": nn.Sequential(Root())})
    message = traced(lambda: model(nnlite.tensor([value], requires_grad=True)).sum().backward())
    assert message.startswith(start) and "block.0 (Root)" in message
    assert f"{__file__}:{Root.forward.__code__.co_firstlineno + 1}: return x.sqrt()" in message


def test_bad_data_is_told_from_a_bad_op():
    x = nnlite.tensor([[math.nan, 1.0]])
    assert "Its input held NaN already" in traced(lambda: nn.Linear(2, 2)(x))
    message = traced(lambda: nnlite.zeros(1).log())
    assert message.startswith("-inf first came out of log") and "already" not in message


def test_an_optimizer_and_a_custom_function_are_watched():
    w = nn.Parameter(nnlite.ones(1))
    w.grad = nnlite.tensor([-1e30])
    assert "inf first came out of the step of SGD" in traced(nnlite.optim.SGD([w], lr=1e30).step)

    class Faulty(nnlite.autograd.Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, g: g * math.nan)

    x = nnlite.ones(1, requires_grad=True)
    assert "backward pass of Faulty" in traced(lambda: Faulty.apply(x).backward())


def test_masks_are_let_through():
    x, mask = nnlite.randn(2, 3, requires_grad=True), nnlite.tensor([False, False, True])
    with trace_nan():
        masked = x.masked_fill(mask, -math.inf) + nnlite.zeros(3).masked_fill_(mask, -math.inf)
        F.cross_entropy(masked / 2, nnlite.tensor([0, 1])).backward()
    assert x.grad[:, 2].tolist() == [0, 0]
    with trace_nan():
        x.masked_fill(mask, np.float32("inf")).flatten().min()
        x - nnlite.full((2, 3), math.inf).triu(1)
    assert "held inf already" in traced(lambda: nnlite.from_numpy(np.array([np.inf])) + 1)


@pytest.mark.parametrize(
    ("dtype", "ran"), [(nnlite.float32, "kernel"), (nnlite.float64, "definition")]
)
def test_profile_counts_each_op_once_and_says_what_ran(dtype, ran):
    model = nn.Sequential(nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 100)).to(dtype)
    optimizer, x = nnlite.optim.Adam(model.parameters()), nnlite.ones(64, 100, dtype=dtype)
    with profile() as timings:
        model(x).sum().backward()
        optimizer.step()
    rows = {row.op: row for row in timings.rows if row.calls}
    assert {op: (row.calls, row.ran) for op, row in rows.items()} == {
        "linear": (2, ran),
        "relu": (1, ran),
        "sum": (1, "definition"),
        "Adam": (1, ran),
    }
    assert rows["linear"].backward_seconds > 0 and rows["Adam"].backward_seconds == 0
    assert "backward ms" in str(timings)


def test_a_kernel_inside_a_definition_does_not_count_as_the_ops_own():
    lstm = nn.LSTM(100, 100)
    with mock.patch.dict(cpu.OPS, lstm=lambda *arrays, **options: None), profile() as timings:
        lstm(nnlite.ones(1, 64, 100))
    assert ("lstm", "definition") in [(row.op, row.ran) for row in timings.rows]


def test_observers_nest_and_run_under_a_profiler():
    x = nnlite.zeros(1, requires_grad=True)
    with cProfile.Profile(), profile() as timings, pytest.raises(FloatingPointError), trace_nan():
        x.sqrt().backward()
    assert [(row.op, row.calls) for row in timings.rows] == [("sqrt", 1)]


@pytest.mark.parametrize("dtype", [nnlite.float32, nnlite.float64])
def test_summary(dtype):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(2, 4, 3, groups=2), nn.BatchNorm2d(4)
            self.lstm = nn.LSTM(9, 5, batch_first=True, bidirectional=True).requires_grad_(False)

        def forward(self, x):
            h = self.lstm(F.dropout(self.norm(self.conv(x))).flatten(2))[0]
            return F.scaled_dot_product_attention(h, h, h) @ h.mT

    model, x = Model().to(dtype), nnlite.ones(7, 2, 5, 5, dtype=dtype)
    state = nnlite.manual_seed(1).get_state()
    found = summary(model, x)
    assert [(layer.name, layer.parameters, layer.multiply_adds) for layer in found.layers] == [
        ("conv", 40, 7 * 4 * 9 * 9),
        ("norm", 8, 0),
        ("lstm", 2 * 20 * (9 + 5 + 2), 2 * 7 * 4 * 20 * (9 + 5)),
        ("(model)", 0, 3 * 7 * 4 * 4 * 10),
    ]
    assert found.layers[0].output_shapes == [(7, 4, 3, 3)]
    assert (found.parameters, found.trainable) == (688, 48) and "640 frozen" in str(found)
    assert model.norm.training and model.norm.num_batches_tracked == 0 and not model._forward_hooks
    assert nnlite.core.random.default_generator.get_state() == state


def test_summary_lists_uncalled_parameters_and_says_how_far_it_got():
    model = nn.Sequential(nn.Flatten(), nn.Linear(6, 1))
    model[1].extra = nn.ParameterList([nn.Parameter(nnlite.ones(5))])
    assert [layer.parameters for layer in summary(model, nnlite.ones(1, 2, 3)).layers] == [0, 7, 5]
    with pytest.raises(ValueError, match=r"0  Flatten  \(1, 9\)"):
        summary(model, nnlite.ones(1, 3, 3))

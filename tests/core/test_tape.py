import gc
import itertools
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import nnlite
from nnlite import nn
from nnlite.autograd import grad
from nnlite.nn import functional as F


def leaf(values):
    return nnlite.tensor(values, dtype=nnlite.float64, requires_grad=True)


def test_a_value_used_twice_gets_both_gradients():
    x = leaf(3.0)
    y = x * x
    (y * y + y).backward()
    assert x.grad.item() == 4 * 3**3 + 2 * 3


def test_gradients_add_up_over_backward_passes():
    x = leaf([1.0, 2.0])
    (2 * x).sum().backward()
    seen = x.grad
    (3 * x).sum().backward()
    assert x.grad is seen and seen.tolist() == [5, 5]


def test_broadcasting_is_undone():
    a, b = leaf([[1], [2], [3]]), leaf([[10, 20]])
    (a * b).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([[30], [30], [30]], [[6, 6]])


def test_third_derivative():
    x = leaf(2.0)
    y = x**4
    for _ in range(3):
        (y,) = grad(y, x, create_graph=True)
    assert y.item() == 48


def test_a_second_backward_needs_retain_graph():
    x = leaf(2.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 8
    with pytest.raises(RuntimeError, match=r"freed what mul had saved.*retain_graph"):
        y.backward()
    assert x.grad.item() == 8


def step_with_sgd(w):
    w.grad = nnlite.tensor([[-5.0]], dtype=w.dtype)
    nnlite.optim.SGD([w], lr=1).step()


def load_into(w):
    holder = nn.Module()
    holder.w = nn.Parameter(w)
    holder.load_state_dict({"w": np.array([[7.0]])})


EDITS = {
    "fill_": lambda w: w.fill_(7),
    "item": lambda w: w.__setitem__(0, 7),
    "+=": lambda w: w.__iadd__(5),
    "slice": lambda w: w[:1].fill_(7),
    "reshape": lambda w: w.view(1, 1).T.fill_(7),
    "split": lambda w: w.split(1)[0].fill_(7),
    "detach": lambda w: w.detach().fill_(7),
    "data": lambda w: w.data.fill_(7),
    "data =": lambda w: setattr(w, "data", np.array([[7.0]])),
    "init": lambda w: nn.init.constant_(w, 7),
    "optimizer": step_with_sgd,
    "load_state_dict": load_into,
}


@pytest.mark.parametrize(
    "op", [lambda w: w * w, lambda w: F.linear(w, w)], ids=["primitive", "fused"]
)
@pytest.mark.parametrize("edit", EDITS)
def test_a_value_changed_before_backward_is_an_error(edit, op):
    w = leaf([[2.0]])
    y = op(w).sum()
    with nnlite.no_grad():
        EDITS[edit](w)
    assert w.item() == 7
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


def test_a_value_that_backward_does_not_read_may_change():
    w = leaf([2.0])
    y = (w * 3 + w).sum()
    w.data.fill_(7)
    y.backward()
    assert w.grad.item() == 4


@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid", "relu", "softmax"])
@pytest.mark.parametrize("size", [3, 80])
def test_a_derivative_that_reads_an_edited_result_names_both_ops(name, size):
    x = nnlite.randn(size, size, requires_grad=True)
    y = getattr(x, name)(*[1] * (name == "softmax"))
    y += 1
    with pytest.raises(RuntimeError, match=f"{name} needs .* changed in place by add_"):
        y.sum().backward()


def sequences(x):
    return x.flatten(2)[:, :, :8]


LAYERS = {
    "conv": lambda: nn.Conv2d(8, 8, 3),
    "transposed": lambda: nn.ConvTranspose2d(8, 8, 3),
    "max": lambda: nn.MaxPool2d(2),
    "average": lambda: nn.AvgPool2d(2),
    "batch": lambda: nn.BatchNorm2d(8),
    "frozen batch": lambda: nn.BatchNorm2d(8).eval(),
    "layer": lambda: nn.LayerNorm(16),
    "dense": lambda: nn.Linear(16, 16),
    "gelu": nn.GELU,
    "dropout": nn.Dropout,
    "attention": lambda: lambda x: F.scaled_dot_product_attention(x, x, x),
    "gru": lambda: lambda x: nn.GRU(8, 16)(sequences(x))[0],
    "lstm": lambda: lambda x: nn.LSTM(8, 16)(sequences(x))[0],
    "entropy": lambda: lambda x: F.cross_entropy(x, x.argmax(1), reduction="none"),
}


@pytest.mark.parametrize("dtype", [nnlite.float32, nnlite.float64])
@pytest.mark.parametrize("layer", LAYERS)
def test_editing_a_result_that_no_derivative_reads_leaves_the_gradient_right(layer, dtype):
    def gradient(edit):
        nnlite.manual_seed(0)
        x = nnlite.randn(4, 8, 16, 16, requires_grad=True)
        y = LAYERS[layer]()(x)
        upstream = nnlite.randn(y.shape)
        if edit:
            y.data.fill_(-3)
        return grad(y, x, upstream)[0]

    nnlite.set_default_dtype(dtype)
    try:
        np.testing.assert_allclose(gradient(edit=True), gradient(edit=False), atol=1e-4)
    finally:
        nnlite.set_default_dtype(nnlite.float32)


def test_editing_an_index_afterwards_leaves_the_gradient_right():
    x, index = leaf([1, 2, 3]), nnlite.tensor([2, 2])
    y = x[index].sum() + x.gather(0, index).sum() + x.index_select(0, index).sum()
    index.zero_()
    y.backward()
    assert x.grad.tolist() == [0, 0, 6]


def test_no_two_gradients_share_memory():
    a, b, c, upstream = leaf([1, 2]), leaf([3, 4]), leaf([[5, 6]]), nnlite.ones(2).double()
    middle = a + b
    middle.retain_grad()
    (middle + c.view(2)).backward(upstream)
    a.grad.zero_()
    c.grad.mul_(5)
    assert b.grad.tolist() == middle.grad.tolist() == upstream.tolist() == [1, 1]


@pytest.mark.parametrize("backward", [True, False])
def test_a_deep_graph(backward):
    x = leaf(0.0)
    y, one = x, nnlite.ones(()).double()
    for _ in range(100_000):
        y = y + one
    if backward:
        y.backward()
        assert x.grad.item() == 1
    last = weakref.ref(y.grad_fn)
    del y
    assert last() is None


def test_memory_is_flat_without_the_cycle_collector():
    model = nn.Sequential(nn.Linear(20, 30), nn.Tanh(), nn.Dropout(), nn.Linear(30, 4))
    optimizer = nnlite.optim.Adam(model.parameters())
    x, y = nnlite.randn(200, 20), nnlite.randint(4, (200,))

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            logits = model(x).exp().log()
            logits.retain_grad()
            F.cross_entropy(logits, y).backward(retain_graph=True)
            optimizer.step()
        return tracemalloc.get_traced_memory()[0]

    train(2)
    while gc.collect():  # What earlier tests left may take several rounds.
        pass
    gc.disable()
    tracemalloc.start()
    try:
        before, after = train(200), train(200)
        assert gc.collect() == 0
    finally:
        tracemalloc.stop()
        gc.enable()
    # Python's own free lists take a while to fill. A leak of the logits alone would be 640 kB.
    assert after - before < 150_000


def test_grad_visits_only_what_leads_to_its_inputs():
    x, w = leaf(2.0), leaf(5.0)
    side, middle = w * w, x * x
    assert [g.item() for g in grad(middle * side, [middle, x])] == [25, 100]
    side.backward()
    assert x.grad is None and w.grad.item() == 10


def test_unused_inputs():
    x, unused = leaf(2.0), leaf([1.0])
    with pytest.raises(RuntimeError, match="do not depend on input 1"):
        grad(x * x, [x, unused])
    assert grad(x * x, [x, unused], allow_unused=True)[1] is None
    assert grad(x * x, [x, unused], materialize_grads=True)[1].tolist() == [0]


def test_backward_into_chosen_inputs():
    a, b = leaf(2.0), leaf(3.0)
    (a * b).backward(inputs=[a, a])
    assert a.grad.item() == 3 and b.grad is None


def test_second_derivatives_of_a_kernel_whose_inputs_depend_on_each_other():
    def penalty(linear):
        w = leaf([[1, 2], [3, 5]])
        (slope,) = grad(linear(w * w, w).square().sum(), w, create_graph=True)
        return grad(slope.sum(), w)[0].tolist()

    assert penalty(F.linear) == penalty(lambda x, w: (x[:, None] * w).sum(-1))


def test_hooks_see_the_whole_gradient_and_may_replace_it():
    x, seen = leaf(1.0), []
    y = x * 2
    y.register_hook(lambda g: seen.append(g.item()))
    with x.register_hook(lambda g: g * 10):
        (y + y).backward(retain_graph=True)
    (y + y).backward()
    assert seen == [2, 2] and x.grad.item() == 44


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda: leaf([1, 2]).backward(), ValueError, r"shape \(2,\), expected a single number"),
        (lambda: leaf([1, 2]).backward(np.ones(3)), ValueError, r"shape \(3,\), expected \(2,\)"),
        (lambda: nnlite.ones(()).backward(), RuntimeError, "not on the tape"),
        (lambda: grad(leaf(1.0), nnlite.ones(())), RuntimeError, "input 0 does not have"),
        (lambda: nnlite.tensor([1], requires_grad=True), TypeError, "int64, expected a float"),
    ],
)
def test_errors(run, error, message):
    with pytest.raises(error, match=message):
        run()


def test_grad_mode_nests_and_survives_errors():
    x = leaf(1.0)
    with pytest.raises(KeyError), nnlite.no_grad():
        with nnlite.enable_grad():
            assert (x * 2).requires_grad
        assert not (x * 2).requires_grad
        raise KeyError
    with nnlite.set_grad_enabled(False):
        assert not (x * 2).requires_grad
    assert (x * 2).requires_grad


def test_a_decorated_generator_leaves_its_caller_recording():
    @nnlite.no_grad()
    def modes():
        yield nnlite.is_grad_enabled()
        yield nnlite.is_grad_enabled()

    assert [(inner, nnlite.is_grad_enabled()) for inner in modes()] == [(False, True)] * 2


def test_grad_mode_belongs_to_its_thread():
    seen = []
    with nnlite.no_grad():
        thread = threading.Thread(target=lambda: seen.append(nnlite.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]


def test_a_gradient_that_a_hook_kept_is_not_added_to_later():
    w, seen = nnlite.ones(2, requires_grad=True), []
    w.register_hook(seen.append)
    for _ in range(2):
        (w * 2).sum().backward()
    assert [grad.tolist() for grad in seen] == [[2, 2], [2, 2]] and w.grad.tolist() == [4, 4]


def test_a_leaf_frozen_before_the_backward_pass_gets_no_gradient():
    w = nnlite.ones(2, requires_grad=True)
    y = (w * 2).sum()
    w.requires_grad_(False)
    y.backward()
    assert w.grad is None


@pytest.mark.parametrize("inputs", [[], [nnlite.ones(1)]])
def test_backward_refuses_inputs_that_can_get_no_gradient(inputs):
    with pytest.raises(RuntimeError, match="one or more inputs"):
        (nnlite.ones(1, requires_grad=True) * 2).backward(inputs=inputs)


@pytest.mark.parametrize("switch", [nnlite.no_grad, nnlite.inference_mode, nnlite.enable_grad])
def test_a_switch_decorates_without_parentheses(switch):
    assert switch(nnlite.is_grad_enabled)() is (switch is nnlite.enable_grad)


def test_a_retained_gradient_is_what_the_hooks_leave():
    y = leaf([1.0]) * 3
    y.retain_grad()
    y.register_hook(lambda g: 2 * g)
    y.backward()
    assert y.retains_grad and y.grad.tolist() == [2]


def test_a_hook_that_edits_its_gradient_spoils_no_other():
    a, b = leaf([1.0]), leaf([1.0])
    a.register_hook(lambda g: g.mul_(5))
    (a + b).backward()
    assert (a.grad.item(), b.grad.item()) == (5, 1)


def test_threads_lose_no_term_of_a_shared_gradient():
    w = nnlite.zeros(500_000, requires_grad=True)

    def work():
        for _ in range(100):
            w.sum().backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert w.grad.unique().tolist() == [400]


def test_only_what_the_needed_derivatives_name_is_saved():
    w, data = leaf([1.0]), nnlite.ones(1).double()
    assert (w * data).grad_fn.saved == {"b": data}
    assert list(w.exp().grad_fn.saved) == ["result"] and (w + w).grad_fn.saved == {}


def test_a_ctrl_c_at_any_call_of_a_backward_pass_leaves_recording_on():
    def interrupt(frame, event, _):
        if event == "call" and next(calls) == 0:
            raise KeyboardInterrupt

    for place in itertools.count():
        loss, calls = nnlite.ones(2, requires_grad=True).sum(), itertools.count(-place)
        try:
            sys.setprofile(interrupt)
            loss.backward()
            break
        except KeyboardInterrupt:
            assert nnlite.is_grad_enabled()
        finally:
            sys.setprofile(None)
    assert place > 5

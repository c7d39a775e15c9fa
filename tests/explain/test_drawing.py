import os
import shutil
import xml.etree.ElementTree as ET

import pytest

import nnlite
from nnlite import nn
from nnlite.explain import backward_steps, draw


def texts_of(drawing):
    if not shutil.which("dot") and not os.environ.get("NNLITE_REQUIRE_ORACLE"):
        pytest.skip("Graphviz is not installed")
    return [node.text for node in ET.fromstring(drawing.svg()).iterfind(".//{*}text")]


def test_text_has_names_values_and_gradients_and_leaves_no_trace():
    x = nnlite.tensor(2.0, requires_grad=True)
    square = x * x
    square.retain_grad()
    y = square + x
    assert str(draw(y)).splitlines() == [
        "x                   ()  value 2  grad 5",
        "square = mul(x)     ()  value 4  grad 1",
        "y = add(square, x)  ()  value 6  grad 1",
    ]
    assert x.grad is None and square.grad is None
    y.backward()
    assert "value 2  grad 5" in str(draw(y))


@pytest.mark.parametrize("dtype", [nnlite.float32, nnlite.float64])
def test_a_fused_op_is_one_box_whether_a_kernel_or_its_definition_ran(dtype):
    model = nn.Sequential(nn.Linear(3, 8), nn.ReLU()).to(dtype)
    y = nn.functional.layer_norm(model(nnlite.ones(400, 3, dtype=dtype)), 8)
    assert [line.split("  ")[0] for line in str(draw(y)).splitlines()] == [
        "0.weight",
        "0.bias",
        "%1 = linear(0.weight, 0.bias)",
        "%2 = relu(%1)",
        "y = layer_norm(%2)",
    ]
    assert "rsqrt(" in str(draw(y, expand=True))


def test_a_large_graph_folds_by_module():
    blocks = {
        name: nn.Sequential(*[layer for _ in range(25) for layer in (nn.Linear(2, 2), nn.Tanh())])
        for name in ("encoder", "decoder")
    }
    model = nn.Sequential(blocks)
    lines = str(draw(model(nnlite.ones(5, 2)))).splitlines()
    assert len(lines) == 4 and "encoder()" in lines[0] and "decoder(%2)" in lines[2]
    assert "49 ops, 150 parameters" in lines[0]


@pytest.mark.parametrize("limit", [3, 4, 40])
def test_a_long_chain_keeps_its_ends(limit):
    y = nnlite.ones(9, requires_grad=True)
    for _ in range(3000):
        y = y.sin()
    lines = str(draw(y, max_boxes=limit)).splitlines()
    assert len(lines) <= limit and any("…" in line for line in lines)


def test_users_names_stay_text():
    name = '"];a->b <i>&amp; \\N\n'
    x = nnlite.ones(1, requires_grad=True)
    drawing = draw(x.exp(), names={name: x})
    assert '"];a->b <i>&amp; \\N\\n' in texts_of(drawing)
    assert len(str(drawing).splitlines()) == 2


def test_a_tensor_off_the_tape_and_several_results(tmp_path):
    assert str(draw(nnlite.ones(9))) == "%1  (9,)"
    a, b = nnlite.ones(20, requires_grad=True).chunk(2)
    draw(a * b).save(tmp_path / "tape.dot")
    assert "2 results, the first (10,)" in (tmp_path / "tape.dot").read_text()
    with pytest.raises(ValueError, match=r"ends in \.svg"):
        draw(a).save(tmp_path / "tape.doc")


def test_without_graphviz_a_notebook_falls_back_to_text(monkeypatch):
    pytest.importorskip("graphviz")
    monkeypatch.setenv("PATH", "")
    drawing = draw(nnlite.ones(1))
    with pytest.warns(UserWarning, match="install graphviz"):
        assert drawing._repr_svg_() is None
    with pytest.raises(RuntimeError, match="install graphviz"):
        drawing.svg()


def test_backward_steps():
    a, b = nnlite.tensor([1.0, 2.0], requires_grad=True), nnlite.tensor(3.0, requires_grad=True)
    seen = []
    for step in backward_steps((a * b).sum()):
        assert nnlite.is_grad_enabled() and a.grad is None
        seen.append(str(step))
        step.outgoing[0].zero_()
    assert seen == ["sum: in 1, out [1, 1]", "mul: in [1, 1], out [3, 3] and 3"]
    assert (a.grad.tolist(), b.grad.item()) == ([3, 3], 3)


def test_backward_steps_are_the_ops_that_draw_shows():
    lstm, x = nn.LSTM(2, 3).double(), nnlite.randn(4, 2).double().requires_grad_()
    y, (_, c) = lstm(x)
    loss = y.softmax(1).amax() + c.sum()
    steps = {step.op: step for step in backward_steps(loss)}
    assert "softmax" in steps and "sigmoid" not in steps
    assert [g is None for g in steps["lstm"].incoming] == [False, True, False]
    sent = sorted(grad.norm().item() for grad in steps["lstm"].outgoing)
    assert sent == pytest.approx(sorted(z.grad.norm().item() for z in [x, *lstm.parameters()]))
    assert "sigmoid" in [step.op for step in backward_steps(loss, expand=True)]


def test_a_function_with_no_backward_yet_is_drawn():
    class Twice(nnlite.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)

    x = nnlite.ones(1, requires_grad=True)
    drawing = draw(Twice.apply(x))
    assert "Twice(x)" in str(drawing)
    for form in str(drawing), drawing.dot():
        assert "backward raised NotImplementedError" in form

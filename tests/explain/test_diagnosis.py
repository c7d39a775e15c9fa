import pytest

import nnlite
from nnlite import nn
from nnlite.explain import diagnose
from nnlite.nn import functional as F


def mlp(*extra):
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3), *extra)


def loss_of(model):
    dtype = next(model.parameters()).dtype
    return F.cross_entropy(model(nnlite.randn(32, 8, dtype=dtype)), nnlite.randint(3, (32,)))


def kinds(*arguments):
    return [finding.kind for finding in diagnose(*arguments)]


@pytest.fixture(
    params=[
        (dtype, after) for dtype in (nnlite.float32, nnlite.float64) for after in (False, True)
    ],
    ids=str,
)
def examine(request):
    """The findings for a model, on kernels or definitions, before or after backward."""

    def run(model, optimizer=None):
        dtype, after = request.param
        loss = loss_of(model.to(dtype))
        if after:
            loss.backward()
        return diagnose(loss, model, optimizer)

    return run


def test_a_healthy_model(examine):
    model = mlp()
    assert examine(model, nnlite.optim.Adam(model.parameters())) == []


def test_nothing_changes():
    model = mlp()
    loss = loss_of(model)
    diagnose(loss)
    assert model[0].weight.grad is None
    loss.backward()


def test_softmax_before_cross_entropy(examine):
    (finding,) = examine(mlp(nn.Softmax(1), nn.Flatten()))
    assert finding.kind == "softmax-before-loss" and "Remove the softmax" in str(finding)


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p + 1e-8,
        lambda p: p.clamp(1e-7, 1),
        lambda p: nnlite.stack(p.unbind()),
    ],
)
def test_softmax_is_seen_through_what_leaves_it_as_it_is_and_named_once(change):
    scores, labels = nn.Linear(8, 3)(nnlite.randn(4, 8)), nnlite.randint(3, (4,))
    loss = sum(F.cross_entropy(change(scores.softmax(1)), labels) for _ in range(2))
    assert kinds(loss) == ["softmax-before-loss"]
    assert kinds(F.cross_entropy(change(scores.sigmoid()), labels)) == ["sigmoid-before-loss"]
    assert kinds(F.cross_entropy(change(scores.softmax(1)).log(), labels)) == []


ZEROING = {
    "none": lambda model: model.zero_grad(),
    "kept": lambda model: model.zero_grad(set_to_none=False),
    "by hand": lambda model: [
        p.grad.data.zero_() for p in model.parameters() if p.grad is not None
    ],
    "never": lambda model: None,
}


@pytest.mark.parametrize("zeroing", ZEROING)
def test_gradients_never_zeroed_is_told_from_accumulation(zeroing):
    model = mlp()
    optimizer = nnlite.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        ZEROING[zeroing](model)
        loss_of(model).backward()
        loss_of(model).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    expected = ["gradients-not-zeroed"] if zeroing == "never" else []
    assert kinds(loss_of(model), model, optimizer) == expected


def test_parameters_that_are_left_out(examine):
    model = mlp()
    model[0].spare = nn.Linear(2, 2)
    model[0].frozen = nn.Linear(2, 2).requires_grad_(False)
    unreached, unheld = examine(model, nnlite.optim.SGD(model[0].parameters()))
    assert "reach 0.spare.weight, 0.spare.bias." in unreached.problem
    assert "not hold 3.weight, 3.bias," in unheld.problem


def test_a_detached_loss_is_told_from_an_evaluation():
    model = nn.Linear(8, 3)
    loss, optimizer = loss_of(model).detach(), nnlite.optim.SGD(model.parameters())
    assert kinds(loss, model, optimizer) == kinds(loss) == ["unreached-parameter"]
    assert kinds(loss.clone().requires_grad_()) == ["unreached-parameter"]
    assert kinds(loss, model.eval(), optimizer) == []


def test_a_weight_that_is_not_a_parameter():
    model = nn.Linear(8, 3)
    model.scale = nnlite.ones((), requires_grad=True)
    loss, optimizer = loss_of(model) * model.scale, nnlite.optim.SGD(model.parameters())
    assert kinds(loss, model, optimizer) == ["parameter-not-in-optimizer"]


def test_another_optimizers_parameters_are_left_to_it():
    maker, critic = nn.Linear(8, 8), mlp()
    own, other = (nnlite.optim.SGD(model.parameters()) for model in (maker, critic))
    loss_of(critic).backward()
    other.step()
    loss = loss_of(nn.Sequential(maker, critic))
    loss.backward()
    assert kinds(loss, maker, own) == []


@pytest.mark.parametrize(
    ("layer", "run"),
    [
        (nn.LSTM(2, 2, 2, dropout=0.5), lambda layer, x: layer(x)),
        (nn.MultiheadAttention(2, 1, dropout=0.5), lambda layer, x: layer(x, x, x)),
    ],
)
def test_dropout_inside_a_layer(layer, run):
    with nnlite.no_grad():
        assert kinds(run(layer, nnlite.ones(1, 2))[0].sum(), layer) == ["dropout-in-evaluation"]


def test_a_finished_step_is_not_judged_by_what_came_after_it():
    model = mlp()
    loss = loss_of(model)
    loss.backward()
    model.eval().zero_grad(set_to_none=False)
    assert kinds(loss, model) == []


def test_dropout_in_evaluation():
    model = mlp()
    with nnlite.no_grad():
        assert kinds(loss_of(model), model) == ["dropout-in-evaluation"]
        assert kinds(loss_of(model.eval()), model) == []
    model[1].register_forward_hook(lambda module, inputs, output: F.dropout(output))
    assert "training=self.training" in diagnose(loss_of(model), model)[0].advice


@pytest.mark.parametrize("dead", [14, 16])
def test_dead_relus(examine, dead):
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), *mlp())
    model[2].bias.data[:] = 1
    model[2].bias.data[:dead] = -100
    (finding,) = examine(model)
    assert finding.problem.startswith(f"{dead} of the 16 ReLU units after 2.weight are dead")


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w, b: x @ w + b,
        lambda x, w, b: x @ (w - 100).detach().requires_grad_(),
        lambda x, w, b: F.layer_norm(x, (2,), w[0], b),
        lambda x, w, b: F.max_pool2d(F.conv2d(x, w[..., None, None], b), 2),
        lambda x, w, b: F.conv_transpose2d(x, w[..., None, None], b),
    ],
)
def test_dead_relus_after_other_layers_and_plain_tensors(layer):
    x, w, b = (nnlite.rand(shape).double() for shape in [(3, 2, 2, 2), (2, 2), (2,)])
    y = layer(x, w.requires_grad_(), (b - 100).requires_grad_()).relu()
    assert kinds((y - 1).square().mean()) == ["dead-relu"]


def test_a_gradient_of_zero_with_another_cause_is_no_dead_relu(examine):
    model = mlp()
    assert kinds((model(nnlite.randn(32, 8)) - 100).relu().mean()) == []  # A margin that is met.
    nn.init.zeros_(model[3].weight)
    assert examine(model) == []


def test_nan_and_arguments_in_the_wrong_order():
    model = mlp()
    assert kinds(loss_of(model) * float("nan")) == ["nan"]
    with pytest.raises(TypeError, match="got SGD"):
        diagnose(loss_of(model), nnlite.optim.SGD(model.parameters()))


def test_gradients_that_vanish_in_every_layer_alike(examine):
    model = nn.Sequential(*[layer for _ in range(8) for layer in (nn.Linear(8, 8), nn.Tanh())])
    for layer in model[::2]:
        nn.init.normal_(layer.weight, std=0.01)
        nn.init.zeros_(layer.bias)
    assert [finding.kind for finding in examine(model)] == ["vanishing-gradient"]


def test_vanishing_gradients(examine):
    layers = [layer for _ in range(10) for layer in (nn.Linear(8, 8), nn.Sigmoid())]
    (finding,) = examine(nn.Sequential(*layers, nn.Linear(8, 3)))
    assert finding.kind == "vanishing-gradient" and "in 0.weight" in finding.problem


def test_exploding_gradients(examine):
    model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(10)])
    for layer in model:
        nn.init.normal_(layer.weight, std=2)
    assert [finding.kind for finding in examine(model)] == ["exploding-gradient"]

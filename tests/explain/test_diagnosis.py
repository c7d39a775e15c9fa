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
        optimizer.step()
    assert kinds(loss_of(model), model, optimizer) == ["gradients-not-zeroed"] * (
        zeroing == "never"
    )


def test_parameters_that_are_left_out(examine):
    model = mlp()
    model[0].spare = nn.Linear(2, 2)
    model[0].frozen = nn.Linear(2, 2).requires_grad_(False)
    unreached, unheld = examine(model, nnlite.optim.SGD(model[0].parameters()))
    assert "reach 0.spare.weight, 0.spare.bias." in unreached.problem
    assert "not hold 3.weight, 3.bias," in unheld.problem


def test_a_detached_loss():
    model = mlp().eval()
    assert kinds(loss_of(model).detach(), model, nnlite.optim.SGD(model.parameters())) == [
        "unreached-parameter"
    ]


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


def test_vanishing_gradients(examine):
    layers = [layer for _ in range(10) for layer in (nn.Linear(8, 8), nn.Sigmoid())]
    (finding,) = examine(nn.Sequential(*layers))
    assert finding.kind == "vanishing-gradient" and "in 0.weight" in finding.problem


def test_exploding_gradients(examine):
    model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(10)])
    for layer in model:
        nn.init.normal_(layer.weight, std=2)
    assert [finding.kind for finding in examine(model)] == ["exploding-gradient"]

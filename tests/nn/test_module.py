import copy
import pickle

import numpy as np
import pytest

import nnlite
from nnlite import nn
from tests.nn.twins import arrays_of


def tangled(engine=nnlite):
    """A model with a shared layer, tied weights, a frozen weight and every kind of buffer."""
    model = engine.nn.Module()
    model.first = engine.nn.Linear(2, 2)
    model.scale = engine.nn.Parameter(engine.ones(2), requires_grad=False)
    model.rest = engine.nn.Sequential(model.first, engine.nn.BatchNorm1d(2), engine.nn.Linear(2, 2))
    model.rest[2].weight = model.first.weight
    model.register_buffer("counts", engine.arange(3))
    model.register_buffer("cache", engine.ones(3), persistent=False)
    model.register_buffer("absent", None)
    model.register_parameter("unused", None)
    model.plain = engine.ones(2)
    return model


def snapshot(model):
    return {name: x.tolist() for name, x in model.state_dict().items()}


@pytest.mark.parametrize(
    ("listing", "options"),
    [
        ("named_children", {}),
        ("named_modules", {}),
        ("named_modules", {"prefix": "net", "remove_duplicate": False}),
        ("named_parameters", {}),
        ("named_parameters", {"prefix": "net", "recurse": False}),
        ("named_parameters", {"remove_duplicate": False}),
        ("named_buffers", {}),
        ("named_buffers", {"recurse": False}),
        ("state_dict", {}),
        ("state_dict", {"prefix": "net."}),
    ],
)
def test_parts_are_listed_as_in_pytorch(listing, options):
    torch = pytest.importorskip("torch")
    ours, theirs = (dict(getattr(tangled(e), listing)(**options)) for e in (nnlite, torch))
    assert list(ours) == list(theirs)


def test_a_shared_weight_gets_the_sum_of_its_gradients_and_one_step():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, 3)
    model = nn.Sequential(layer, layer)
    model(nnlite.ones(1)).backward()
    nnlite.optim.SGD(model.parameters(), lr=0.25).step()
    assert (layer.weight.grad.item(), layer.weight.item()) == (6, 1.5)


def test_to_converts_floats_and_keeps_each_parameter_itself():
    model = tangled()
    model.rest(nnlite.randn(3, 2)).sum().backward()
    before = list(model.parameters())
    assert model.double() is model
    assert list(map(id, model.parameters())) == list(map(id, before))
    assert {x.dtype for x in (model.first.weight.grad, model.scale, model.cache)} == {
        nnlite.float64
    }
    assert (model.counts.dtype, model.plain.dtype) == (nnlite.int64, nnlite.float32)
    assert model.first.weight.requires_grad and not model.scale.requires_grad


def test_an_optimizer_made_before_to_still_trains_the_model():
    model = nn.Linear(1, 1, bias=False)
    optimizer = nnlite.optim.SGD(model.parameters(), lr=1)
    start = model.to("cpu", nnlite.float64).weight.item()
    model(nnlite.ones(1).double()).backward()
    optimizer.step()
    assert model.weight.item() == start - 1


def test_to_refuses_integers_and_changes_nothing():
    model = tangled()
    before = snapshot(model)
    with pytest.raises(TypeError, match="int64, expected a float"):
        model.to(nnlite.int64)
    assert snapshot(model) == before


def test_state_dict_shares_memory_and_loading_copies():
    model, other = tangled(), tangled()
    state, weight = model.state_dict(), model.first.weight
    assert not any(x.requires_grad for x in state.values())
    assert model.state_dict(keep_vars=True)["first.weight"] is weight
    assert model.load_state_dict(other.double().state_dict()) == ([], [])
    assert state["first.weight"].tolist() == other.first.weight.tolist()
    assert model.first.weight is weight and weight.dtype == nnlite.float32
    assert not np.shares_memory(model.counts.numpy(), other.counts.numpy())


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (lambda state: state.pop("rest.2.bias"), RuntimeError, r"missing keys \['rest.2.bias'\]"),
        (
            lambda state: state.update(cache=np.ones(3)),
            RuntimeError,
            r"unexpected keys \['cache'\]",
        ),
        (
            lambda state: state.update({"rest.2.bias": np.ones(1)}),
            RuntimeError,
            r"rest.2.bias has shape \(1,\), expected \(2,\)",
        ),
        (lambda state: state.update({"rest.2.bias": "text"}), TypeError, "rest.2.bias: got str"),
    ],
)
def test_a_failed_load_changes_nothing(damage, error, message):
    model, state = tangled(), arrays_of(tangled())
    before = snapshot(model)
    damage(state)
    with pytest.raises(error, match=message):
        model.load_state_dict(state)
    assert snapshot(model) == before


def test_a_load_into_read_only_memory_changes_nothing():
    model = tangled()
    model.rest[2].bias.data = nnlite.zeros(1).expand(2)
    before = snapshot(model)
    with pytest.raises(RuntimeError, match=r"rest\.2\.bias is read-only"):
        model.load_state_dict(tangled().state_dict())
    assert snapshot(model) == before


def test_values_that_are_the_models_own_can_be_loaded_under_other_names():
    model = nn.Sequential(nn.Linear(1, 1, False), nn.Linear(1, 1, False))
    first, second = model.state_dict().values()
    expected = {"0.weight": second.tolist(), "1.weight": first.tolist()}
    model.load_state_dict({"0.weight": second, "1.weight": first})
    assert snapshot(model) == expected


def test_a_lenient_load_reports_what_it_passed_over():
    model = nn.Linear(1, 1)
    result = model.load_state_dict({"bias": np.array([7.0]), "other": None}, strict=False)
    assert (result.missing_keys, result.unexpected_keys, model.bias.item()) == (
        ["weight"],
        ["other"],
        7,
    )


def test_loading_between_forward_and_backward_is_noticed():
    model = nn.Linear(2, 2)
    loss = model(nnlite.ones(2, requires_grad=True)).sum()
    model.load_state_dict(nn.Linear(2, 2).state_dict())
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_keeps_ties_modes_and_frozen_weights(clone):
    model = tangled().eval()
    twin = clone(model)
    assert snapshot(twin) == snapshot(model)
    assert twin.rest[0] is twin.first and twin.rest[2].weight is twin.first.weight
    assert not twin.scale.requires_grad and not twin.rest[1].training
    loss = twin.rest(nnlite.ones(1, 2)).sum()
    nn.init.zeros_(model.first.weight)
    loss.backward()
    assert twin.first.weight.grad is not None and model.first.weight.grad is None


def test_hooks_run_in_order_may_replace_and_can_be_removed():
    model, seen = nn.Identity(), []
    with model.register_forward_pre_hook(lambda module, args: args[0] + 1):
        doubling = model.register_forward_hook(lambda module, args, output: 2 * output)
        model.register_forward_hook(lambda *call: seen.append(call))
        assert model(1) == 4
        doubling.remove()
        assert model(1) == 2
    assert model(1) == 1
    assert seen == [(model, (2,), 4), (model, (2,), 2), (model, (1,), 1)]


def test_a_hook_may_remove_itself():
    model = nn.Identity()
    once = model.register_forward_hook(lambda *call: once.remove() or "hooked")
    assert [model(1), model(1)] == ["hooked", 1]


def test_a_copy_has_its_own_hooks():
    model = nn.Identity()
    handle = model.register_forward_hook(lambda module, args, output: module)
    twin = copy.deepcopy(model)
    handle.remove()
    assert twin(1) is twin and model(1) == 1


def test_apply_visits_children_first():
    model, visited = nn.Sequential(nn.Sequential(nn.ReLU()), nn.Tanh()), []
    assert model.apply(visited.append) is model
    assert visited == [model[0][0], model[0], model[1], model]


def test_eval_reaches_every_module_through_its_own_train_method():
    class Stubborn(nn.Dropout):
        def train(self, mode=True):
            return super().train(True)

    model = nn.Sequential(nn.ModuleList([nn.Dropout()]), Stubborn()).eval()
    assert [module.training for module in model.modules()] == [False, False, False, True]


def test_freezing_and_forgetting_gradients():
    model = nn.Sequential(nn.Linear(1, 1).requires_grad_(False), nn.Linear(1, 1))
    model(nnlite.ones(1)).backward()
    assert [p.grad is None for p in model.parameters()] == [True, True, False, False]
    model.zero_grad(set_to_none=False)
    assert model[1].bias.grad.item() == 0
    model.zero_grad()
    assert model[1].bias.grad is None


def test_a_buffer_stays_a_buffer_until_it_is_deleted():
    model = tangled()
    model.counts = np.array([7])
    model.absent = nnlite.ones(1)
    assert (snapshot(model)["counts"], snapshot(model)["absent"]) == ([7], [1])
    with pytest.raises(TypeError, match=r"Module\.counts: got list"):
        model.counts = [1]
    del model.counts
    model.counts = nnlite.ones(1)
    assert "counts" not in model.state_dict()


def test_a_parameter_cannot_be_replaced_by_something_untrained():
    layer = nn.Linear(1, 1)
    with pytest.raises(TypeError, match=r"Linear\.weight: got Tensor, expected a Parameter"):
        layer.weight = layer.weight * 2
    with nnlite.no_grad():
        layer.weight *= 0
    layer.bias = None
    assert snapshot(layer) == {"weight": [[0]]}


def test_forgetting_to_call_init_is_named():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"Forgetful: call super\(\).__init__\(\)"):
        Forgetful()


def test_a_missing_forward_is_named():
    with pytest.raises(NotImplementedError, match="ModuleList has no forward"):
        nn.ModuleList()(1)


def test_repr_shows_the_tree():
    model = nn.Sequential(nn.Sequential(nn.LSTM(2, 3, batch_first=True)), nn.ReLU())
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (0): LSTM(2, 3, batch_first=True)",
        "  )",
        "  (1): ReLU()",
        ")",
    ]


def test_a_child_is_never_lost_silently():
    model = nn.Sequential({"first": nn.Linear(1, 1)})
    with pytest.raises(TypeError, match="first: got function, expected a Module"):
        model.first = lambda x: x
    assert len(model) == 1

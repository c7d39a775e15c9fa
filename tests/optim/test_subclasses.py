"""Optimizers as PyTorch programs write and handle them."""

import copy
import importlib
import pickle

import pytest

import nnlite
from nnlite import nn, optim
from nnlite.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
    required,
)


class SignDescent(Optimizer):
    def __init__(self, params, lr=required):
        super().__init__(params, {"lr": lr})

    def __setstate__(self, state):
        super().__setstate__(state)
        for group in self.param_groups:
            group.setdefault("amended", True)

    @nnlite.no_grad()
    def step(self, closure=None):
        self.state["calls"] = self.state.get("calls", 0) + 1
        for group in self.param_groups:
            for param in group["params"]:
                state = self.state[param]
                state["step"] = state.get("step", 0) + 1
                state.setdefault("signs", []).append(param.grad.sign())
                param.add_(sum(state["signs"]), alpha=-group["lr"])


class CountingAdam(optim.Adam):
    _step = 0

    def step(self, closure=None):
        self._step += 1
        return super().step(closure)


def weight():
    param = nn.Parameter(nnlite.zeros(2))
    param.grad = nnlite.tensor([2.0, -3.0])
    return param


def test_an_option_may_be_required():
    assert SignDescent([{"params": weight(), "lr": 1}]).param_groups[0]["lr"] == 1
    with pytest.raises(ValueError, match="SignDescent: got a group with no lr"):
        SignDescent([weight()])


def test_state_of_any_form_is_saved_and_loading_ends_in_setstate(tmp_path):
    first, second = SignDescent([weight()], 1), SignDescent([param := weight()], 5)
    first.step()
    nnlite.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(nnlite.load(tmp_path / "state"))
    second.step()
    assert param.tolist() == [-2, 2] and second.param_groups[0]["amended"]
    assert second.state["calls"] == second.state[param]["step"] == 2


@pytest.mark.parametrize("kind", [SignDescent, CountingAdam, optim.SGD])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_alone_and_without_the_hooks(kind, clone):
    optimizer, calls = kind([param := weight()], lr=0.5), []
    optimizer.step()
    optimizer.register_step_pre_hook(lambda *_: calls.append(1))
    twin, copied = clone((param, optimizer))
    twin.grad = param.grad
    copied.step()
    assert not calls and not twin.equal(param)
    optimizer.step()
    assert twin.equal(param)
    with pytest.raises(ValueError, match="two groups"):
        copied.add_param_group({"params": twin})


@pytest.mark.parametrize("kind", [SignDescent, CountingAdam, optim.SGD])
def test_step_hooks_run_once_and_in_order(kind):
    optimizer, seen = kind([param := weight()], lr=1), []

    def note(name):
        return lambda owner, args, kwargs: seen.append((name, owner, bool(param.any())))

    with (
        optimizer.register_step_post_hook(note("after")),
        optimizer.register_step_pre_hook(note("before")),
        register_optimizer_step_pre_hook(note("first")),
        register_optimizer_step_post_hook(note("last")),
    ):
        optimizer.step()
    optimizer.step()
    moments = [("first", False), ("before", False), ("after", True), ("last", True)]
    assert seen == [(name, optimizer, moved) for name, moved in moments]


def test_hooks_may_replace_arguments_and_states():
    optimizer, seen = optim.SGD([weight()], 1), []
    optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: 7}))
    assert optimizer.step() == 7
    optimizer.register_state_dict_pre_hook(lambda _: seen.append("second"))
    optimizer.register_state_dict_pre_hook(lambda _: seen.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda _, state: {"wrapped": state})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: state["wrapped"])
    optimizer.register_load_state_dict_post_hook(lambda _: seen.append("loaded"))
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen == ["first", "second", "loaded"]


def test_named_parameters():
    layer = nn.Linear(2, 2)
    optimizer = optim.AdamW(layer.named_parameters())
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]
    assert optimizer.param_groups[0]["params"][1] is layer.bias
    for params in [weight()], [("named", weight()), weight()]:
        with pytest.raises(ValueError, match="all or none named"):
            optimizer.add_param_group({"params": params})


def test_groups_and_state_may_be_edited_by_hand():
    a, b = weight(), weight()
    group = {"params": a}
    optimizer = optim.Adam([group, {"params": b}], lr=1)
    optimizer.add_param_group(optimizer.param_groups.pop())
    group.update(lr=nnlite.tensor([2.0]), betas=(nnlite.tensor(0.5), nnlite.tensor(0.75)))
    optimizer.step()
    assert a.tolist() == [-2, 2] and optimizer.state[a]["step"].item() == 1
    optimizer.state[a] = {"step": 0, "exp_avg": nnlite.zeros(2), "exp_avg_sq": nnlite.zeros(2)}
    optimizer.step()
    assert a.tolist() == [-4, 4] and optimizer.state[a]["step"].item() == 1


def test_a_spent_generator_as_a_group_is_pointed_out():
    params = iter([weight()])
    with pytest.warns(UserWarning, match="empty generator"):
        optim.SGD([{"params": params}, {"params": params}])


@pytest.mark.parametrize("name", [name for name in optim.__all__ if name[0].isupper()])
def test_each_class_has_pytorchs_module_path(name):
    module = importlib.import_module(f"nnlite.optim.{name.lower().replace('sparse', 'sparse_')}")
    assert getattr(module, name) is getattr(optim, name)


def test_an_update_is_told_the_step_even_if_it_keeps_no_state():
    class Harmonic(Optimizer):
        def update(self, param, grad, state, step, group):
            param -= grad / step

    optimizer = Harmonic([param := weight()], {})
    optimizer.step()
    optimizer.step()
    assert param.tolist() == [-3, 4.5]

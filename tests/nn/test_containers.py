import collections
import operator

import pytest

import nnlite
from nnlite import nn


def layer(engine, size):
    """A module that can be told from the others by its weight's shape."""
    return engine.nn.Linear(size, 1, bias=False)


def layout(container):
    return len(container), [(name, tuple(x.shape)) for name, x in container.state_dict().items()]


LIST_EDITS = {
    "append": lambda e, box: box.append(layer(e, 9)),
    "extend": lambda e, box: box.extend([layer(e, 8), layer(e, 9)]),
    "insert": lambda e, box: box.insert(1, layer(e, 9)) or box,
    "set": lambda e, box: operator.setitem(box, -2, layer(e, 9)) or box,
    "delete": lambda e, box: operator.delitem(box, 0) or box,
    "delete a slice": lambda e, box: operator.delitem(box, slice(1, 3)) or box,
    "slice": lambda e, box: box[1::2],
    "grow": lambda e, box: operator.iadd(box, e.nn.Sequential(layer(e, 9))),
    "reverse": lambda e, box: e.nn.Sequential(*reversed(box)),
    "unpack": lambda e, box: e.nn.Sequential(*list(box.children())[:-1], box[0]),
}


@pytest.mark.parametrize("edit", LIST_EDITS)
@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_lists_of_modules_are_edited_as_in_pytorch(kind, edit):
    def edited(engine):
        box = getattr(engine.nn, kind)().extend([layer(engine, size) for size in range(1, 5)])
        return layout(LIST_EDITS[edit](engine, box))

    assert edited(nnlite) == edited(pytest.importorskip("torch"))


def test_a_sequential_may_name_its_modules():
    model = nn.Sequential(collections.OrderedDict(flat=nn.Flatten(), head=nn.Linear(4, 3)))
    assert model.head is model[1] and list(model[1:].state_dict()) == ["head.weight", "head.bias"]
    assert model(nnlite.ones(5, 2, 2)).shape == (5, 3)


def test_appending_to_a_slice_overwrites_nothing():
    tail = nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.Sigmoid())
    assert [type(module) for module in tail] == [nn.Tanh, nn.Sigmoid]


def test_a_module_dict_is_edited_as_in_pytorch():
    def edited(engine):
        box = engine.nn.ModuleDict({"z": layer(engine, 1), "a": layer(engine, 2)})
        box.update([("m", layer(engine, 3)), ("n", layer(engine, 4))])
        box["z"] = layer(engine, 5)
        del box["a"]
        sizes = [module.in_features for module in [box.pop("n"), box.z, box["m"], *box.values()]]
        keys = [*box, *box.keys(), *dict(box.items())]
        return layout(box), sizes, keys, "z" in box, "a" in box

    assert edited(nnlite) == edited(pytest.importorskip("torch"))


def test_a_parameter_list_is_edited_as_in_pytorch():
    def edited(engine):
        frozen = engine.nn.Parameter(engine.ones(1), requires_grad=False)
        box = engine.nn.ParameterList([frozen, engine.ones(2)])
        box.append(engine.ones(3)).extend([engine.ones(4)])
        box[-2] = engine.ones(5)
        return layout(box), layout(box[1:]), [x.requires_grad for x in box], box[0] is frozen

    assert edited(nnlite) == edited(pytest.importorskip("torch"))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, "Sequential: got list, expected a Module"),
        (lambda: nn.Sequential(nn.ReLU), TypeError, "got type, expected a Module"),
        (lambda: nn.ModuleDict({"a": nnlite.relu}), TypeError, "got function, expected a Module"),
        (lambda: nn.ModuleDict({1: nn.ReLU()}), TypeError, "got the name 1, expected a string"),
        (lambda: nn.ModuleDict({"train": nn.ReLU()}), KeyError, "'train', expected a free one"),
        (lambda: nn.ModuleDict({"a.b": nn.ReLU()}), KeyError, "no dot"),
        (lambda: nn.ModuleDict().pop("training"), KeyError, "training"),
        (lambda: nn.ParameterList(["text"]), TypeError, "got str, expected a tensor"),
    ],
)
def test_what_does_not_belong_is_refused(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()

"""Weight norm, spectral norm and parametrizations of one's own, beside PyTorch's."""

import copy
import operator

import numpy as np
import pytest

import nnlite
from nnlite import nn
from nnlite.nn.utils import parametrize
from tests.nn.twins import arrays_of, assert_same, backpropagate

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
NORMS = [
    home + name for home in ("", "parametrizations.") for name in ("weight_norm", "spectral_norm")
]
X = np.random.default_rng(0).normal(size=(2, 3, 4))


def normalised(engine, norm, layer="Conv1d", **options):
    module = getattr(engine.nn, layer)(3, 2, 2).double()
    return operator.attrgetter(norm)(engine.nn.utils)(module, **options)


def plain_again(engine, norm, module):
    if "." in norm:
        return engine.nn.utils.parametrize.remove_parametrizations(module, "weight")
    return getattr(engine.nn.utils, f"remove_{norm}")(module)


@pytest.mark.parametrize("options", [{}, {"dim": None}, {"dim": 1}, {"layer": "ConvTranspose1d"}])
@pytest.mark.parametrize("norm", NORMS)
def test_training_evaluation_and_removal_go_as_in_pytorch(norm, options):
    torch = pytest.importorskip("torch")
    ours, theirs = (normalised(engine, norm, **options) for engine in (nnlite, torch))
    for weight in theirs.parameters():
        weight.data += torch.rand_like(weight)
    ours.load_state_dict(arrays_of(theirs))
    assert list(ours.state_dict()) == list(theirs.state_dict())

    def run(engine, module):
        outputs = [module.train(mode)(engine.tensor(X)) for mode in (True, True, False)]
        backpropagate(engine, outputs)
        found = [*outputs, *(x.grad for x in module.parameters()), *module.state_dict().values()]
        found = [x.clone() for x in found]
        plain_again(engine, norm, module)
        assert list(module.state_dict()) == ["bias", "weight"]
        return [*found, module(engine.tensor(X))]

    assert_same(run(nnlite, ours), run(torch, theirs))


@pytest.mark.parametrize("norm", NORMS)
def test_a_copy_is_on_its_own(norm):
    module = normalised(nnlite, norm).eval()
    expected = module(X)
    twin = plain_again(nnlite, norm, copy.deepcopy(module))
    assert type(twin) is nn.Conv1d
    assert_same([twin(X), module(X)], [expected] * 2)


def test_weight_norm_starts_by_changing_nothing_and_loads_the_older_keys():
    layer = nn.Linear(4, 2)
    expected = layer(X)
    older = nn.utils.weight_norm(layer)
    newer = nn.utils.parametrizations.weight_norm(nn.Linear(4, 2))
    newer.load_state_dict(older.state_dict())
    assert_same([older(X), newer(X)], [expected] * 2, 1e-6)


class Doubled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return 2 * x

    def right_inverse(self, x):
        return x / 2


def test_parametrizations_chain_invert_and_cache():
    layer, last = nn.Linear(1, 1), Doubled()
    original = nn.init.constant_(layer.bias, 8)
    for step in (Doubled(), last):
        parametrize.register_parametrization(layer, "bias", step)
    assert layer.parametrizations.bias.original is original and layer.bias.item() == 16
    layer.bias = nnlite.tensor([4.0])
    last.calls = 0
    with parametrize.cached():
        assert (layer.bias.item(), layer.bias.item(), last.calls) == (4, 4, 1)
    parametrize.remove_parametrizations(layer, "bias", leave_parametrized=False)
    assert layer.bias is original and original.item() == 1
    assert not parametrize.is_parametrized(layer)


def test_a_parametrization_must_keep_the_shape():
    layer = nn.Linear(2, 3)
    with pytest.raises(ValueError, match=r"shape \(6,\), expected float32 of shape \(3, 2\)"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert list(layer.state_dict()) == ["weight", "bias"]


def test_parameters_go_to_a_vector_and_back():
    layer = nn.Linear(2, 1)
    nn.utils.vector_to_parameters(nnlite.tensor([1.0, 2, 3]), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[1, 2]], [3])
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"expected \(3,\)"):
        nn.utils.vector_to_parameters(nnlite.ones(2), layer.parameters())

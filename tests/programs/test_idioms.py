"""Ways of writing that published programs use. Each line gives what it gives in PyTorch."""

import warnings

import numpy as np
import pytest

import nnlite
from nnlite.core.nested import map_nested
from nnlite.testing import assert_close

IDIOMS = """
F.mse_loss(v[:1], torch.tensor(1.0)), F.smooth_l1_loss(x[:1], v, reduction="none")
torch.autograd.grad(w * w.sum(), w, x, is_grads_batched=True)
torch.autograd.grad(w.sum(), [w, x.requires_grad_()], v, allow_unused=True, is_grads_batched=True)
torch.manual_seed(3.0).initial_seed(), torch.Generator().device == torch.device("cpu")
repr(x.device) == "device(type='cpu')", torch.device("mps").type == "mps", x.is_xpu
x.add(2, x), x.clone().sub_(0.1, x), x.clone().addcmul_(2, x, x), x.addcdiv(2, x, x + 9)
x.clone().addmm_(3, -2, x, x.t() @ x), x.addmm(3, x, x.t() @ x)
x.unsqueeze(axis=0), torch.squeeze(x[:1], axis=0), x.argsort(axis=0), x.chunk(2, axis=1)
x.split(split_size=2), torch.unbind(x, axis=1), x.repeat_interleave(2, axis=0)
v.clone().uniform_(to=0), torch.where((v > 0).byte(), v, -v), ((2,) + x.shape).numel()
np.exp(v), np.sqrt(v[1]), np.argmax(x, axis=1), np.clip(v, 0, 1), np.add(np.ones(4), v).double()
x[1].untyped_storage().nbytes(), x[1].storage().data_ptr() == x.data_ptr()
torch.eye(4) + torch.diag(i).to_sparse(), x.clone().sub_(x.to_sparse(), alpha=2)
x.t()[1].data.storage().tolist(), len(x[0].storage())
reversed(x), x.clone().apply_(lambda a: a + 1), x.resize(4, 3)
torch.device("cuda", 1).index, torch.finfo(torch.float32).resolution
"""


def result(torch, line):
    v = torch.tensor([-1.0, 0.5, 0.25, 2.0])
    names = {"torch": torch, "F": torch.nn.functional, "np": np, "v": v, "i": torch.arange(4)}
    names |= {"x": torch.arange(12.0).reshape(3, 4) / 4 - 1, "w": v.clone().requires_grad_()}
    with warnings.catch_warnings(action="ignore"):
        found = eval(line, names)
    return map_nested(lambda x: {"tensor": x.detach().numpy()} if torch.is_tensor(x) else x, found)


@pytest.mark.parametrize("line", IDIOMS.strip().splitlines())
def test_idiom(line):
    assert_close(result(nnlite, line), result(pytest.importorskip("torch"), line))


@pytest.mark.parametrize("shapes", [((4, 1), (4,)), ((4, 1), (1, 4)), ((4,), ())], ids=str)
def test_a_loss_still_refuses_to_use_an_element_twice(shapes):
    with pytest.raises(ValueError, match="same shape"):
        nnlite.nn.functional.mse_loss(*map(nnlite.ones, shapes))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True}, {"nhead": 1}, {"bias": False}], ids=str
)
@pytest.mark.parametrize("padding", [[0, 0, 1], [1, 0, 0]], ids=str)
@pytest.mark.parametrize("recording", [False, True])
def test_an_encoders_padded_steps_are_pytorchs(options, padding, recording):
    x = nnlite.randn(2, 3, 4).numpy()
    found, weights = [], {}
    for torch in (nnlite, pytest.importorskip("torch")):
        layer = torch.nn.TransformerEncoderLayer(
            4, **{"nhead": 2} | options, dim_feedforward=8, batch_first=True
        )
        model = torch.nn.TransformerEncoder(layer, 2).eval()
        weights = weights or {name: w.numpy() for name, w in model.state_dict().items()}
        model.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})
        with torch.set_grad_enabled(mode=recording):
            y = model(torch.tensor(x), None, torch.tensor([[0, 0, 0], padding]).bool())
        found.append(y.detach().numpy())
    assert_close(*found, rtol=0, atol=1e-4)


def test_a_device_that_nnlite_lacks_can_be_named_but_not_used():
    with pytest.raises(RuntimeError, match="only 'cpu' and 'cuda'"):
        nnlite.ones(1).to(nnlite.device("mps"))

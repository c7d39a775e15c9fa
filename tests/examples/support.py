"""Running a gallery script, and checking it against itself on PyTorch."""

import builtins
import contextlib
import functools
import importlib
import json
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import common
import nnlite
from nnlite import explain, train
from tests.kernels.harness import assert_first_step_matches_float64


def run(script, *argv, out="run", pictures=False):
    """Run the script in this process, and return its summary.json. Pictures take a second."""
    if pictures:
        pytest.importorskip("matplotlib")
    with mock.patch.object(common, "_can_draw", return_value=pictures):
        script.main([*map(str, argv), "--out", out])
    return json.loads(Path(out, "summary.json").read_text())


def refusal(script, *argv, out="run"):
    """The message with which the script stops."""
    with pytest.raises(SystemExit) as stopped:
        run(script, *argv, out=out)
    return str(stopped.value)


def results(summary):
    return {name: x for name, x in summary.items() if name.startswith("test_")}


def assert_resumes_and_evaluates(script, data, *flags, steps, stop_at):
    """A run that is interrupted ends on the very same weights, and --evaluate repeats its result.

    `data` is a list, of DATA or of nothing. Later commands have to recall the flags.
    """
    whole = run(script, *data, *flags, "--steps", steps, out="whole")
    fit = train.Trainer.fit

    def interrupted(trainer, *args, **options):
        fit(trainer, *args, **options | {"steps": stop_at})
        raise KeyboardInterrupt

    with mock.patch.object(train.Trainer, "fit", interrupted):
        assert refusal(script, *data, *flags, "--steps", steps, out="parts") == "130"
    assert train.read_checkpoint("parts/last.safetensors")["progress"]["step"] == stop_at
    assert results(run(script, *data, "--resume", out="parts")) == results(whole)
    ours, theirs = (train.read_checkpoint(f"{x}/last.safetensors") for x in ("whole", "parts"))
    for name, weights in ours["model"].items():
        np.testing.assert_array_equal(weights, theirs["model"][name], err_msg=name)
    assert results(run(script, *data, "--evaluate", out="whole")) == results(whole)


def on_torch(script):
    """The script's source, run again with PyTorch in the place of nnlite's tensors and layers."""
    torch = pytest.importorskip("torch")
    stand_in = types.ModuleType("nnlite")
    stand_in.__getattr__ = lambda name: getattr(torch, name)
    stand_in.train, stand_in.data = train, nnlite.data

    def redirected(name, scope=None, local=None, names=(), level=0):
        if name == "nnlite":
            return stand_in
        if name.startswith("nnlite.nn"):
            return importlib.import_module(name.replace("nnlite", "torch", 1))
        return builtins.__import__(name, scope, local, names, level)

    twin = types.ModuleType(f"{script.__name__}_on_torch")
    twin.__builtins__ = vars(builtins) | {"__import__": redirected}
    sys.modules[twin.__name__] = twin  # Dataclasses look their module up.
    exec(compile(Path(script.__file__).read_text(), script.__file__, "exec"), vars(twin))
    return twin


@contextlib.contextmanager
def one_thread(torch):
    """On a busy machine PyTorch's threads wait for each other for seconds."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextlib.contextmanager
def lengths_by_packing(torch):
    """Give PyTorch's recurrent layers nnlite's `lengths=`, by way of packed sequences."""
    rnn = torch.nn.utils.rnn

    def taking_lengths(layer):
        plain = layer.forward

        def forward(self, x, hx=None, *, lengths=None):
            if lengths is None:
                return plain(self, x, hx)
            packed = rnn.pack_padded_sequence(x, lengths, self.batch_first, enforce_sorted=False)
            states, last = plain(self, packed, hx)
            steps = x.shape[self.batch_first]
            return rnn.pad_packed_sequence(states, self.batch_first, total_length=steps)[0], last

        return mock.patch.object(layer, "forward", forward)

    with taking_lengths(torch.nn.LSTM), taking_lengths(torch.nn.GRU):
        yield


def assert_matches_torch(script, build, batch, loss=None):
    """The loss and every gradient are PyTorch's, in float64 and in training mode.

    `build(script)` makes the model, and `batch` is a tuple of arrays or tensors. `loss(script,
    model, batch)` is by default `script.batch_loss(model, batch)`. Dropout is off, since the two
    engines draw different masks. `explain.diagnose` must find no fault either. Before that,
    the float32 kernels must give float64's gradients.
    """
    loss = loss or (lambda script, model, batch: script.batch_loss(model, batch))
    nnlite.manual_seed(0)
    assert_first_step_matches_float64(build(script), batch, functools.partial(loss, script))
    torch = pytest.importorskip("torch")
    arrays = [np.asarray(x) for x in batch]
    arrays = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]

    def loss_and_gradients(engine, script, model):
        for module in model.modules():
            if "Dropout" in type(module).__name__:
                module.p = 0.0
            elif isinstance(getattr(module, "dropout", None), float):
                module.dropout = 0.0
        result = loss(script, model, tuple(map(engine.tensor, arrays)))
        value = getattr(result, "loss", result).mean()
        assert isinstance(value, engine.Tensor) and value.dtype == engine.float64
        if engine is nnlite:
            assert explain.diagnose(value, model) == []
        value.backward()
        return value.item(), {k: p.grad for k, p in model.named_parameters() if p.requires_grad}

    twin = on_torch(script)
    with one_thread(torch), lengths_by_packing(torch):
        model, twin_model = build(script).double(), build(twin).double()
        weights = model.state_dict().items()
        twin_model.load_state_dict({name: torch.tensor(x.numpy()) for name, x in weights})
        value, gradients = loss_and_gradients(nnlite, script, model)
        twin_value, twin_gradients = loss_and_gradients(torch, twin, twin_model)
    assert value == pytest.approx(twin_value, rel=1e-10)
    assert gradients.keys() == twin_gradients.keys()
    size = max(gradient.abs().max().item() for gradient in twin_gradients.values())
    assert size > 0
    for name, gradient in gradients.items():
        np.testing.assert_allclose(
            gradient, twin_gradients[name].numpy(), rtol=1e-8, atol=1e-11 * size, err_msg=name
        )

"""Sizes, edits, refusals, and what an export leaves behind."""

import dataclasses
import gc
import io
import math
import random
import subprocess
import sys
import types

import numpy as np
import onnx
import pytest

import nnlite
from nnlite import arange, nn, randn
from nnlite.core.op import Op
from nnlite.nn import functional as F
from nnlite.onnx import ExportError, export, probing, thresholds
from tests.onnx_export.support import assert_agrees, check, run

WINDOW = types.SimpleNamespace(size=5000, numpy=np.int64(5000), options={"size": 5000})
SLOTTED = dataclasses.make_dataclass("Slotted", ["size"], slots=True)(5000)


def edit_through_views(x):
    y = x * 2
    row, column = y[0], y.transpose(0, 1)[-1]
    before = y.clone()
    row += 1
    column.mul_(3)
    y.detach()[:, ::2, 1:3] = x[:, ::2, :2]
    y.transpose(1, 2).view(-1)[0] = 5  # This view has to copy.
    return y, row, column, before


def edit_the_input(x):
    first, second = x.chunk(2, 2)
    second.relu_()
    x.unsqueeze_(0)
    return x + 0, first * second


def fill_in(x):
    y = nnlite.zeros(x.size(0), x.size(1), 6)
    y[..., 0::2], y[..., [1, 5]] = x[..., :3].sin(), x[..., 2:]
    y[x[..., 0] > 0] = -1
    y[y > 0.5] = 0.25
    return y


def edit_through_numpy(x):
    scale = nnlite.ones(4)
    y = x * scale
    scale.numpy()[1] = 7
    return y * scale


class Cube(nnlite.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * x * x


def padded_to_windows(x):
    return F.pad(x, (0, 0, 0, 4 - x.size(1) % 4)).view(len(x), -1, 4, 4).sum(2)


PROGRAMS = {
    "view": lambda x: x.view(x.size(0), -1),
    "merge": lambda x: x.reshape(-1, 2).tanh().reshape(x.shape[1], x.shape[0], 4),
    "zeros": lambda x: nnlite.cat([nnlite.zeros(x.size(0), 1, 4), x], 1),
    "arange": lambda x: x + arange(x.size(1))[:, None] + arange(3, len(x) + 3)[:, None, None],
    "numpy": lambda x: x[..., 0] * np.arange(0, 2 * x.size(1), 2, dtype="f"),
    "linspace": lambda x: x[..., 0] + nnlite.linspace(0, 1, x.size(1) + 1)[1:],
    "eye": lambda x: x @ x.mT + nnlite.eye(x.size(1)),
    "triu": lambda x: (x @ x.mT).masked_fill(nnlite.ones(x.size(1), x.size(1)).triu(1) > 0, -9),
    "scale": lambda x: x / x.size(1) ** 0.5 + x.sum() / x.numel() + 0.1 * len(x),
    "variance": lambda x: x.flatten(1).std(1),
    "last": lambda x: x[arange(len(x)), x.size(1) - 1] + x[-1, -1],
    "half": lambda x: x[:, : x.size(1) // 2 + 1].flip(1).roll(1, 0),
    "repeat": lambda x: x[:, :1].repeat(2, x.size(1), 1) + x.repeat_interleave(2, 0),
    "cut": lambda x: x[:, :20] + arange(x[:, :20].size(1))[:, None],
    "sort": lambda x: (*x.sort(1), x.argmax(1), x.cumsum(1)),
    "one_hot": lambda x: F.one_hot(x.argmax(2), 4),
    "windows": padded_to_windows,
    "views": edit_through_views,
    "input": lambda x: edit_the_input(x.clone()),
    "fill": fill_in,
    "exposed": edit_through_numpy,
    "function": Cube.apply,
    "own op": lambda x: Op("relu", lambda x: np.exp(x) - x)(x),
    "constant": lambda x: x * nnlite.ones(1).lgamma().exp().item() + nnlite.eye(4).inverse()[0],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_sizes_and_edits(name):
    check(PROGRAMS[name], lambda n, length: randn(n, length, 4), (1, 6), (9, 37), (2, 1))


def test_an_axis_that_is_expanded_to_nothing():
    check(nn.ReplicationPad2d((1, 0, 0, 1)), lambda: randn(2, 1, 3, 3), [])


def test_squeeze_keeps_a_batch_of_one():
    proto = export(lambda x: x.sum(1, True).squeeze(), randn(1, 3), dynamic_axes={"input": [0]})
    assert [run(proto, nnlite.ones(n, 3))[0].tolist() for n in (1, 2)] == [[3], [3, 3]]


def swallows(x):
    try:
        return x * x.sum().item()
    except RuntimeError:
        return x


REFUSED = {
    "item at .*test_export.py": lambda x: x * x.sum().item(),
    "in bool": lambda x: x if x.sum() > -1e9 else -x,
    "numpy at": lambda x: nnlite.tensor(x.detach().numpy()),
    "tolist at": lambda x: x * len(x[0].tolist()),
    "item at": swallows,
    "pack_padded_sequence at": lambda x: (
        nn.utils.rnn.pack_padded_sequence(x, (x < 1e9).sum(0)).data
    ),
    "lgamma at .* no counterpart": lambda x: x.lgamma(),
    "mask as an index": lambda x: x[x > 0],
    "nonzero": lambda x: x * len(nnlite.where(x < 1e9)[0]),
    "randn_like at": lambda x: x + nnlite.randn_like(x),
    "dropout at": lambda x: F.dropout(x),
    "draws random": lambda x: x if random.random() < 2 else -x,
    "differs from one run": lambda x: x * float(x.array.sum()),
    "bfloat16": lambda x: x.bfloat16().sum(),
    "loop": lambda x: sum(row for row in x),
    "branch": lambda x: x if len(x) < 100 else x.clamp(max=1e9),
    "not the same for {'n': 1}": lambda x: x if len(x) > 1 else -x,
    "no formula": lambda x: x * min(len(x), 500),
    "fails at the others": lambda x: x.view(3, 3),
    "int from the model": lambda x: (x, len(x)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_its_cause_and_spoils_no_file(message, tmp_path):
    (old := tmp_path / "old.onnx").write_text("kept")
    for path in old, tmp_path / "new.onnx":
        with pytest.raises(ExportError, match=message):
            export(REFUSED[message], randn(3, 3), path, dynamic_axes={"input": {0: "n"}})
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "kept"


def checked(x):
    n, length = len(x), x.shape[1]
    assert length <= 5000 and x.shape[:2] == (x * 2).shape[:2], f"got {length}"
    if n > 10**6:
        raise ValueError("too many")
    if n * length > 10**7:
        print("this will be slow")
    if not x.numel() or n == 0:
        return x
    return x.view(x.numel() // length, length).sum() / math.sqrt(length) + max(n, 1)


def test_checks_of_sizes_are_exported():
    check(checked, lambda n, length: randn(n, length, 1), (2, 6), (1, 4000))


def test_a_far_limit_does_not_make_attention_outgrow_memory(monkeypatch):
    monkeypatch.setattr(probing, "_MOST", 2**22)
    lengths = []

    def model(x):
        assert x.size(2) not in (20_000, 10**5)
        lengths.append(x.size(2))
        return F.scaled_dot_product_attention(x, x, x)

    export(model, randn(1, 1, 5, 2), dynamic_axes={"input": [2]})
    assert max(lengths) ** 2 <= 2**22


def test_only_the_models_own_numbers_are_noted():
    def collected(*_):
        return len(gc.callbacks) > 777

    def model(size):
        return [[] for _ in range(size)] and size > 5000

    gc.callbacks.append(collected)
    try:
        with thresholds.noting(numbers := set()):
            model(9000)
    finally:
        gc.callbacks.remove(collected)
    assert numbers == {5000, 9000} and gc.isenabled()


def sign_for(size, limit=5000):
    return -1 if size > limit else 1


def in_chunks(x):
    return nnlite.cat([x[i : i + 5000].softmax(0) for i in range(0, len(x), 5000)])


FAR_OUT = {
    "size": lambda x: -x if x.size(0) > 5000 else x,
    "len": lambda x: -x if 5000 < len(x) else x,  # noqa: SIM300
    "shape": lambda x: -x if x.shape == (77, 3) else x,
    "numel": lambda x: -x if nnlite.numel(x.relu()) >= 1e6 else x,
    "a constant's size": lambda x: -x if arange(len(x)).shape[0] / 2 > 5000 else x,
    "and": lambda x: -x if len(x) > 5000 and len(x) % 2 == 0 else x,
    "in": lambda x: -x if len(x) in {64, 128} else x,
    "min": lambda x: x * min(len(x), 5000),
    "attribute": lambda x: -x if len(x) > WINDOW.size else x,
    "slot": lambda x: -x if len(x) > SLOTTED.size else x,
    "NumPy's integer": lambda x: -x if len(x) > WINDOW.numpy else x,
    "entry": lambda x: -x if len(x) > WINDOW.options["size"] else x,
    "get": lambda x: -x if len(x) > WINDOW.options.get("size") else x,
    "helper": lambda x: x * sign_for(len(x)),
    "int": lambda x: -x if int(x.size(0)) > 5000 else x,
    "quotient": lambda x: x + len(x) // 5000,
    "ceil": lambda x: x * math.ceil(len(x) / 5000),
    "split": lambda x: nnlite.cat([part.softmax(0) for part in x.split(5000)]),
    "chunks": in_chunks,
    "crop": lambda x: x * len(x[-5000:]),
}


@pytest.mark.parametrize("name", FAR_OUT)
def test_what_changes_only_at_a_size_that_the_code_names_is_refused(name):
    with pytest.raises(ExportError, match=r"size|dynamic axis"):
        export(FAR_OUT[name], randn(3, 3), dynamic_axes={"input": [0]})


def test_a_crop_to_a_multiple_keeps_its_own_divisor():
    check(lambda x: x[: len(x) // 64 * 64] * 2, lambda n: randn(n, 2), (96,), (125,), (550,))


def test_a_pool_into_halves_follows_a_dynamic_size():
    check(
        lambda x: F.adaptive_avg_pool2d(x, (2, 3)), lambda n: randn(1, 2, n, 7), (9,), (4,), (31,)
    )


class Stateful(nn.Module):
    def __init__(self, fails):
        super().__init__()
        self.norm, self.drop, self.seen, self.fails = nn.BatchNorm1d(3), nn.Dropout(), [], fails
        self.register_buffer("total", nnlite.ones(3))

    def forward(self, x):
        before = x * self.total
        self.total += x.sum(0)
        self.seen.append(nnlite.onnx.is_in_onnx_export())
        self.last = x.add_(1)
        y = self.drop(self.norm(before + self.total))
        return y.lgamma() if self.fails else y


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_the_inputs_and_the_random_state_are_left_alone(fails):
    model, x = Stateful(fails), nnlite.ones(2, 3)
    model.norm.eval()
    state = nnlite.get_rng_state()
    try:
        proto = export(model, x, dynamic_axes={"input": [0]})
    except ExportError:
        assert fails
    assert model.total.tolist() == [1, 1, 1] and x.tolist() == [[1] * 3] * 2
    assert (model.training, model.norm.training, model.seen) == (True, False, [])
    assert not hasattr(model, "last") and list(nnlite.get_rng_state()) == list(state)
    if not fails:
        assert_agrees(proto, model.eval(), randn(5, 3))


def test_names_keywords_and_streams():
    def model(x, *, mask, scale):
        return {"a": x * scale, "b": (mask, None, x)}

    x, mask, file = randn(2, 3), randn(2) > 0, io.BytesIO()
    axes = {"x": {0: "batch"}, "mask": {0: "batch"}}
    names = {"input_names": ["x", "mask"], "output_names": ["y"]}
    export(model, (x, {"mask": mask, "scale": 2}), file, dynamic_axes=axes, **names)
    proto = onnx.load_from_string(file.getvalue())
    assert [y.name for y in proto.graph.output] == ["y", "output_1", "output_2"]
    sizes = proto.graph.output[0].type.tensor_type.shape.dim
    assert (sizes[0].dim_param, sizes[1].dim_value) == ("batch", 3)
    assert_agrees(proto, lambda x, mask: model(x, mask=mask, scale=2), x, mask)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_axes": {"x": [0]}}, "dynamic axes for 'x'"),
        ({"dynamic_axes": {"input": [2]}}, "has 2 axes"),
        ({"dynamic_axes": {"input": {0: "n", 1: "n"}}}, "sizes 2 and 3"),
        ({"input_names": ["a", "b"]}, "a list of 1"),
        ({"input_names": ["a"], "output_names": ["a"]}, "twice"),
        ({"opset_version": 9}, "11 to"),
        ({"export_params": False}, "weights as inputs"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        export(nn.ReLU(), randn(2, 3), **options)


def test_tensors_in_an_object_are_not_built_in():
    with pytest.raises(ValueError, match="tensors in a SimpleNamespace"):
        export(lambda batch: batch.x * 2, types.SimpleNamespace(x=randn(2)))


def test_it_is_torch_onnx_and_loads_only_when_used(tmp_path):
    code = (
        "import sys, torch, torch.onnx; assert 'onnx' not in sys.modules;"
        "torch.onnx.export(torch.nn.ReLU(), torch.ones(1), 'm.onnx', do_constant_folding=True)"
    )
    subprocess.run([sys.executable, "-m", "nnlite", "run", "-c", code], cwd=tmp_path, check=True)
    assert run(tmp_path / "m.onnx", np.float32([-1]))[0] == 0

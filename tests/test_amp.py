"""autocast and GradScaler, beside PyTorch's."""

import math
import threading

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import amp, nn, train
from nnlite.utils.checkpoint import checkpoint

#: Functions of a library, a float32 matrix, and a short one such as a layer gives.
CASES = {
    "linear": lambda lib, w, x: lib.nn.functional.linear(x, w, w[0]),
    "matmul": lambda lib, w, x: w @ w,
    "bmm": lambda lib, w, x: lib.bmm(x[None], w[None]),
    "addmm": lambda lib, w, x: lib.addmm(w[0], x, w),
    "einsum": lambda lib, w, x: lib.einsum("ij,kj->ik", x, w),
    "dot": lambda lib, w, x: lib.dot(w[0], w[1]),
    "conv1d": lambda lib, w, x: lib.nn.functional.conv1d(x[None], w[..., None], w[0]),
    "attention": lambda lib, w, x: lib.nn.functional.scaled_dot_product_attention(x, w, x, w),
    "sum of both": lambda lib, w, x: x + w,
    "cat": lambda lib, w, x: lib.cat([x, w]),
    "softmax": lambda lib, w, x: x.softmax(1),
    "gelu": lambda lib, w, x: lib.nn.functional.gelu(x),
    "layer_norm": lambda lib, w, x: lib.nn.functional.layer_norm(x, (6,), w[0], w[1]),
    "group_norm": lambda lib, w, x: lib.nn.functional.group_norm(x, 2, w[0], w[1]),
    "batch_norm": lambda lib, w, x: lib.nn.functional.batch_norm(x, None, None, w[0], w[1], True),
    "cross_entropy": lambda lib, w, x: lib.nn.functional.cross_entropy(x, lib.arange(6)),
    "mse_loss": lambda lib, w, x: lib.nn.functional.mse_loss(x, w),
    "smooth_l1_loss": lambda lib, w, x: lib.nn.functional.smooth_l1_loss(x, x * 0),
    "lstsq": lambda lib, w, x: lib.linalg.lstsq(x + 9 * lib.eye(6), w).solution,
    "inv": lambda lib, w, x: lib.linalg.inv(x + 9 * lib.eye(6, dtype=x.dtype)),
    "float64": lambda lib, w, x: w.double() @ w.double(),
}


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_dtypes_values_and_gradients_are_pytorchs(case, half):
    def outcome(lib):
        values = np.random.default_rng(0).normal(size=(2, 6, 6)).astype("f4")
        w, x = (lib.tensor(each, requires_grad=True) for each in values)
        with lib.autocast("cpu", getattr(lib, half)):
            y = case(lib, w, x.to(getattr(lib, half)))
        (y.double() * lib.arange(y.numel()).reshape(y.shape).cos()).sum().backward()
        return [each.detach() for each in (y, w.grad, x.grad) if each is not None]

    for own, theirs in zip(outcome(nnlite), outcome(pytest.importorskip("torch")), strict=True):
        assert f"torch.{own.dtype}" == str(theirs.dtype)
        own, theirs = own.double().numpy(), theirs.double().numpy()
        assert np.linalg.norm(own - theirs) <= 0.02 * np.linalg.norm(theirs)


def product_dtype():
    return (nnlite.ones(2, 2) @ nnlite.ones(2, 2)).dtype.name


def test_blocks_nest_and_belong_to_their_thread():
    seen = []
    with nnlite.autocast("cpu") as block:
        seen.append(product_dtype())
        with amp.autocast("cpu", nnlite.float16), nnlite.cpu.amp.autocast():
            seen.append(product_dtype())
            with nnlite.autocast("cpu", enabled=False):
                seen.append(product_dtype())
                assert not nnlite.is_autocast_enabled("cpu")
                with pytest.raises(TypeError, match="float32 and float16"):
                    nnlite.ones(2, 2) @ nnlite.ones(2, 2).half()
                with block:
                    seen.append(product_dtype())
        with nnlite.autocast("cuda", enabled=False):
            seen.append(product_dtype())
        thread = threading.Thread(target=lambda: seen.append(product_dtype()))
        thread.start()
        thread.join()
    assert seen == ["bfloat16", "float16", "float32", "bfloat16", "bfloat16", "float32"]
    assert product_dtype() == "float32"


def test_as_a_decorator_and_after_an_error():
    assert nnlite.autocast("cpu")(product_dtype)() == "bfloat16"
    with pytest.raises(ZeroDivisionError):
        nnlite.autocast("cpu")(lambda: 1 / 0)()
    assert product_dtype() == "float32"
    with pytest.raises(TypeError, match="expected bfloat16 or float16"):
        nnlite.autocast("cpu", nnlite.int64)
    with pytest.raises(ValueError, match="expected 'cpu' or 'cuda'"):
        nnlite.autocast("gpu")


def test_a_checkpoint_runs_again_under_the_same_autocast():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0), nnlite.randn(5, 3, 8)

    def gradients(run):
        with nnlite.autocast("cpu"):
            loss = run(x)[..., 0].sum()
        return nnlite.autograd.grad(loss, [*layer.parameters()])

    expected = gradients(layer)
    nnlite.testing.assert_close(gradients(lambda x: checkpoint(layer, x)), expected, rtol=0, atol=0)


def test_running_statistics_keep_their_digits():
    norm, x = nn.BatchNorm1d(3, momentum=1.0), nnlite.randn(50, 3).bfloat16()
    with nnlite.autocast("cpu"):
        assert norm(x).dtype == nnlite.bfloat16
        assert norm.eval()(x).dtype == nnlite.bfloat16
    nnlite.testing.assert_close(norm.running_var, x.float().var(0))


@pytest.mark.parametrize(("cast_inputs", "name"), [(None, "bfloat16"), (nnlite.float32, "float32")])
def test_a_function_of_ones_own(cast_inputs, name):
    seen = []

    class Square(nnlite.autograd.Function):
        @staticmethod
        @amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(product_dtype())
            return grad

    with nnlite.autocast("cpu"):
        y = Square.apply(nnlite.ones(2, 2, requires_grad=True).bfloat16())
    y.sum().backward()
    assert [y.dtype.name, *seen] == [name, name]


def test_the_scaler_takes_pytorchs_steps():
    def history(lib):
        weight = lib.ones(2, 2, requires_grad=True)
        optimizer, found = lib.optim.SGD([weight], 0.01), []
        scaler = lib.amp.GradScaler("cpu", growth_interval=3)
        for step in range(14):
            optimizer.zero_grad()
            with lib.autocast("cpu", lib.float16):
                loss = (weight @ lib.ones(2, 2)).float().sum() * (math.nan if step == 9 else 1)
            scaler.scale(loss).backward()
            if step % 2:
                scaler.unscale_(optimizer)
                lib.nn.utils.clip_grad_norm_([weight], 1)
            scaler.step(optimizer)
            scaler.update()
            state, scaler = scaler.state_dict(), lib.amp.GradScaler("cpu")
            scaler.load_state_dict(state)
            found.append((state, round(weight.sum().item(), 4)))
        return found

    assert history(nnlite) == history(pytest.importorskip("torch"))


def test_the_scaler_refuses_steps_out_of_order():
    weight, scaler = nnlite.ones(2, requires_grad=True), amp.GradScaler("cpu")
    optimizer = nnlite.optim.SGD([weight], 1)
    with pytest.raises(RuntimeError, match="Call step"):
        scaler.update()
    scaler.scale([weight.sum()])[0].backward()
    scaler.step(optimizer)
    for again in scaler.step, scaler.unscale_:
        with pytest.raises(RuntimeError, match="Call update"):
            again(optimizer)
    assert weight.tolist() == [0, 0]


@pytest.mark.parametrize("half", [nnlite.bfloat16, nnlite.float16], ids=str)
def test_the_trainer_takes_short_scores(half):
    x, model = nnlite.randn(40, 3), nn.Linear(3, 3)
    batches = nnlite.data.DataLoader(nnlite.data.TensorDataset(x, x.argmax(1)), 8)

    @nnlite.autocast("cpu", half)
    def forward(model, batch):
        return train.Result(F.cross_entropy(y := model(batch[0]), batch[1]), y, batch[1])

    metrics = {"accuracy": train.Accuracy(), "top": train.RecallAtK(2)}
    optimizer = nnlite.optim.Adam(model.parameters(), 0.1)
    trainer = train.Trainer(model, forward=forward, optimizer=optimizer, metrics=metrics)
    trainer.fit(batches, epochs=10)
    assert trainer.evaluate(batches)["accuracy"] > 0.8
    ones = nnlite.ones(5000, 2, dtype=half)
    assert train.MSE()(ones * 9, ones) == 64


def test_a_net_learns_as_well_as_in_float32():
    def final_loss(enabled):
        nnlite.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 4))
        x, optimizer = nnlite.randn(50, 8), nnlite.optim.Adam(model.parameters(), 0.003)
        for _ in range(40):
            optimizer.zero_grad()
            with nnlite.autocast("cpu", enabled=enabled):
                loss = F.cross_entropy(model(x), x[:, :4].argmax(1))
                loss.backward()
            optimizer.step()
        return loss.item()

    assert final_loss(True) == pytest.approx(final_loss(False), rel=0.02)

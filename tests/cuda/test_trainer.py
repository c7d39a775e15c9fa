"""The Trainer, the loader and the command on the GPU."""

import json

import numpy as np
import pytest

import nnlite
from nnlite import cli, distributed, nn, train
from nnlite.data import DataLoader, TensorDataset
from tests.cuda import emulator, machine
from tests.cuda.harness import download
from tests.cuda.models import build, samples
from tests.kernels.harness import kernels_off
from tests.train.runs import On, table

each_model = pytest.mark.parametrize("name", ["cnn", "lstm"])

#: The most launches, and copies within the device, for a step with its batch, clipping and logs.
BUDGETS = {"cnn": (69, 0), "lstm": (80, 6)}


def run(name, device, data=None, **options):
    """A trainer, and a shuffling loader of 6 batches."""
    model, optimizer = build(name, device)
    options = {"metrics": [train.Accuracy()], "clip_norm": 1, "verbose": False} | options
    trainer = train.Trainer(model, nn.CrossEntropyLoss(), optimizer, **options)
    dataset = TensorDataset(*data or samples(name, 48))
    return trainer, DataLoader(dataset, 8, shuffle=True, device=device)


def weights(trainer):
    return np.concatenate([download(x) for x in trainer.model.state_dict().values()], axis=None)


def logged_losses(folder):
    return [float(row["loss"]) for row in table(folder / "steps.csv")]


@each_model
def test_a_run_logs_the_figures_of_the_cpu(name, tmp_path):
    def fit(device):
        trainer, batches = run(name, device, out=tmp_path / device)
        return trainer.fit(batches, batches, epochs=2), trainer.predict(batches)

    with kernels_off():
        expected, outputs = fit("cpu")
    found, predicted = fit("cuda")
    assert len(logged_losses(tmp_path / "cpu")) == 12
    np.testing.assert_allclose(*(logged_losses(tmp_path / d) for d in ("cuda", "cpu")), 0, 1e-4)
    assert found == pytest.approx(expected | {"seconds": found["seconds"]}, abs=1e-4)
    np.testing.assert_allclose(predicted.numpy(), outputs.numpy(), 0, 1e-3)


@pytest.mark.parametrize("name", ["cnn", "residual"])
def test_data_parallelism_on_one_rank_logs_the_figures_of_the_cpu(name, tmp_path):
    try:
        distributed.get_rank()
    except ImportError:
        machine.skip_or_fail("MPI")

    def fit(device):
        team = distributed.DataParallel(batches_per_update=2)
        trainer, batches = run(name, device, out=tmp_path / device, distributed=team)
        return trainer.fit(batches, batches, epochs=1) | {"seconds": 0}

    with kernels_off():
        expected = fit("cpu")
    assert fit("cuda") == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(*(logged_losses(tmp_path / d) for d in ("cuda", "cpu")), 0, 1e-4)


@machine.emulated_only
@each_model
def test_no_step_touches_the_host(name, tmp_path):
    seen = []
    spy = On(step=lambda trainer: seen.append(emulator.state.counts.copy()))
    trainer, batches = run(name, "cuda", out=tmp_path, verbose=True, callbacks=[spy])
    trainer.fit(batches, epochs=1)
    used, (launches, copies) = seen[5] - seen[1], BUDGETS[name]
    assert used.keys() <= {"launches", "copies"}, used
    assert used["launches"] <= 4 * launches and used["copies"] <= 4 * copies, used


@machine.emulated_only
def test_the_loader_uploads_the_data_once_and_the_order_once_an_epoch():
    _, batches = run("cnn", "cuda")
    for uploads in (3, 1):
        with emulator.counting() as used:
            assert all(x.is_cuda and y.is_cuda for x, y in batches)
        assert (used["uploads"], used["waits"]) == (uploads, 0)


def test_a_seed_gives_the_same_weights_and_shuffles():
    (on_cpu, host_batches), (on_gpu, batches) = run("cnn", "cpu"), run("cnn", "cuda")
    np.testing.assert_array_equal(weights(on_gpu), weights(on_cpu))

    def two_epochs(loader):
        nnlite.manual_seed(1)
        return [x.tolist() for _ in range(2) for x, _ in loader]

    assert two_epochs(batches) == two_epochs(host_batches)


@pytest.mark.parametrize(("first", "then"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")])
def test_a_checkpoint_resumes_on_either_device(first, then, tmp_path):
    unbroken, batches = run("cnn", "cuda")
    unbroken.fit(batches, steps=8)
    for device, steps in [(first, 4), (then, 8)]:
        trainer, batches = run("cnn", device, out=tmp_path)
        trainer.fit(batches, steps=steps, resume=True)
    tolerance = 0 if first == then else 1e-4
    np.testing.assert_allclose(weights(trainer), weights(unbroken), 0, tolerance)


def test_a_nan_stops_the_run_at_its_step_with_the_weights_of_before(tmp_path):
    x, labels = samples("cnn", 48)
    _, batches = run("cnn", "cpu")
    x[list(batches.batches(0))[2][0][0]] = np.nan
    before, batches = run("cnn", "cuda", (x, labels))
    before.fit(batches, steps=2)
    trainer, batches = run("cnn", "cuda", (x, labels), out=tmp_path)
    with pytest.raises(train.NonFiniteError, match="step 3: the loss is not finite"):
        trainer.fit(batches, epochs=1)
    np.testing.assert_array_equal(weights(trainer), weights(before))
    assert len(logged_losses(tmp_path)) == 2
    assert not list(tmp_path.glob("*.safetensors"))


def test_a_bad_label_stops_the_run_before_anything_is_saved(tmp_path):
    x, labels = samples("cnn", 48)
    labels[5] = 10
    trainer, batches = run("cnn", "cuda", (x, labels), out=tmp_path)
    with pytest.raises(IndexError, match="cross_entropy: label 10 is out of range"):
        trainer.fit(batches, epochs=1)
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("metrics", "loss"),
    [
        (
            [train.ErrorRate(), train.RecallAtK(1), train.MRRAtK(2), train.ROCAUC()],
            nn.CrossEntropyLoss,
        ),
        (
            [train.MSE(), train.R2(), train.PSNR(), train.SquaredCorrelation()],
            nn.MSELoss,
        ),
    ],
)
def test_metrics_and_accumulation_give_the_figures_of_the_cpu(metrics, loss):
    def fit(device):
        nnlite.manual_seed(0)
        x, model = nnlite.randn(16, 2), nn.Linear(2, 2).to(device)
        batches = DataLoader(TensorDataset(x, x.flip(1) if loss is nn.MSELoss else x.argmax(1)), 4)
        optimizer, each = nnlite.optim.SGD(model.parameters(), 0.1), train.SampleLosses(16)
        options = {"accumulate": 2, "callbacks": [each], "verbose": False}
        trainer = train.Trainer(model, loss(reduction="none"), optimizer, metrics, **options)
        return (
            trainer.fit(batches, batches, epochs=1) | {"seconds": 0} | dict(enumerate(each.values))
        )

    assert fit("cuda") == pytest.approx(fit("cpu"), abs=1e-5)


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_the_command_trains_and_predicts_on_the_gpu(device, tmp_path, capsys):
    def command(*words):
        assert not cli.main([str(word) for word in words])
        return capsys.readouterr()

    def summary(folder):
        return json.loads((tmp_path / folder / "summary.json").read_text())

    x, labels = samples("mlp", 60)
    np.savez(data := tmp_path / "data.npz", x=x.reshape(60, -1), y=labels)
    training = "train", data, "--model", "mlp", "--epochs", 2, "--out"
    command(*training, tmp_path / "cpu")
    said = command(*training, tmp_path / "gpu", "--device", device).err
    assert "Using cuda" in said and nnlite.cuda.get_device_name() in said
    assert summary("gpu")["device"] == "cuda"
    assert summary("gpu")["test_loss"] == pytest.approx(summary("cpu")["test_loss"], abs=1e-3)
    classes = [
        [row.split(",")[0] for row in command("predict", tmp_path / "gpu", data, *more).out.split()]
        for more in ([], ["--device", device])
    ]
    assert classes[0] == classes[1] and len(classes[0]) >= 60

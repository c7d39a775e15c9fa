from pathlib import Path

import numpy as np
import pytest

import nnlite
import sequence_regression as script
from nnlite import train
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run

INPUTS, TARGETS = script.synthetic(sequences=40, frames=6, bands=16)


@pytest.fixture(autouse=True)
def sequences(in_an_empty_folder):
    np.savez_compressed("face.npz", inputs=INPUTS, targets=TARGETS)


def test_it_learns_from_a_file():
    summary = run(script, "face.npz", "--steps", 120, "--loss", "weighted", pictures=True)
    assert summary["test_r2"] > 0.4 and summary["note"] is None
    assert Path("run/tracks.png").exists()


def test_without_data_it_says_that_the_signal_is_synthetic():
    assert "synthetic" in run(script, "--steps", 1)["note"]


def test_it_resumes_and_evaluates():
    np.savez("face.npz", inputs=INPUTS[..., 0], targets=TARGETS)
    assert_resumes_and_evaluates(script, ["."], "--head", "bilstm", steps=8, stop_at=3)


@pytest.mark.parametrize("freeze", [False, True])
def test_an_encoder_is_loaded_and_may_be_frozen(freeze):
    run(script, "face.npz", "--steps", 3, out="first")
    flags = ["--encoder", "first/last.safetensors", "--head", "dense", "--seed", 1]
    run(script, "face.npz", "--steps", 2, *flags, *["--freeze"] * freeze)
    run(script, "face.npz", "--steps", 4, "--resume")
    first, second = (train.read_checkpoint(f"{x}/last.safetensors") for x in ("first", "run"))
    names = [name for name in first["model"] if name.startswith("encoder.")]
    assert any("running_mean" in name for name in names)
    assert {nnlite.equal(first["model"][x], second["model"][x]) for x in names} == {freeze}


def test_a_frozen_encoder_must_come_from_a_run_that_fits():
    assert "expected --encoder" in refusal(script, "face.npz", "--freeze")
    run(script, "face.npz", "--steps", 1, out="first")
    np.savez("face.npz", inputs=INPUTS[:, :, :5], targets=TARGETS)
    assert "--encoder was" in refusal(script, "face.npz", "--encoder", "first/last.safetensors")


@pytest.mark.parametrize(
    "flags", [*(f"--head {x}" for x in ("dense", *script.RECURRENT)), "--head gru --freeze"]
)
def test_it_matches_torch(flags):
    args = script.parse(flags.split())
    assert_matches_torch(
        script,
        lambda script: script.build_model(args, 16, 3, 4),
        (INPUTS[:3], TARGETS[:3], 1 / TARGETS.std((0, 1))),
        lambda script, model, batch: script.batch_loss(model, batch[:2], batch[2], sparsity=0.1),
    )


def test_the_loss_is_the_weighted_error_plus_the_mean_output():
    batch, weights = (nnlite.tensor([[0.5, 0.25]]), nnlite.zeros(1, 2)), nnlite.tensor([2.0, 8.0])
    assert script.batch_loss(lambda x: x, batch, weights, 4).loss.item() == (1 + 4) / 2 + 4 * 0.375


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": INPUTS, "y": TARGETS}, "holds x, y, expected inputs and targets"),
        ({"inputs": INPUTS, "targets": TARGETS[1:]}, "targets of shape (39, 6, 4)"),
        ({"inputs": INPUTS * np.nan, "targets": TARGETS}, "not a finite number"),
        ({"inputs": INPUTS, "targets": np.full_like(TARGETS, 100)}, "targets from 100 to 100"),
    ],
)
def test_other_arrays_are_refused(arrays, message):
    np.savez("face.npz", **arrays)
    assert message in refusal(script, "face.npz")


def test_inputs_far_from_zero_keep_their_digits():
    x, y = script.synthetic(sequences=10, frames=4)
    np.savez("far.npz", inputs=x.astype(float) + 1.7e9, targets=y)
    read, _ = script.read_sequences(Path("far.npz"))
    np.testing.assert_allclose(read - 1.7e9, x, atol=1e-6)

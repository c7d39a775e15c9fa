import gzip
from pathlib import Path

import numpy as np
import pytest

import mnist
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run


def write_idx(path, array):
    content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    content += array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


@pytest.fixture
def folder(tmp_path):
    """Noise, with a bright row whose place is the class."""
    random = np.random.default_rng(0)
    for split, size, suffix in [("train", 240, ".gz"), ("t10k", 40, "")]:
        labels, images = np.arange(size) % 10, random.integers(80, size=(size, 28, 28))
        images[np.arange(size), 2 * labels + 4] = 255
        labels[0] = 1  # One that every model gets wrong.
        write_idx(tmp_path / f"{split}-images-idx3-ubyte{suffix}", images)
        write_idx(tmp_path / f"{split}-labels-idx1-ubyte{suffix}", labels)
    return tmp_path


def test_it_learns_and_reports(folder, capsys):
    summary = run(mnist, folder, "--model", "small", "--steps", 60, "--lr", 5e-3, pictures=True)
    assert summary["test_accuracy"] == summary["baseline"]["test_accuracy"] == 39 / 40
    printed = capsys.readouterr().out
    assert "test_accuracy 0.9750  (nearest mean image: 0.9750)" in printed
    assert "a sample of 240 training images" in printed
    assert {"curves.png", "mistakes.png"} <= {path.name for path in Path("run").iterdir()}


def test_it_resumes_and_evaluates(folder):
    flags = ["--model", "3x3x2 pool 16 dropout", "--batch-size", 16]
    assert_resumes_and_evaluates(mnist, [folder], *flags, steps=6, stop_at=3)


@pytest.mark.parametrize(("name", "size"), [("small", 79510), ("mlp", 1863690), ("cnn", 3274634)])
def test_the_models_have_their_published_sizes(name, size):
    model = mnist.build_model(mnist.parse(["--model", name]))
    assert sum(parameter.numel() for parameter in model.parameters()) == size


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", [*mnist.MODELS, "3x2x4 1x5x3 20 dropout 12 dropout"])
def test_it_matches_torch(name):
    args = mnist.parse(["--model", name])
    assert_matches_torch(
        mnist,
        lambda script: script.build_model(args),
        (np.random.default_rng(0).random((3, 1, 28, 28)), [3, 0, 9]),
        lambda script, model, batch: script.batch_loss(model, batch, args.smoothing),
    )


def test_the_original_starts_from_a_truncated_normal():
    layer = mnist.build_model(mnist.parse(["--original", "--model", "small"]))[1]
    assert layer.weight.abs().max().item() == pytest.approx(0.2, abs=1e-3)
    assert layer.weight.std().item() == pytest.approx(0.088, abs=1e-3)
    np.testing.assert_allclose(layer.bias, 0.1)


@pytest.mark.parametrize("text", ["resnet", "64 3x3x8", "3x3", "0", "pool " * 5])
def test_a_bad_description_is_refused(text, capsys):
    refusal(mnist, "--model", text)
    assert f"got {text!r}, expected one of small, mlp, cnn" in capsys.readouterr().err


def test_other_images_are_refused(folder):
    write_idx(folder / "t10k-images-idx3-ubyte", np.zeros((40, 8, 8)))
    assert "got images of shape (40, 8, 8)" in refusal(mnist, folder)

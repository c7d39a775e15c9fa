"""examples/resnet18.py, with its published weights."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nnlite

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/resnet18.py")))


def downloaded(source):
    try:
        return example.download(*source)
    except (ImportError, OSError) as error:
        if os.environ.get("NNLITE_REQUIRE_ORACLE"):
            raise
        pytest.skip(f"cannot download {source[0]}: {error}")


@pytest.fixture
def photo(tmp_path):
    """Smooth patches of colour, wider than they are tall."""
    pil = pytest.importorskip("PIL.Image")
    patches = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    pil.fromarray(patches).resize((400, 300)).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def pytorch_logits(images):
    """The same network in PyTorch, from weights that nnlite has not touched."""
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    state, F = load_file(downloaded(example.WEIGHTS)), torch.nn.functional

    def convolve(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        parts = (state[f"{norm}.{p}"] for p in ["running_mean", "running_var", "weight", "bias"])
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *parts)

    x = F.max_pool2d(convolve(torch.tensor(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for at in (f"layer{stage}.{block}" for stage in "1234" for block in "01"):
        stride = 2 if f"{at}.downsample.0.weight" in state else 1
        y = convolve(x, f"{at}.conv1", f"{at}.bn1", stride).relu()
        skip = x if stride == 1 else convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", 2)
        x = (convolve(y, f"{at}.conv2", f"{at}.bn2") + skip).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()


def test_the_logits_match_pytorchs(photo):
    image = example.read_image(photo)
    images = nnlite.stack([image, nnlite.randn_like(image)])
    expected = pytorch_logits(images.numpy())
    with nnlite.no_grad():
        np.testing.assert_allclose(example.pretrained()(images), expected, rtol=0, atol=1e-4)


def test_the_command_names_a_drawing_of_a_crossword(tmp_path, capsys):
    pil = pytest.importorskip("PIL.Image")
    downloaded(example.WEIGHTS), downloaded(example.NAMES)
    cells = np.random.default_rng(0).random((13, 13)) < 0.75
    grid = np.kron(cells, np.pad(np.ones((18, 18), bool), 1))
    pil.fromarray(grid).save(tmp_path / "grid.png")
    example.main([str(tmp_path / "grid.png")])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 5 and "crossword" in lines[0]


def test_a_file_that_is_no_image_is_refused_by_name(tmp_path, capsys):
    pytest.importorskip("PIL")
    (tmp_path / "page.jpg").write_text("<html>")
    with pytest.raises(SystemExit, match="1"):
        example.main([str(tmp_path / "page.jpg")])
    assert "page.jpg" in capsys.readouterr().err

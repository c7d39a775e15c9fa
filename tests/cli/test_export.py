import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.onnx_export.support import run


def metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def assert_same_classes(command, data, samples):
    printed = command(f"predict run {data}").rows[1:]
    chances, chosen = run("run/model.onnx", samples)
    assert [metadata("run/model.onnx")["classes"][i] for i in chosen] == [row[0] for row in printed]
    np.testing.assert_allclose(chances.max(1), [float(row[1]) for row in printed], atol=1e-4)


def test_a_table_with_a_column_far_from_zero(nnlite_command, pets):
    nnlite_command("train pets.csv --label kind --ignore id --out run --epochs 1")
    assert "float64 of shape (batch, 3)" in nnlite_command("export run").err
    assert metadata("run/model.onnx")["columns"] == ["height", "weight", "legs"]
    samples = np.array(pets[1:])[:, [1, 3, 4]].astype(float)
    assert_same_classes(nnlite_command, "pets.csv", samples)


@pytest.mark.parametrize(("shape", "dtype"), [((9, 10), "u1"), ((9, 7, 3), "f4"), ((64,), "f4")])
def test_images(nnlite_command, shape, dtype):
    x = np.random.default_rng(0).uniform(0, 25 * (np.arange(shape[-1]) % 9 + 1), (40, *shape))
    np.savez("all.npz", x=x.astype(dtype), y=np.arange(40) % 3)
    nnlite_command("train all.npz --model cnn --test all.npz --out run --epochs 1")
    assert nnlite_command("export run").status == 0
    assert_same_classes(nnlite_command, "all.npz", x.astype(dtype).astype("f4"))


def test_a_target_far_from_zero(nnlite_command):
    x = np.arange(60, dtype="f4")[:, None]
    np.savez("all.npz", x=x, y=1.7e9 + np.arange(60) / 8)
    nnlite_command("train all.npz --test all.npz --out run --epochs 1")
    assert nnlite_command("export run --out times.onnx").status == 0
    printed = np.array(nnlite_command("predict run all.npz").rows[1:], float)[:, 0]
    np.testing.assert_allclose(run("times.onnx", x)[0], printed, 0, 1e-4)


def test_a_folder_from_version_1_and_an_older_file(nnlite_command):
    shutil.copytree(Path(__file__).parent / "version_1", ".", dirs_exist_ok=True)
    (old := Path("run/model.onnx")).write_text("kept")
    assert "--overwrite" in nnlite_command("export run").error and old.read_text() == "kept"
    assert "no model.safetensors" in nnlite_command("export .").error
    assert nnlite_command("export run --overwrite").status == 0
    table = np.genfromtxt("rides.csv", delimiter=",", names=True)
    x = np.stack([table[name] for name in metadata(old)["columns"]], 1).astype("f4")
    expected = np.loadtxt("after_2_epochs.csv", skiprows=1)
    np.testing.assert_allclose(run(old, x)[0], expected, rtol=1e-4)

"""A number that is far from 0, such as a time, trains as its small part alone does."""

from pathlib import Path

import numpy as np
import pytest

SMALL = np.arange(200) % 50


def write(name, x, y):
    if name.endswith("npz"):
        np.savez(name, x=x[:, None], y=y)
    else:
        Path(name).write_text("x,y\n" + "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True)))


def predictions(command, name, x, y, options=""):
    write(name, x, y)
    label = "--label y" * name.endswith("csv")
    line = f"train {name} {label} --test {name} --out run --overwrite --batch-size 8 {options}"
    assert command(line).status == 0
    return np.array(command(f"predict run {name}").rows[1:], float)


@pytest.mark.parametrize("name", ["data.csv", "data.npz"])
@pytest.mark.parametrize(("offset", "unit"), [(1_700_000_000, 1), (17 * 10**14, 1), (48.85, 1e-7)])
def test_an_input(nnlite_command, name, offset, unit):
    alone = predictions(nnlite_command, name, SMALL, SMALL // 25)
    shifted = predictions(nnlite_command, name, offset + unit * SMALL, SMALL // 25)
    assert (alone[:, 0] == SMALL // 25).mean() > 0.95
    np.testing.assert_allclose(shifted[:, 1], alone[:, 1], atol=0.02)


@pytest.mark.parametrize("options", ["", "--task regress"])
def test_a_target(nnlite_command, options):
    alone = predictions(nnlite_command, "data.csv", SMALL, SMALL / 8, options)
    shifted = predictions(nnlite_command, "data.csv", SMALL, 1.7e9 + SMALL / 8, options)
    assert np.abs(alone[:, 0] - SMALL / 8).mean() < 0.8  # Always guessing the mean gives 1.56.
    np.testing.assert_allclose(shifted - 1.7e9, alone, atol=1e-3)


def test_a_value_too_large_to_scale_is_refused_before_training(nnlite_command):
    write("data.csv", SMALL, SMALL * 1e200)
    assert "beyond ±1e+150" in nnlite_command("train data.csv --label y").error

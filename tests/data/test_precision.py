"""A table is float32 unless that would blur a column."""

import numpy as np
import pytest

from nnlite import data


def read(tmp_path, column, **options):
    (tmp_path / "table").write_text("x,y\n" + "".join(f"{x},{x}\n" for x in column))
    return data.read_table(tmp_path / "table", "y", task="regress", **options)


@pytest.mark.parametrize(
    "column",
    [
        [1_700_000_000 + s for s in range(50)],
        [0, 2**24, 2**24 + 1],
        [48.856613, 48.856614, 48.856619],
        [1e-50, 2e-50],
    ],
)
def test_close_values_stay_apart(tmp_path, caplog, column):
    table = read(tmp_path, column)
    assert table.features[:, 0].tolist() == table.labels.tolist() == column
    assert "would blur column 1" in caplog.text
    assert read(tmp_path, column, dtype=np.float32).features.dtype == np.float32


@pytest.mark.parametrize("column", [[0.1] * 3, [0.1, 0.25, 1 / 3], [582_658, 38_332_521, 7]])
def test_ordinary_values_are_float32(tmp_path, column):
    table = read(tmp_path, column)
    assert table.features.dtype == table.labels.dtype == np.float32
    np.testing.assert_array_equal(table.features[:, 0], np.float32(column))

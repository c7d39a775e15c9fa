import csv
import io
from typing import NamedTuple

import numpy as np
import pytest

from nnlite.cli import main
from nnlite.data import named
from nnlite.runs import models
from tests.data.support import idx_bytes


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.reader(io.StringIO(self.out)))

    @property
    def error(self):
        """The one line that a failed command ends with."""
        assert self.status != 0 and self.out == "" and self.err.count("nnlite: error: ") == 1
        last = self.err.splitlines()[-1]
        assert last.startswith("nnlite: error: ")
        return last


@pytest.fixture
def nnlite_command(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder, with narrow models and no addresses."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(models, "_HIDDEN", 32)
    monkeypatch.setattr(models, "_NARROW", 128)
    monkeypatch.setenv("NNLITE_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("NNLITE_DATA_URL", raising=False)
    for name, source in named.SOURCES.items():
        monkeypatch.setitem(named.SOURCES, name, source._replace(url="nowhere/"))

    def run(line, *more):
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def pets(tmp_path):
    """pets.csv, whose kind shows only once its columns are standardised. Returns its rows."""
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=200)
    heights = 5000 + (kinds == 1) + rng.normal(0, 0.05, 200)
    weights = 1e-4 * ((kinds == 2) + rng.normal(0, 0.05, 200))
    rows = [["id", "height", "kind", "weight", "legs"]] + [
        [f"pet {i}", f"{height:.4f}", ["cat", "dog", "émeu"][kind], f"{weight:.4e}", "4"]
        for i, (height, kind, weight) in enumerate(zip(heights, kinds, weights, strict=True))
    ]
    (tmp_path / "pets.csv").write_text("".join(",".join(row) + "\n" for row in rows), "utf-8")
    return rows


@pytest.fixture
def stripes(tmp_path):
    """An IDX folder whose labels say which row is bright. Returns its test part."""
    rng = np.random.default_rng(0)
    (tmp_path / "stripes").mkdir()
    for split, count in (("train", 96), ("t10k", 30)):
        labels = rng.choice(np.uint8([3, 5, 7]), count)
        images = rng.integers(50, size=(count, 9, 10), dtype="u1")
        images[np.arange(count), labels] = 255
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            (tmp_path / "stripes" / f"{split}-{name}-ubyte").write_bytes(idx_bytes(array))
    return images, labels

"""The evening's reading is short, is in order, and is what a CNN's training step runs."""

import ast
import collections
import re
import sys
from pathlib import Path

import nnlite
from nnlite import nn

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("\n## ")[1]
LESSON = [ROOT / path for path in re.findall(r"^\| `(\S+\.py)`", TABLE, re.MULTILINE)]


def lines_of_a_step():
    """How many distinct lines of each of nnlite's files one step runs."""
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)),
    )
    optimizer = nnlite.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    x, labels, seen = nnlite.randn(2, 1, 8, 8), nnlite.tensor([0, 2]), set()

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    def trace(frame, event, _):
        if event == "line":
            seen.add((Path(frame.f_code.co_filename), frame.f_lineno))
        return trace

    step()
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        step()
    finally:
        sys.settrace(before)
    return collections.Counter(path for path, _ in seen if path.is_relative_to(ROOT / "nnlite"))


def test_the_lesson_is_short():
    assert 0 < sum(len(path.read_bytes().splitlines()) for path in LESSON) <= 1600


def test_the_lesson_holds_two_thirds_of_a_step(monkeypatch):
    monkeypatch.setattr("nnlite_kernels.settings.enabled", False)
    counts = lines_of_a_step()
    assert 3 * sum(counts[path] for path in LESSON) >= 2 * counts.total(), counts


def test_no_file_of_the_lesson_imports_a_later_one():
    for i, path in enumerate(LESSON):
        later = {".".join(x.relative_to(ROOT).with_suffix("").parts) for x in LESSON[i + 1 :]}
        for line in ast.parse(path.read_bytes()).body:
            if isinstance(line, ast.ImportFrom):
                named = {line.module, *(f"{line.module}.{x.name}" for x in line.names)}
                assert not named & later, path

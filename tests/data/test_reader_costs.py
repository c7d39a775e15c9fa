"""A reader's work grows no faster than what the file holds. Work is counted, and never timed."""

import gzip
import sys

import numpy as np
import pytest

from nnlite import data
from nnlite.data import files


def work(function):
    """The number of lines of Python that it runs."""
    count, before = 0, sys.gettrace()

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("name", ["c{}", "same"])
def test_many_columns(tmp_path, monkeypatch, name):
    compared = []  # `max` runs no Python, so its items are counted apart.
    monkeypatch.setattr(
        "nnlite.data.layout.max",
        lambda x, *more, **key: max(x, *more, **key) if more else max(note(x), **key),
        raising=False,
    )

    def note(items):
        compared.extend(items := list(items))
        return items

    def cost(count):
        names = [name.format(i) for i in range(count)]
        (tmp_path / "wide").write_text("\n".join([",".join(names), *[",".join("7" * count)] * 2]))
        compared.clear()
        return np.array(
            [work(lambda: data.read_table(tmp_path / "wide", columns=names)), len(compared)]
        )

    assert (cost(500) < 11 * cost(50)).all()


@pytest.mark.parametrize("blank", ["\n", "\r\n", " \t\n", ",\n"])
@pytest.mark.parametrize("form", ["1,2\n3,4\n{}", '1,2\n{}"3","4" \n', "a,b\n{}1,2\n3,4"])
def test_many_blank_lines(tmp_path, blank, form):
    path = tmp_path / "table"
    path.write_bytes(gzip.compress(form.format(blank * 2**18).encode(), 1))
    assert work(lambda: data.read_table(path)) < 2**17
    assert data.read_table(path).features.tolist() == [[1, 2], [3, 4]]


def test_lines_keep_their_numbers_across_blank_ones(tmp_path):
    (tmp_path / "table").write_text("\n" * 100_000 + "1,2\n" + "\n" * 100_000 + "3,4\n\n\n5,x\n")
    with pytest.raises(ValueError, match="line 200005, column 2"):
        data.read_table(tmp_path / "table", skip_rows=70_000)


def test_blank_lines_among_word_vectors(tmp_path):
    (tmp_path / "words").write_text("a 1 2\n" + "\n" * 2**18 + "b 3 4\n")
    assert work(lambda: data.read_word_vectors(tmp_path / "words")) < 2**14


def test_an_idx_header_over_the_limit_is_refused_from_the_first_blocks(tmp_path, monkeypatch):
    header = b"\0\0\x08\x01" + (2**31).to_bytes(4, "big")
    (tmp_path / "idx").write_bytes(gzip.compress(header) + gzip.compress(bytes(files.BLOCK)) * 64)
    reads, read = [], gzip.GzipFile.read
    monkeypatch.setattr(gzip.GzipFile, "read", lambda file, n: reads.append(n) or read(file, n))
    with pytest.raises(ValueError, match="more than the limit"):
        data.read_idx(tmp_path / "idx", max_bytes=2**30)
    assert sum(reads) < 3 * files.BLOCK

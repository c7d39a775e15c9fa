"""Pretrained word vectors in GloVe's and word2vec's text formats: a word and its numbers a line."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import IO, Literal, NamedTuple

import numpy as np

from nnlite.core.device import Array
from nnlite.core.files import PathLike
from nnlite.core.random import Generator, next_stream
from nnlite.data.cells import is_number
from nnlite.data.files import MAX_BYTES, TextFile, check_size, numbered_lines

_Line = tuple[int, list[str]]


class WordVectors(NamedTuple):
    """Row i of the float32 `vectors` belongs to `words[i]`. `found[i]` is False if it was drawn."""

    words: list[str]
    vectors: Array
    found: Array


def read_word_vectors(
    path: PathLike,
    vocabulary: Iterable[str] | None = None,
    *,
    covariance: Literal["diagonal", "full"] = "diagonal",
    generator: Generator | None = None,
    encoding: str | None = None,
    max_bytes: int = MAX_BYTES,
) -> WordVectors:
    """Vectors for the words of `vocabulary`, in its order, or for every word in the file.

    A word that the file lacks draws its vector from a normal distribution with the mean and the
    per-dimension deviation of the vocabulary's other words, or with their "full" covariance.
    """
    if covariance not in ("diagonal", "full"):
        raise ValueError(
            f"read_word_vectors: got covariance={covariance!r}, expected 'diagonal' or 'full'"
        )
    if isinstance(vocabulary, str):
        raise TypeError("read_word_vectors: got one string as the vocabulary, expected its words")
    wanted = None if vocabulary is None else list(vocabulary)
    source = TextFile(path, "word vectors as text", encoding, max_bytes)
    rows, vectors = _read(source, None if wanted is None else set(wanted))
    if wanted is None:
        return WordVectors(list(rows), vectors, np.ones(len(rows), bool))
    if not rows:
        raise ValueError(f"{path} has none of the vocabulary's {len(wanted)} words")
    places = np.array([rows.get(word, -1) for word in wanted])
    found, chosen = places >= 0, vectors[places]
    if not found.all():
        stream, mean = next_stream(generator), vectors.mean(0, np.float64)
        if covariance == "full":
            spread = np.atleast_2d(np.cov(vectors, rowvar=False, bias=True))
            chosen[~found] = stream.multivariate_normal(mean, spread, (~found).sum(), method="eigh")
        else:
            chosen[~found] = stream.normal(mean, vectors.std(0, np.float64), chosen[~found].shape)
    return WordVectors(wanted, chosen, found)


def _read(source: TextFile, wanted: set[str] | None) -> tuple[dict[str, int], Array]:
    """Each wanted word's row, and the rows. Of a word that is listed twice, the first counts."""
    with source.open() as text:
        lines = _split(text)
        head = list(itertools.islice(lines, 20))
        claimed, size = _read_header(source, head)
        most = min(source.lines, source.characters // (2 * size), len(wanted or ()) or source.lines)
        check_size(f"{source.path}: its vectors need", most * size * 4, source.max_bytes)
        rows: dict[str, int] = {}
        vectors, count = np.empty((most, size), np.float32), 0
        for number, pieces in itertools.chain(head, lines):
            # Some of GloVe's words have spaces in them, but none of those ends in a number.
            if len(pieces) <= size or (len(pieces) > size + 1 and is_number(pieces[-size - 1])):
                raise ValueError(
                    f"{source.path}, line {number}: got {len(pieces) - 1} values after "
                    f"{pieces[0][:40]!r}, expected {size}"
                )
            word, count = " ".join(pieces[:-size]), count + 1
            if word not in rows and (wanted is None or word in wanted):
                vectors[len(rows)] = _vector(f"{source.path}, line {number}", pieces, size)
                rows[word] = len(rows)
    if claimed not in (None, count):
        raise ValueError(f"{source.path}: its header gives {claimed:,} words, but it has {count:,}")
    return rows, vectors[: len(rows)]


def _split(text: IO[str]) -> Iterator[_Line]:
    for number, line in numbered_lines(text, " \t"):
        # Not `split()`: a no-break space, for one, can be a word.
        if pieces := list(filter(None, line.replace("\t", " ").split(" "))):
            yield number, pieces


def _read_header(source: TextFile, head: list[_Line]) -> tuple[int | None, int]:
    """The number of words, if word2vec's header gives it, and the size of a vector.

    The header is taken off `head`.
    """
    widths = [len(pieces) - 1 for _, pieces in head]
    if max(widths, default=0) == 0:
        raise ValueError(f"{source.path} has no vectors, expected a word and its numbers a line")
    if any("\0" in piece for _, pieces in head for piece in pieces):
        raise ValueError(f"{source.path} is binary, expected word vectors as text")
    number, first = head[0]
    counts = len(first) == 2 and all(piece.isdecimal() and len(piece) < 19 for piece in first)
    if not counts or (widths[1:2] == [1] and int(first[1]) != 1):
        return None, max(filter(None, widths), key=widths.count)
    claimed, size = map(int, head.pop(0)[1])
    if size == 0 or claimed > source.lines or 2 * size * max(claimed, 1) > source.characters:
        raise ValueError(
            f"{source.path}, line {number}: the header gives {claimed:,} vectors of size {size:,}, "
            "which the file does not hold. Is it cut short, or in word2vec's binary format?"
        )
    return claimed, size


def _vector(where: str, pieces: list[str], size: int) -> Array:
    with np.errstate(over="ignore"):
        try:
            vector = np.array(pieces[-size:], np.float32)
        except ValueError:
            vector = np.array(list(map(_with_comma, pieces[-size:])), np.float32)
    if not (finite := np.isfinite(vector)).all():
        column = len(pieces) - size + int(finite.argmin())
        raise ValueError(
            f"{where}, column {column + 1}: got {pieces[column][:40]!r}, expected a finite number"
        )
    return vector


def _with_comma(piece: str) -> float:
    """A number that may have a decimal comma, or NaN. 1,234 can be read two ways."""
    if is_number(piece) and not re.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}", piece):
        with contextlib.suppress(ValueError):
            return float(piece.replace(",", ".").replace("−", "-"))
    return math.nan

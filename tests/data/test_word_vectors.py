import gzip

import numpy as np
import pytest

import nnlite
from nnlite.data import read_word_vectors

WORDS = ["the", '"', ". . .", "\xa0", "1984", "café"]
GLOVE = "".join(f"{word} {i}.5 -{i}\n" for i, word in enumerate(WORDS))


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, *args, **options):
        (tmp_path / "vectors.txt").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_word_vectors(tmp_path / "vectors.txt", *args, **options)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        GLOVE,
        "6 2\n" + GLOVE.replace("\n", " \n"),
        GLOVE.replace(" -", "\t-").replace("\n", "\r\n\r\n"),
        GLOVE.replace(".5", ",5"),
        GLOVE + "the 9 9",
        GLOVE.encode("utf-8-sig"),
        gzip.compress(GLOVE.encode("utf-16")),
    ],
    ids=range(7),
)
def test_every_form_gives_the_same_vectors(read, content):
    words, vectors, found = read(content)
    assert words == WORDS and found.all()
    np.testing.assert_array_equal(
        vectors, np.float32([[i + 0.5, -i] for i in range(6)]), strict=True
    )


def test_a_first_word_that_is_a_number_is_no_header(read):
    assert read("1984 3\nthe 2").words == ["1984", "the"]


@pytest.mark.parametrize(("covariance", "correlation"), [("diagonal", 0), ("full", -1)])
def test_unknown_words_are_drawn_like_the_vocabularys_known_ones(read, covariance, correlation):
    vocabulary = ["café", "the", *(f"new{i}" for i in range(4000))]

    def draw():
        generator = nnlite.Generator().manual_seed(1)
        return read(GLOVE + "far 1e6 1e6", vocabulary, covariance=covariance, generator=generator)

    words, vectors, found = draw()
    assert words == vocabulary and found.tolist() == [True] * 2 + [False] * 4000
    assert vectors[:2].tolist() == [[5.5, -5], [0.5, 0]]
    np.testing.assert_allclose(vectors[2:].mean(0), [3, -2.5], atol=0.15)
    np.testing.assert_allclose(vectors[2:].std(0), [2.5, 2.5], atol=0.15)
    assert np.corrcoef(vectors[2:].T)[0, 1] == pytest.approx(correlation, abs=0.06)
    np.testing.assert_array_equal(draw().vectors, vectors)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (GLOVE + "cut 1", {}, "line 7: got 1 values after 'cut', expected 2"),
        ("long 1 2 3\n" + GLOVE, {}, "line 1: got 3 values after 'long', expected 2"),
        (GLOVE + "bad 1 x", {}, "line 7, column 3: got 'x'"),
        (GLOVE + "bad nan 1", {}, "line 7, column 2: got 'nan'"),
        (GLOVE + "bad 1e39 1", {}, "line 7, column 2: got '1e39'"),
        ("7 2\n" + GLOVE, {}, "gives 7 words, but it has 6"),
        ("3000000000 2\n" + GLOVE, {}, "line 1: the header gives 3,000,000,000 vectors"),
        ("6 3000000000\n" + GLOVE, {}, "line 1: the header gives"),
        (
            b"1 300\nthe " + np.ones(300, "f4").tobytes(),
            {},
            "is not UTF-8, expected word vectors as",
        ),
        ("just\nwords", {}, "has no vectors"),
        (GLOVE, {"vocabulary": ["dog"]}, "none of the vocabulary's 1 words"),
        (GLOVE, {"max_bytes": 20}, "limit of 20 bytes"),
    ],
    ids=range(12),
)
def test_faults(read, content, options, message):
    with pytest.raises(ValueError, match=rf"vectors\.txt.*{message}"):
        read(content, **options)

import gzip
import math
from pathlib import Path

import numpy as np
import pytest

import nnlite
import transformer
from nnlite import train
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run

SMALL = ["--layers", "1", "--heads", "1", "--context", "12"]
LINE = "a é b é c é\n"  # What follows "é " depends on the letter before it.


@pytest.fixture(autouse=True)
def text(in_an_empty_folder):
    Path("play.txt.gz").write_bytes(gzip.compress((LINE * 200).encode()))


def test_it_beats_bigrams_and_continues_a_prompt():
    summary = run(transformer, ".", *SMALL, "--steps", 250, "--lr", 0.01, "--write", 1)
    assert summary["test_loss"] < summary["baseline"]["test_loss"] / 2
    flags = ["--prompt", "?b é", "--write", 17, "--temperature", 0]
    run(transformer, "play.txt.gz", "--evaluate", *flags)
    assert Path("run/written.txt").read_text(encoding="utf-8") == "?b é c é\n" + LINE


def test_it_resumes_and_evaluates(monkeypatch):
    monkeypatch.setattr(transformer, "write", lambda *_: "")
    assert_resumes_and_evaluates(transformer, ["."], *SMALL, steps=5, stop_at=2)


def test_the_characters_do_not_grow_on_resume():
    run(transformer, ".", *SMALL, "--steps", 1, "--write", 1)
    Path("other").write_text("x y z a b c\n" * 80)
    assert "Resume with the same data" in refusal(transformer, "other", "--resume")
    Path("play.txt.gz").write_bytes(gzip.compress(b"x y z a b c\n" * 200))
    assert "other samples" in refusal(transformer, ".", "--evaluate")
    saved = train.read_checkpoint("run/last.safetensors")["user_data"]["vocabularies"]
    assert saved["characters"] == ["", *"\n abcé"]


def test_it_matches_torch():
    args, text = transformer.parse([]), np.random.default_rng(0).integers(5, size=(3, 10))
    batch = text[:, :-1], text[:, 1:]
    assert_matches_torch(transformer, lambda script: script.build_model(args, "abcde"), batch)


def test_no_guess_sees_a_later_character():
    one, other = transformer.Transformer(5, 2, 2, 4)(nnlite.tensor([[1, 2, 3, 4], [1, 2, 0, 4]]))
    assert nnlite.isclose(one, other, atol=1e-6).all(1).tolist() == [True, True, False, False]


def test_each_test_character_is_a_target_once():
    ((text, following),) = transformer.pieces(np.arange(8), context=3)
    assert text.tolist() == [[0, 1, 2], [3, 4, 5], [6, 0, 0]]
    assert following.tolist() == [[1, 2, 3], [4, 5, 6], [7, -100, -100]]


def test_the_baseline_counts_pairs():
    loss = transformer.bigram_loss(np.array([0, 1, 0, 1, 1]), np.array([0, 1, 0]), size=2)
    assert loss == pytest.approx(-(math.log(3 / 4) + math.log(2 / 4)) / 2)


def test_a_short_text_is_refused():
    Path("short.txt").write_text(LINE, encoding="utf-8")
    assert "has 12 characters, expected 128 or more" in refusal(transformer, "short.txt")

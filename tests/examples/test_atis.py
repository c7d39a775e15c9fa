import gzip
import math
from pathlib import Path

import numpy as np
import pytest

import atis
from nnlite import data, train
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run

LISTS = {
    "words": ["BOS", "EOS", "from", "to", "boston", "denver", "fares"],
    "intents": ["flight", "airfare"],
    "slots": ["B-fromloc", "B-toloc", "O"],
}


def sentences(count):
    """A city's slot depends on the word before it, and the intent on the word "fares"."""
    random, lines = np.random.default_rng(count), []
    for i in range(count):
        pairs = [(6, 2)] * (i % 2)
        for slot in random.permutation(2)[: 1 + i % 3]:
            pairs += [(2 + slot, 2), (random.integers(4, 6), slot)]
        lines.append(f"{i}\t|S0 0:1 |# BOS\t|S1 {i % 2}:1 |# intent\t|S2 2:1 |# O")
        lines += [f"{i}\t|S0 {word}:1 |# x\t\t|S2 {slot}:1 |# y" for word, slot in [*pairs, (1, 2)]]
    return "\n".join(lines)


@pytest.fixture(autouse=True)
def files(in_an_empty_folder):
    for name, file in atis.LISTS.items():
        Path(file).write_text("\n".join(LISTS[name]))
    Path("atis.train.ctf.gz").write_bytes(gzip.compress(sentences(200).encode()))
    Path("atis.test.ctf").write_text(sentences(12))


@pytest.mark.parametrize("task", ["slots", "intents"])
def test_it_learns_what_counting_cannot(task):
    flags = ["--hidden", 32, "--batch-size", 36, "--steps", 150, "--lr", 0.02, "--dropout", 0]
    summary = run(atis, ".", "--task", task, *flags)
    assert summary["test_accuracy"] == 1
    assert 0.45 < summary["baseline"]["test_accuracy"] < 0.95


def test_the_original_resumes_and_has_cntks_settings():
    assert_resumes_and_evaluates(atis, ["."], "--original", "--hidden", 8, steps=9, stop_at=4)
    saved = train.read_checkpoint("whole/last.safetensors")
    group, schedule = saved["optimizer"]["param_groups"][0], saved["scheduler"]
    assert group["betas"][0] == pytest.approx(math.exp(-0.1)) and group["eps_before_correction"]
    assert (schedule["rates"], schedule["span"]) == ([3e-4] * 4 + [1.5e-4], 18_000)
    assert 9 * 35 < schedule["last_epoch"] <= 9 * 70


@pytest.mark.parametrize("kind", atis.KINDS)
@pytest.mark.parametrize("task", ["slots", "intents"])
def test_it_matches_torch(task, kind):
    args = atis.parse(["--task", task, "--kind", kind])
    batch = data.PadCollate((0, 0, -100))(atis.read_sentences("atis.test.ctf", LISTS, task)[:4])
    assert_matches_torch(atis, lambda script: script.build_model(args, LISTS), batch)


def test_a_line_with_no_number_continues_its_sentence():
    Path("a.ctf").write_text(
        "|# hello\n4 |S2 2:1 |S0 3:1\n\n|S0 5:1.0 |S2 1:1\n9 |S0 6:1 |S2 2:1\n"
    )
    found = atis.read_sentences("a.ctf", LISTS, "slots")
    assert [(list(x), n, list(y)) for x, n, y in found] == [([3, 5], 2, [2, 1]), ([6], 1, [2])]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("9 |S0 7:1 |S2 0:1", "line 2: got 'S0 7:1', expected one entry"),
        ("9 |S0 1:1 2:1", "line 2: got 'S0 1:1 2:1'"),
        ("flights to boston", "line 2: got 'flights to boston'"),
        ("8 |S0 1:1", "line 1: this sentence has 2 words and 1 slots"),
        ("", "has 1 sentences"),
    ],
)
def test_a_wrong_line_is_named(line, message):
    Path("atis.test.ctf").write_text(f"8 |S0 0:1 |S2 0:1\n{line}")
    assert message in refusal(atis, ".")


def test_other_word_lists_are_refused_on_resume():
    run(atis, ".", "--hidden", 2, "--steps", 1)
    Path("query.wl").write_text("\n".join(["aa", *LISTS["words"]]))
    assert "differ from those that this run began with" in refusal(atis, ".", "--resume")

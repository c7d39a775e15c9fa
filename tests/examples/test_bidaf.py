import gzip
import json
from pathlib import Path

import numpy as np
import pytest

import bidaf
import nnlite
import squad
from nnlite import train
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run

NAMES, TOWNS = ["Ada", "Bo", "Cy", "Di", "Zoë"], ["Rome", "Oslo", "New York", "Lima"]
SMALL = ["--hidden", "8", "--batch-size", "6"]


def write(name, articles, towns=TOWNS):
    """Passages that say where two or three people live, with a question about each."""
    random = np.random.default_rng(0)

    def paragraph():
        context, questions = "", []
        for person in random.permutation(NAMES)[: random.integers(2, 4)]:
            context += f"{person} in "
            answer = {"answer_start": len(context), "text": str(random.choice(towns))}
            context += f"{answer['text']}. "
            text = random.choice([f"Where is {person}?", f"{person.lower()}?"])
            questions.append({"id": "0", "question": text, "answers": [answer]})
        return {"context": context, "qas": questions}

    data = [{"title": "", "paragraphs": [paragraph() for _ in range(6)]} for _ in range(articles)]
    text = json.dumps({"version": "1.1", "data": data}).encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


@pytest.fixture(autouse=True)
def files(in_an_empty_folder):
    write("dev-v1.1.json.gz", 12)
    Path("glove.txt").write_text("in 1 0 0\n. 0 1 0\nrome 0 0 1\n? -1 0 -1\n")


def model_and_batch(args, script=bidaf, questions=slice(7)):
    words, letters = ["", "in", "rome", "ada", "."], [" ", *"ABCDRaeimno"]
    batch = bidaf.collator(words, letters)(squad.read_articles("dev-v1.1.json.gz")[0][questions])
    return script.build_model(args, np.eye(5, 3, dtype=np.float32), letters), batch


def test_it_learns_to_answer():
    summary = run(bidaf, ".", *SMALL, "--steps", 120, "--lr", 0.02, "--dropout", 0)
    assert summary["test_f1"] >= summary["test_exact_match"] > 0.8
    assert summary["baseline"]["test_f1"] < 0.4 and "sample" in summary["note"]


def test_the_original_resumes_and_evaluates():
    flags = ["--original", "--covariance", "full", *SMALL]
    assert_resumes_and_evaluates(bidaf, ["."], *flags, steps=4, stop_at=2)


def test_vocabularies_and_vectors_do_not_change_on_resume():
    run(bidaf, ".", *SMALL, "--steps", 1)
    before = train.read_checkpoint("run/last.safetensors")
    run(bidaf, ".", "--resume", "--steps", 2)
    write("dev-v1.1.json.gz", 12, towns=["Quito", "Århus", "La Paz", "Fez"])
    assert "other samples" in refusal(bidaf, ".", "--resume", "--steps", 3)
    after = train.read_checkpoint("run/last.safetensors")
    assert after["user_data"]["vocabularies"] == before["user_data"]["vocabularies"]
    assert after["model"]["words.weight"].equal(before["model"]["words.weight"])


@pytest.mark.parametrize("flag", ["--match", "--no-match"])
def test_it_matches_torch(flag):
    args = bidaf.parse([flag])
    assert_matches_torch(bidaf, lambda x: model_and_batch(args, x)[0], model_and_batch(args)[1])


def test_padding_changes_no_score():
    args = bidaf.parse(SMALL)
    model, batch = model_and_batch(args)
    together = model.eval()(*map(nnlite.as_tensor, batch[:-1]))
    assert together[0].isinf().any()
    for i in range(7):
        texts = model_and_batch(args, questions=slice(i, i + 1))[1][:-1]
        for scores, (alone,) in zip(together, model(*map(nnlite.as_tensor, texts)), strict=True):
            assert nnlite.allclose(scores[i, : len(alone)], alone, atol=1e-6)
            assert scores[i, len(alone) :].isinf().all()


def test_the_best_span_never_ends_before_it_starts():
    starts, ends = np.array([2.0, 0, 0, 3]), np.array([0.0, 1, 9, 0])
    assert bidaf.best_span(starts, ends, longest=3) == (0, 2)
    assert bidaf.best_span(starts + [0, 1, 0, 0], ends, longest=2) == (1, 2)  # noqa: RUF005


def test_with_both_files_it_tests_on_dev():
    write("train-v1.1.json", 3, towns=["Fez"])
    towns = [{q.answers[0] for q in part} for part in bidaf.read_questions(Path())]
    assert towns == [{"Fez"}, {"Fez"}, set(TOWNS)]
    write("train-v2.0.json", 3)
    assert "expected one train file" in refusal(bidaf, ".")


def test_answers_are_marked_as_squad_marks_them():
    assert squad.exact_match("The U.S. army!", ["navy", "US Army"])
    assert not squad.exact_match("army", ["US Army"])
    assert squad.f1("red red fox", ["dog", "a red fox, running fast"]) == pytest.approx(4 / 7)
    assert squad.f1("the", ["a"]) == 0


def read_one(answers):
    paragraph = {"context": "It cost US$3.50.", "qas": [{"question": "Price?", "answers": answers}]}
    Path("one.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    return squad.read_articles("one.json")[0][0]


def test_an_answer_covers_whole_words():
    question = read_one([{"answer_start": 9, "text": "S$3.5"}])
    assert question.passage.quote(*question.span) == "US$3.50"


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([{"answer_start": 0, "text": "cost"}], "has 'It c' at character 0"),
        ([{"text": "cost"}], "no entry 'answer_start'"),
        ([{"answer_start": "3", "text": "cost"}], "answer_start is '3', expected an integer"),
        ([], "no question with an answer"),
    ],
)
def test_a_wrong_file_is_named(answers, message):
    with pytest.raises(ValueError, match=rf"one\.json .*{message}"):
        read_one(answers)

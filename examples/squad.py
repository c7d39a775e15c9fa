"""SQuAD's file format, and its two measures of an answer."""

import collections
import json
import re
import string
from typing import NamedTuple

from nnlite.data import read_text

TOKEN = re.compile(r"\w+|[^\w\s]")


class Passage(NamedTuple):
    """A text, its words, and where in the text each word starts and ends."""

    text: str
    words: list
    places: list

    def quote(self, first, last):
        return self.text[self.places[first][0] : self.places[last][1]]


class Question(NamedTuple):
    """`span` holds the first and the last of the passage's words that the first answer covers."""

    passage: Passage
    text: str
    words: list
    answers: list
    span: tuple


def read_articles(path):
    """Each article's questions. SQuAD 2.0's questions that have no answer are left out."""
    text = read_text(path)
    try:
        articles = [
            [question for entry in article["paragraphs"] for question in _questions(entry)]
            for article in json.loads(text)["data"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        problem = f"no entry {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not in SQuAD's JSON format: {problem}") from None
    if not any(articles):
        raise ValueError(f"{path} has no question with an answer")
    return [questions for questions in articles if questions]


def _questions(paragraph):
    context = paragraph["context"]
    places = [token.span() for token in TOKEN.finditer(context)]
    passage = Passage(context, TOKEN.findall(context), places)
    for entry in paragraph["qas"]:
        if not entry["answers"]:
            continue
        question, answers = entry["question"], [answer["text"] for answer in entry["answers"]]
        start = entry["answers"][0]["answer_start"]
        if not isinstance(start, int):
            raise ValueError(f"for {question!r}, answer_start is {start!r}, expected an integer")
        end = start + len(answers[0])
        covered = [i for i, (left, right) in enumerate(places) if left < end and right > start]
        if context[start:end] != answers[0] or not covered:
            raise ValueError(
                f"for {question!r}, the passage has {context[start:end]!r} at character {start}, "
                f"expected the words of the answer {answers[0]!r}"
            )
        words = TOKEN.findall(question) or ["?"]
        yield Question(passage, question, words, answers, (covered[0], covered[-1]))


def _normalised(text):
    text = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", text).split()


def exact_match(guess, answers):
    """Whether the guess is one of the answers, apart from case, punctuation and articles."""
    return _normalised(guess) in map(_normalised, answers)


def f1(guess, answers):
    """The harmonic mean of the precision and the recall of its words, for the closest answer."""

    def against(answer):
        ours, theirs = (collections.Counter(_normalised(x)) for x in (guess, answer))
        return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())

    return max(map(against, answers))

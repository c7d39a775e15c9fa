import gzip
from pathlib import Path

import numpy as np
import pytest

import xiangqi
import xiangqi_rules as rules
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, refusal, run

OPENING = "1. h2e2 h9g7 2. h0g2 i9h9 3. i0h0 b9c7"


@pytest.fixture(autouse=True)
def games(in_an_empty_folder):
    """Twelve games that differ only in their last moves."""
    ends = [f"{x}3{x}4 {y}6{y}5" for x in "aceg" for y in "ace"]
    texts = [f'[Event "Cup"]\n[Red "A"]\n[Black "B"]\n\n{OPENING} 4. {end}\n\n' for end in ends]
    Path("a.pgn").write_text("".join(texts[:7]))
    Path("b.pgn.gz").write_bytes(gzip.compress("".join(texts[5:]).encode()))


def opening():
    positions, moves, _ = rules.replay(rules.read_games("a.pgn"))
    return xiangqi.collate(list(zip(positions, moves, strict=True))[::20])


def test_it_learns_an_opening():
    summary = run(xiangqi, ".", "--steps", 40, "--batch-size", 8, pictures=True)
    assert summary["test_accuracy"] >= 0.75
    assert 1 / 46 < summary["baseline"]["test_accuracy"] < 1 / 30
    assert summary.get("new_position_accuracy", 0) < summary["test_accuracy"]
    assert "12 games" in summary["note"] and Path("run/guesses.png").exists()


def test_records_that_part_only_late_are_one_game(monkeypatch):
    monkeypatch.setattr(xiangqi, "SAME_GAME", 7)
    Path("c.pgn").write_text(f"{OPENING} 4. a3a4 g6g5 5. b0a2")
    assert sorted(map(len, xiangqi.read_folder(Path()))) == [8, 8, 8, 9]


def test_the_original_resumes_and_evaluates():
    assert_resumes_and_evaluates(
        xiangqi, ["."], "--original", "--batch-size", 4, "--every", 2, steps=5, stop_at=3
    )


@pytest.mark.parametrize("flags", [[], ["--original"]])
def test_it_matches_torch(flags):
    args = xiangqi.parse(flags)
    assert_matches_torch(xiangqi, lambda script: script.build_model(args), opening())


def test_the_opponents_boards_are_drawn_from_the_players_side():
    boards, legal, _ = (x[0] for x in opening())
    places, their_places, *ours, their_moves, their_protected = boards.reshape(6, 16, 10, 9)
    assert places[0, 0, 4] == their_places[0, 9, 4] == 1 and places.sum() == 16
    np.testing.assert_array_equal(np.flip([their_moves, their_protected], (2, 3)), ours)
    np.testing.assert_array_equal(ours[0].ravel(), legal)


def test_too_few_games_are_refused():
    Path("few").mkdir()
    Path("few/a.pgn").write_text(OPENING)
    assert "1 distinct games" in refusal(xiangqi, "few")

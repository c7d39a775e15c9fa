from pathlib import Path

import numpy as np
import pytest

import xiangqi_rules as rules


def position(fen):
    """The position that a FEN board shows, with Red to move."""
    squares = np.full((1, 2, 16), rules.TAKEN, np.int8)
    for row, text in enumerate(fen.split("/")):
        for file, letter in enumerate("".join("." * int(x) if x.isdigit() else x for x in text)):
            if letter != ".":
                side = squares[0, int(letter.islower())]
                free = (np.array(list(rules.KINDS)) == letter.upper()) & (side == rules.TAKEN)
                side[np.flatnonzero(free)[0]] = 9 * (9 - row) + file
    return squares


def names(board):
    return {f"{'abcdefghi'[square % 9]}{square // 9}" for square in np.flatnonzero(board)}


# The Chess Programming Wiki's "Chinese Chess Perft Results".
@pytest.mark.parametrize(
    ("fen", "counts"),
    [
        (rules.START_AS_FEN, [44, 1920, 79666]),
        ("r1ba1a3/4kn3/2n1b4/pNp1p1p1p/4c4/6P2/P1P2R2P/1CcC5/9/2BAKAB2", [38, 1128, 43929]),
        ("1cbak4/9/n2a5/2p1p3p/5cp2/2n2N3/6PCP/3AB4/2C6/3A1K1N1", [7, 281, 8620, 326201]),
        ("5a3/3k5/3aR4/9/5r3/5n3/9/3A1A3/5K3/2BC2B2", [25, 424, 9850, 202884]),
        ("CRN1k1b2/3ca4/4ba3/9/2nr5/9/9/4B4/4A4/4KA3", [28, 516, 14808]),
        ("R1N1k1b2/9/3aba3/9/2nr5/2B6/9/4B4/4A4/4KA3", [21, 364, 7626, 162837]),
    ],
)
def test_the_numbers_of_move_sequences_are_the_known_ones(fen, counts):
    positions = position(fen)
    for count in counts:
        rows, pieces, ends = np.nonzero(rules.moves(positions)[0])
        assert len(rows) == count
        positions = rules.play(positions[rows], pieces, ends)


def test_the_first_position_looks_the_same_to_both_players():
    np.testing.assert_array_equal(rules.turn(rules.START[None])[0], rules.START)
    for ours, drawn in zip(rules.START, position(rules.START_AS_FEN)[0], strict=True):
        assert set(zip(rules.KINDS, ours)) == set(zip(rules.KINDS, drawn))  # noqa: B905


def test_a_piece_between_the_generals_may_not_leave_the_file():
    legal = rules.moves(position("4k4/9/9/9/4P4/9/9/9/9/4K4"))[0][0]
    assert names(legal[rules.KINDS.index("P")]) == {"e6"}


def test_a_cannon_protects_only_over_a_screen():
    protected = rules.moves(position("3k5/9/9/R8/9/p8/9/C2N3B1/9/A3K4"))[1][0]
    assert names(protected[rules.KINDS.index("C")]) == {"a6", "h2"}


def read(text):
    Path("games.pgn").write_text(text)
    return rules.read_games("games.pgn")


def test_each_move_is_seen_from_its_players_side():
    positions, moves, games = rules.replay(read("1. h2e2 b7e7 2. e2e6 e7e3\n\n1. a3a4"))
    assert games.tolist() == [0, 1, 0, 0, 0]
    assert moves.tolist() == [10 * 90 + 22, 11 * 90 + 36, 10 * 90 + 22, 10 * 90 + 58, 10 * 90 + 58]
    assert (positions == rules.TAKEN).sum((1, 2)).tolist() == [0, 0, 0, 0, 1]


def test_comments_results_and_repeats_are_left_out():
    text = """[Event "1. a0a1 [rapid]"]\n1.H2-E2! {or a0a1,\nperhaps} 1... H9-G7 $1 ; a0a1\n1-0
        [Event "?"] 1. a3a4 {[%clk 0:01]} * \n1. h2e2 h9g7"""
    assert list(read(text)) == [("h2e2", "h9g7"), ("a3a4",)]


@pytest.mark.parametrize("move", ["a9a5", "b9d8", "e5e4", "e2e6", "a9b9", "a6b6", "h7h0", "a9a9"])
def test_an_illegal_move_is_named(move):
    with pytest.raises(ValueError, match=f"line 3: got {move} as Black's move 1"):
        rules.replay(read(f"1. a3a4\n\n1. h2e2 {move}"))


@pytest.mark.parametrize("text", ["1. C2.5 H8+7", "1. h2e2 (1. a3a4)", '[FEN "4k4/9"]', "a0a10"])
def test_other_notations_are_refused(text):
    with pytest.raises(ValueError, match=r"games\.pgn, line 2: got .* expected moves such as h2e2"):
        read(f"\n{text}")

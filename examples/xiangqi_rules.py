"""The rules of xiangqi, for many positions at once, and its games in coordinate notation.

A square is 9·rank + file, counted from the left corner of the player to move. A position is an
array of shape (2, 16): the squares of that player's pieces, then those of the opponent's. After
each move the board is turned around, so the rules need to be stated for one side only.
"""

import itertools
import re

import numpy as np

from nnlite.data import read_text

#: General (K), advisors, elephants (B), horses (N), chariots (R), cannons and soldiers (P).
KINDS = "KAABBNNRRCCPPPPP"
CANNONS = np.array([kind == "C" for kind in KINDS])
TAKEN = 90  # The square of a piece that has left the board.
TURNED = np.int8([*range(89, -1, -1), TAKEN])
_HOME = np.int8([4, 3, 5, 2, 6, 1, 7, 0, 8, 19, 25, 27, 29, 31, 33, 35])
START = np.stack([_HOME, TURNED[_HOME]])
START_AS_FEN = "rnbakabnr/9/1c5c1/p1p1p1p1p/9/9/P1P1P1P1P/1C5C1/9/RNBAKABNR"
#: A set of squares is 90 bits in two words. Row i has the bit of square i, and TAKEN has none.
BITS = np.pad(np.packbits(np.eye(90, 128, dtype=bool), axis=1).view(np.uint64), [(0, 1), (0, 0)])


def _geometry():
    """Where each piece goes on an empty board, and which squares lie in the way of each move."""
    reaches, in_the_way = np.zeros((16, 91, 91), bool), np.zeros((91, 91, 2), np.uint64)
    for start, end in itertools.permutations(range(90), 2):
        rank, file = divmod(end, 9)
        up, right = rank - start // 9, file - start % 9
        shape = sorted([abs(up), abs(right)])
        in_palace, past_river = rank <= 2 and 3 <= file <= 5, rank >= 5
        allowed = {
            "K": shape == [0, 1] and in_palace,
            "A": shape == [1, 1] and in_palace,
            "B": shape == [2, 2] and not past_river,
            "N": shape == [1, 2],
            "R": shape[0] == 0,
            "C": shape[0] == 0,
            "P": shape == [0, 1] and (up == 1 or (up == 0 and past_river)),
        }
        reaches[:, start, end] = [allowed[kind] for kind in KINDS]
        if shape[0] == 0:
            step = (end - start) // shape[1]
            in_the_way[start, end] = BITS[range(start + step, end, step)].sum(0)
        elif allowed["N"] or allowed["B"]:  # The horse's leg, or the elephant's eye.
            in_the_way[start, end] = BITS[start + 9 * int(up / 2) + int(right / 2)]
    return reaches, in_the_way


REACHES, IN_THE_WAY = _geometry()


def turn(positions):
    """The same positions, with the other player to move."""
    return TURNED[positions[:, ::-1]]


def play(positions, pieces, ends):
    """The positions after one move in each."""
    after = np.where(positions == ends[:, None, None], np.int8(TAKEN), positions)
    after[np.arange(len(after)), 0, pieces] = ends
    return turn(after)


def _occupied(positions):
    return np.take(BITS, positions.reshape(-1, 32).T, axis=0).sum(0)


def _count(squares):
    return np.bitwise_count(squares[:, 0]) + np.bitwise_count(squares[:, 1])


def _is_open(positions, rows, pieces, ends):
    """For each of these moves: is its way clear? A cannon captures over exactly one piece."""
    occupied = _occupied(positions)[rows]
    screens = CANNONS[pieces] & (_count(BITS[ends] & occupied) == 1)
    return _count(IN_THE_WAY[positions[rows, 0, pieces], ends] & occupied) == screens


def _wins_at_once(positions):
    """Whether the player to move could take the general, if only by facing it on an open file."""
    ours, theirs = positions[:, 0, 0], positions[:, 1, 0]
    aims = REACHES[np.arange(16), positions[:, 0], theirs[:, None]]
    aims[:, 0] = (ours % 9 == theirs % 9) & (ours != TAKEN) & (theirs != TAKEN)
    rows, pieces = np.nonzero(aims)
    wins = np.zeros(len(positions), bool)
    wins[rows[_is_open(positions, rows, pieces, theirs[rows])]] = True
    return wins


def _judge(positions, rows, pieces, ends):
    """For moves that have the right shape: which are legal, and which protect a piece instead."""
    is_open = _is_open(positions, rows, pieces, ends)
    on_own = boards(positions[:, 0]).any(1)[rows, ends]
    legal = is_open & ~on_own
    legal[legal] = ~_wins_at_once(play(positions[rows[legal]], pieces[legal], ends[legal]))
    return legal, is_open & on_own


def boards(squares):
    """One board of 90 for each piece, which is True where the piece stands."""
    return squares[..., None] == np.arange(90, dtype=np.int8)


def moves(positions):
    """Where each piece of the player to move may go, and what it protects. Both are (N, 16, 90)."""
    reached = REACHES[np.arange(16), positions[:, 0], :90]
    candidates = np.unravel_index(np.flatnonzero(reached), reached.shape)
    legal, protected = np.zeros((2, *reached.shape), bool)
    legal[candidates], protected[candidates] = _judge(positions, *candidates)
    return legal, protected


def replay(games):
    """Each position before a move, the move as 90·piece + square, and the number of its game.

    `games` maps a tuple of moves such as "h2e2" to the place where it was read. All games advance
    together, a move at a time.
    """
    records, found = list(games), []
    playing, positions = np.arange(len(records)), np.stack([START] * len(records))
    for ply in range(max(map(len, records))):
        goes_on = [len(records[game]) > ply for game in playing]
        playing, positions = playing[goes_on], positions[goes_on]
        squares = np.array([_squares(records[game][ply]) for game in playing])
        starts, ends = (TURNED[squares] if ply % 2 else squares).T
        at_start = positions[:, 0] == starts[:, None]
        pieces = at_start.argmax(1)
        legal = _judge(positions, np.arange(len(pieces)), pieces, ends)[0]
        legal &= at_start.any(1) & REACHES[pieces, starts, ends]
        if not legal.all():
            record = records[playing[legal.argmin()]]
            raise ValueError(
                f"{games[record]}: got {record[ply]} as {('Red', 'Black')[ply % 2]}'s move "
                f"{ply // 2 + 1} of this game, expected a legal move"
            )
        found.append((positions, 90 * pieces + ends, playing))
        positions = play(positions, pieces, ends)
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _squares(move):
    return [9 * int(rank) + "abcdefghi".index(file) for file, rank in (move[:2], move[2:])]


_TOKEN = re.compile(
    r"""(?P<tag>\[\w+\ +".*?"\ *\])
    | (?P<comment>\{[^}]*\} | ;[^\n]* | \$\d+)
    | (?P<move>[a-i]\d-?[a-i]\d)[+#!?]*(?!\w)
    | (?P<result>1-0 | 0-1 | 1/2-1/2 | \*)
    | (?P<number>\d+\.+ | \.\.\.)
    | (?P<line>\n)
    | (?P<other>\S+)""",
    re.VERBOSE | re.IGNORECASE,
)


def read_games(path):
    """The distinct games in a PGN file, as `replay` takes them. Moves are h2e2 or H2-E2."""
    games, line = [(None, [])], 1
    for token in _TOKEN.finditer(read_text(path)):
        kind, text = token.lastgroup, token[0]
        if kind == "other" or (text.startswith("[FEN") and START_AS_FEN not in text):
            raise ValueError(
                f"{path}, line {line}: got {text[:40]!r}, expected moves such as h2e2, "
                "from the usual first position and with no variations"
            )
        if kind in ("tag", "result") or text == "1.":
            games.append((f"{path}, line {line}", []))
        elif kind == "move":
            games[-1][1].append(token["move"].replace("-", "").lower())
        line += text.count("\n")
    if not (distinct := {tuple(game): where or str(path) for where, game in games if game}):
        raise ValueError(f"{path} has no games, expected moves such as 1. h2e2 h9g7")
    return distinct

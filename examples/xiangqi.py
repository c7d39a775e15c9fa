"""Guess a master's next move in xiangqi, Chinese chess, with BetaElephant's policy network.

    python examples/xiangqi.py DATA

The network sees one board for each single piece, and scores every pair of a piece and a square.
The rules, in xiangqi_rules.py, tell it which of those are legal moves.
"""

import numpy as np

import common
import xiangqi_rules as rules
from nnlite import data, nn, optim, train
from nnlite.nn import functional as F

WHERE = """DATA is a folder of .pgn files with moves in coordinates, such as 1. h2e2 h9g7. There are
some, named *_UCI_games.pgn, in https://github.com/maksimKorzh/wukong-xiangqi"""
ORIGINAL = {"activation": "tanh", "lr": 1e-4, "batch_size": 128, "schedule": "constant"}
BLOCKS = 6
SAME_GAME = 40  # Records that agree for this many plies are copies, whatever follows.


def parse(argv=None):
    parser = common.make_parser(
        "xiangqi", __doc__, data="a folder of PGN files", steps=1600, batch_size=64, lr=3e-3
    )
    add = parser.add_argument
    add("--activation", choices=["relu", "tanh"], default="relu", help="tanh bounds the scores")
    add("--schedule", choices=["cosine", "constant"], default="cosine", help="of the rate")
    add("--every", type=common.count, default=400, help="steps between validations and saves")
    return common.parse(parser, argv, ORIGINAL)


class Policy(nn.Module):
    """p = block(x), and then five times p += block([p; x]). A block is two convolutions.

    A convolution of [p; x] is the sum of one of p and one of x. Kept apart, all six of x are one
    wide convolution, and the backward pass is spared the gradient of x, which nothing needs.
    """

    def __init__(self, activation):
        super().__init__()

        def convolutions(count, inputs, outputs, bias=True):
            layers = [nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias) for _ in range(count)]
            return nn.ModuleList(layers)

        self.of_boards = nn.Conv2d(96, BLOCKS * 32, 3, padding=1)
        self.of_scores = convolutions(BLOCKS - 1, 16, 32, bias=False)
        self.to_scores = convolutions(BLOCKS, 32, 16)
        self.inner = nn.Tanh() if activation == "tanh" else nn.ReLU()
        self.outer = nn.Tanh() if activation == "tanh" else nn.Identity()

    def forward(self, boards, legal):
        scores = 0
        for i, hidden in enumerate(self.of_boards(boards).chunk(BLOCKS, 1)):
            if i > 0:
                hidden = hidden + self.of_scores[i - 1](scores)
            scores = scores + self.outer(self.to_scores[i](self.inner(hidden)))
        return scores.flatten(1).masked_fill(~legal, -np.inf)


def build_model(args):
    return Policy(args.activation)


def batch_loss(model, batch):
    boards, legal, moves = batch
    scores = model(boards, legal)
    return train.Result(F.cross_entropy(scores, moves), scores, moves)


def read_folder(folder):
    """Each game once, by its longest record. A copy of a test game must not be trained on."""
    games = {}
    for path in common.find(folder, "*.pgn"):
        games |= rules.read_games(path)
    longest = {game[:SAME_GAME]: game for game in sorted(games, key=len)}
    games = {game: where for game, where in games.items() if game == longest[game[:SAME_GAME]]}
    if len(games) < 3:
        raise ValueError(f"{folder} has {len(games)} distinct games, expected three or more")
    return games


def collate(samples):
    """For both sides: where each piece is, where it may go, and what it protects.

    That is 8,640 numbers for a position of 32 bytes, so they are made a batch at a time.
    """
    positions, moves = map(np.array, zip(*samples, strict=True))
    ours = rules.moves(positions)
    theirs = [x[..., ::-1] for x in rules.moves(rules.turn(positions))]
    boards = np.concatenate([*rules.boards(positions).swapaxes(0, 1), *ours, *theirs], axis=1)
    return boards.reshape(-1, 96, 10, 9).astype(np.float32), ours[0].reshape(-1, 1440), moves


def draw_guesses(figure, samples, chances):
    figure.set_size_inches(12, 4)
    figure.suptitle("Red is to move. Green: the master's move. Blue: the network's three likeliest")
    for i, ((position, move), chance) in enumerate(zip(samples, chances, strict=True)):
        axes = figure.add_subplot(1, len(samples), i + 1, aspect=1, xlim=(-1, 9), ylim=(-1, 10))
        axes.axis("off")
        axes.hlines(range(10), 0, 8, "0.8")
        for bank in (0, 5):
            axes.vlines(range(9), bank, bank + 4, "0.8")
        for squares, colour in zip(position, ["firebrick", "black"], strict=True):
            disc = {"boxstyle": "circle", "facecolor": "white", "edgecolor": colour}
            for kind, at in zip(rules.KINDS, squares, strict=True):
                if at != rules.TAKEN:
                    axes.text(at % 9, at // 9, kind, c=colour, ha="center", va="center", bbox=disc)
        likeliest = [(x, "royalblue", 1 + 3 * chance[x]) for x in np.argsort(-chance)[:3]]
        for shown, colour, width in [(move, "limegreen", 5), *likeliest]:
            piece, end = divmod(shown, 90)
            ends = [(at % 9, at // 9) for at in (end, position[0, piece])]
            arrow = {"arrowstyle": "->", "color": colour, "lw": width, "shrinkA": 9}
            axes.annotate("", *ends, arrowprops=arrow | {"mutation_scale": 16})
        axes.set_title(f"It gave the master's move {chance[move]:.0%}", size=10)


def main(argv=None):
    args = parse(argv)
    with common.reading(args, WHERE) as folder:
        games = read_folder(folder)
        positions, moves, game_of = rules.replay(games)
    # By game, since a game's positions resemble each other.
    held_out = [max(1, len(games) // 50), max(1, len(games) // 10)]
    training, validation, test = (
        [(positions[i], moves[i]) for i in np.flatnonzero(np.isin(game_of, part.indices))]
        for part in data.random_split(range(len(games)), [len(games) - sum(held_out), *held_out])
    )

    # Openings recur from game to game, and a position that was trained on tests only memory.
    known = {position.tobytes() for position, _ in training}
    new = [sample for sample in test if sample[0].tobytes() not in known]

    model = build_model(args).to(args.device)
    optimizer = optim.Adam(model.parameters(), args.lr, eps_before_correction=args.original)
    every = train.Every(steps=args.every)
    trainer = train.Trainer(
        model,
        forward=batch_loss,
        optimizer=optimizer,
        scheduler=common.schedule(optimizer, args),
        schedule_by="step",
        metrics=[train.Accuracy()],
        save_every=every,
        **args.run.trainer_options(),
    )

    def batches(samples, size=128, shuffle=False):
        return data.DataLoader(samples, size, shuffle, collate_fn=collate)

    shuffled = batches(training, args.batch_size, shuffle=True)
    common.fit(trainer, args, shuffled, batches(validation), validate_every=every)

    def figures(measure):
        parts = {"test_accuracy": test, "new_position_accuracy": new}
        return {name: measure(batches(part)) for name, part in parts.items() if part}

    common.report(
        args,
        trainer,
        figures(lambda part: trainer.evaluate(part)["accuracy"]),
        "random legal move",
        figures(lambda part: np.concatenate([1 / legal.sum(1) for _, legal, _ in part]).mean()),
        f"This is a small sample, of {len(games):,} games." if len(games) < 10_000 else None,
    )
    shown = [test[len(test) * i // 5] for i in range(4)]
    chances = trainer.predict(batches(shown)).softmax(1).numpy()
    common.draw(args, "guesses.png", draw_guesses, shown, chances)


if __name__ == "__main__":
    main()

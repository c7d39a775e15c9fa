"""Balance a pole on a cart by deep Q-learning, in Gymnasium's CartPole-v1.

    python examples/dqn.py
    python examples/dqn.py --pixels

An episode's return is the number of moves that the pole stays up, 500 at most. Q-learning forgets
as readily as it learns, so the test goes to the network that did best in validation episodes.
"""

import argparse
import math
import sys

import gymnasium
import numpy as np

import common
import nnlite
from nnlite import nn, optim, train
from nnlite.nn import functional as F

GAME, ACTIONS, DISCOUNT = "CartPole-v1", 2, 0.99
MEMORY, RANDOM_MOVES, MOVES_A_STEP, STEPS_AN_EPOCH = 100_000, 1000, 2, 250
TEST_SEED, VALIDATION_SEED, FIRST_TRAINING_SEED = 0, 1, 2
FOR_EVER = 1 / (1 - DISCOUNT)  # The value of never falling, which no state can exceed.
SIDE = 28
TYPICAL_STATE = np.float32([0.5, 0.5, 0.05, 0.5])  # Place, speed, angle, and the angle's speed.
ORIGINAL = {
    "widths": [32, 64, 1024],
    "target_every": 1,
    "gap": 0.0,
    "optimistic": False,
    "schedule": "constant",
}


def parse(argv=None):
    parser = common.make_parser("dqn", __doc__, data=None, steps=12_000, batch_size=128, lr=1e-3)
    add = parser.add_argument
    add("--pixels", action="store_true", help="see drawings of the cart in place of its state")
    add("--widths", type=common.count, nargs=3, default=[8, 16, 128], help="of the pixels' layers")
    add(
        "--optimistic",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="values start at that of never falling, and no target goes above it",
    )
    add(
        "--target-every",
        type=common.count,
        default=10,
        help="steps between copies into the target network. 1 is the same as having none",
    )
    add("--gap", type=common.share, default=0.8, help="how much a worse action is marked down")
    add("--schedule", choices=["cosine", "constant"], default="cosine", help="of the rate")
    return common.parse(parser, argv, ORIGINAL)


def drawn(states):
    """A picture of each state. Its edges are soft, so that moves of less than a pixel show."""
    cart = SIDE / 2 + 4 * states[..., 0, None, None]
    angle = states[..., 2, None, None]
    pixels = np.arange(SIDE, dtype=np.float32) + 0.5
    x, y = pixels - cart, SIDE - 4 - pixels[:, None]
    pole = (1.5 - abs(x - y * np.tan(angle))).clip(0, 1) * (y > 0)
    return pole + (3.5 - abs(x)).clip(0, 1) * (y < 0)


def observed(histories, pixels):
    """What the network gets of each pair of a state and the next: the newer, or two pictures."""
    if not pixels:
        return histories[:, 1] / TYPICAL_STATE
    before, now = drawn(histories[:, 0]), drawn(histories[:, 1])
    return np.stack([now, 5 * (now - before)], axis=1)


def q_network(args):
    if args.pixels:
        first, second, hidden = args.widths
        layers = [nn.Conv2d(2, first, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Conv2d(first, second, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Flatten(), nn.Linear(second * (SIDE // 4) ** 2, hidden), nn.ReLU()]
    else:
        hidden = 128
        layers = [nn.Linear(4, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()]
    values = nn.Linear(hidden, ACTIONS)
    if args.optimistic:  # Sure that the pole stays up for ever, it has only the falls to learn.
        nn.init.constant_(values.bias, FOR_EVER)
    return nn.Sequential(*layers, values)


def build_model(args):
    """The network that learns, the copy that makes its targets, and the best one so far."""
    model = nn.ModuleDict({name: q_network(args) for name in ("online", "target", "best")})
    for name in ("target", "best"):
        model[name].requires_grad_(False).load_state_dict(model["online"].state_dict())
    return model


def batch_loss(model, batch, gap=0.0, ceiling=FOR_EVER):
    """The target is the network's own output, with a better guess for the action it took.

    One move matters little, so the two values differ by less than their errors. `gap` pushes the
    worse action further down, which leaves the better one as it is (advantage learning).
    """
    seen, actions, rewards, seen_next, fell = batch
    values = model["online"](seen)
    future = DISCOUNT * model["target"](seen_next).amax(1).clamp(max=ceiling) * (1 - fell)
    settled, taken = model["target"](seen), actions[:, None]
    regret = settled.amax(1, keepdim=True) - settled.gather(1, taken)
    targets = values.detach().scatter(1, taken, (rewards + future)[:, None] - gap * regret)
    return F.mse_loss(values, targets)


@nnlite.no_grad()
def best_actions(network, histories, args):
    seen = nnlite.tensor(observed(histories, args.pixels), device=args.device)
    return network(seen).argmax(1).cpu().numpy()


def mean_return(choose, episodes, seed):
    """Play that many episodes side by side, with the actions of `choose(histories)`."""
    games = gymnasium.make_vec(GAME, episodes)
    before = states = games.reset(seed=seed)[0]
    playing, returns = np.ones(episodes, bool), np.zeros(episodes)
    while playing.any():
        before, actions = states, choose(np.stack([before, states], axis=1))
        states, rewards, fell, timed_out, _ = games.step(actions)
        returns += rewards * playing
        playing &= ~(fell | timed_out)
    return returns.mean()


class Player(train.Callback):
    """Plays between the Trainer's steps, and gives it batches of the moves that it remembers."""

    def __init__(self, model, args):
        self.model, self.args, self.game = model, args, gymnasium.make(GAME)
        # Each move has three states: the one before it, its own, and the one that it led to.
        self.states = np.zeros((MEMORY, 3, 4), np.float32)
        self.outcomes = np.zeros((MEMORY, 3), np.float32)  # The action, the reward, and a fall.
        self.moves, self.returns, self.validations = 0, [], []
        self.begin(seed=FIRST_TRAINING_SEED + nnlite.randint(2**30, ()).item())
        for _ in range(RANDOM_MOVES):
            self.move(chance=1)

    def begin(self, seed):
        self.seed, self.actions = seed, []
        self.history = np.stack([self.game.reset(seed=seed)[0]] * 2)

    def act(self, action):
        state, reward, fell, timed_out, _ = self.game.step(action)
        self.history = np.stack([self.history[1], state])
        self.actions.append(action)
        return reward, fell, timed_out

    def move(self, chance):
        """One move, which with that chance is a random one."""
        dice, history, row = nnlite.rand(2).tolist(), self.history, self.moves % MEMORY
        if dice[0] < chance:
            action = int(dice[1] * ACTIONS)
        else:
            action = int(best_actions(self.model["online"], history[None], self.args)[0])
        reward, fell, timed_out = self.act(action)
        self.states[row], self.outcomes[row] = (*history, self.history[1]), (action, reward, fell)
        self.moves += 1
        if fell or timed_out:  # Only a fall ends the rewards: the network cannot see the clock.
            self.returns.append((self.moves, len(self.actions)))
            self.begin(self.seed + 1)

    def __len__(self):
        return STEPS_AN_EPOCH

    def __iter__(self):
        for _ in range(STEPS_AN_EPOCH):
            rows = nnlite.randint(min(self.moves, MEMORY), (self.args.batch_size,)).numpy()
            states, (actions, rewards, fell) = self.states[rows], self.outcomes[rows].T
            seen, seen_next = (
                observed(x, self.args.pixels) for x in (states[:, :2], states[:, 1:])
            )
            yield seen, actions.astype(np.int64), rewards, seen_next, fell

    def on_step(self, trainer):
        step = trainer.progress.step
        for _ in range(MOVES_A_STEP):
            self.move(chance=max(1 - 5 * step / self.args.steps, 0.05))
        if step % self.args.target_every == 0:
            self.model["target"].load_state_dict(self.model["online"].state_dict())
        if step % STEPS_AN_EPOCH == 0 or step == self.args.steps:
            self.validate()

    def validate(self):
        online = self.model["online"]
        score = mean_return(lambda x: best_actions(online, x, self.args), 20, VALIDATION_SEED)
        if all(score >= earlier for _, earlier in self.validations):
            self.model["best"].load_state_dict(online.state_dict())
        self.validations.append((self.moves, float(score)))
        print(f"\rvalidation return {score:.1f}".ljust(40), file=sys.stderr)

    def state_dict(self):
        memory = {"states": self.states[: self.moves], "outcomes": self.outcomes[: self.moves]}
        names = ("moves", "returns", "validations", "seed", "actions")
        return memory | {name: getattr(self, name) for name in names}

    def load_state_dict(self, state):
        self.moves, self.returns = state["moves"], state["returns"]
        self.validations = state["validations"]
        self.states[: self.moves], self.outcomes[: self.moves] = state["states"], state["outcomes"]
        self.begin(state["seed"])
        for action in state["actions"]:  # Playing the episode again puts the game where it was.
            self.act(action)


def draw_returns(figure, player):
    axes = figure.add_subplot(xlabel="moves", ylabel="return")
    axes.plot(*np.transpose(player.returns), ".", markersize=3, label="training episodes")
    axes.plot(*np.transpose(player.validations), "o-", label="validation, with no random moves")
    figure.legend(loc="outside upper center", ncols=2)


def main(argv=None):
    args = parse(argv)
    model = build_model(args).to(args.device)
    player = Player(model, args)
    optimizer = optim.Adam(model["online"].parameters(), args.lr)
    ceiling = FOR_EVER if args.optimistic else math.inf
    trainer = train.Trainer(
        model,
        forward=lambda model, batch: batch_loss(model, batch, args.gap, ceiling),
        optimizer=optimizer,
        scheduler=common.schedule(optimizer, args),
        schedule_by="step",
        callbacks=[player],
        **args.run.trainer_options(),
    )
    common.fit(trainer, args, player)

    dice = np.random.default_rng(0)
    learned = mean_return(lambda x: best_actions(model["best"], x, args), 100, TEST_SEED)
    random = mean_return(lambda x: dice.integers(ACTIONS, size=len(x)), 100, TEST_SEED)
    common.report(args, trainer, {"test_return": learned}, "random moves", {"test_return": random})
    common.draw(args, "returns.png", draw_returns, player)


if __name__ == "__main__":
    main()

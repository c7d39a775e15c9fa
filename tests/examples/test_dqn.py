from pathlib import Path

import numpy as np
import pytest

import dqn
import nnlite
from tests.examples.support import assert_matches_torch, assert_resumes_and_evaluates, run


def test_it_learns_to_outlast_random_moves():
    summary = run(dqn, "--steps", 500, pictures=True)
    assert 18 < summary["baseline"]["test_return"] < 27
    assert summary["test_return"] > 60
    assert Path("run/returns.png").exists()


@pytest.mark.parametrize("flag", ["--original", "--pixels"])
def test_it_resumes_in_mid_episode_with_a_full_memory(flag, monkeypatch):
    for name, value in {"MEMORY": 50, "RANDOM_MOVES": 40, "STEPS_AN_EPOCH": 8}.items():
        monkeypatch.setattr(dqn, name, value)
    assert_resumes_and_evaluates(dqn, [], flag, "--batch-size", 4, steps=20, stop_at=11)


def test_the_original_is_the_mnist_network_and_starts_with_no_hopes():
    network = dqn.q_network(dqn.parse(["--original", "--pixels"]))
    assert [len(x.bias) for x in network if hasattr(x, "bias")] == [32, 64, 1024, 2]
    assert network[-1].bias.abs().max() < 1


@pytest.mark.parametrize("flags", [[], ["--pixels"]])
def test_it_matches_torch(flags):
    args = dqn.parse(flags)
    batch = next(iter(dqn.Player(None, args)))
    assert batch[-1].any() and not batch[-1].all()
    assert_matches_torch(
        dqn,
        lambda script: script.build_model(args),
        batch,
        lambda script, model, batch: script.batch_loss(model, batch, args.gap),
    )


def test_only_the_action_taken_has_an_error_and_a_fall_has_no_future():
    model = {"online": lambda x: x, "target": lambda x: 10 * x}
    values = nnlite.tensor([[1.0, 2.0], [3.0, 4.0]])
    batch = values, nnlite.tensor([0, 1]), nnlite.ones(2), values, nnlite.tensor([0.0, 1.0])
    expected = ((1 + 0.99 * 20 - 1) ** 2 + (1 - 4) ** 2) / 4
    assert dqn.batch_loss(model, batch).item() == pytest.approx(expected)
    expected = ((1 + 0.99 * 20 - 0.5 * (20 - 10) - 1) ** 2 + (1 - 4) ** 2) / 4
    assert dqn.batch_loss(model, batch, gap=0.5).item() == pytest.approx(expected)


def test_running_out_of_time_is_no_fall():
    def steady(histories):
        return (histories[:, 1] @ [0.1, 0.3, 3, 1] > 0).astype(int)

    assert dqn.mean_return(steady, 3, seed=0) == 500
    player = dqn.Player(None, dqn.parse([]))
    player.begin(0)
    for _ in range(499):
        player.act(int(steady(player.history[None])[0]))
    player.move(chance=1)
    assert player.returns[-1] == (player.moves, 500)
    assert player.outcomes[player.moves - 1, 2] == 0


def test_a_drawing_shows_the_place_and_the_angle_but_no_speed():
    pictures = dqn.drawn(np.float32([[0, 0, 0, 0], [0, 9, 0, 9], [1, 0, 0, 0], [0, 0, 0.2, 0]]))
    upright, fast, moved, leaning = pictures
    np.testing.assert_array_equal(fast, upright)
    np.testing.assert_array_equal(moved, np.roll(upright, 4, axis=1))
    assert leaning[0].argmax() > upright[0].argmax() + 3

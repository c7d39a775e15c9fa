"""What all scripts share, through the smallest script that there could be."""

import io
import sys
from pathlib import Path

import numpy as np
import pytest

import common
import nnlite
from nnlite import nn, optim, train
from tests.examples.support import refusal, run

script = sys.modules[__name__]


def main(argv):
    parser = common.make_parser("line", "", data="a folder", steps=4, batch_size=1, lr=0.1)
    parser.add_argument("--best", action="store_true")
    args = common.parse(parser, argv, {"lr": 0.01, "batch_size": 7})
    with common.reading(args, "Ask the author.") as folder:
        target = float(common.find(folder, "*.txt")[0].read_text())
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = optim.SGD(model.parameters(), args.lr)
    trainer = train.Trainer(model, nn.MSELoss(), optimizer, **args.run.trainer_options())
    one = nnlite.ones(1, 1)
    common.fit(trainer, args, [(one, one * target)], [(one, one * 0.36)], best=args.best)
    figures = {"test_weight": model.weight.item(), "test_nothing": float("nan")}
    common.report(args, trainer, figures, "zero", {"test_weight": 0})


@pytest.fixture(autouse=True)
def target(in_an_empty_folder):
    Path("target.txt").write_text("1")


def test_the_summary_holds_the_result_and_the_baseline():
    summary = run(script, ".")
    assert summary["test_weight"] == pytest.approx(1 - 0.8**4)
    assert summary["test_nothing"] is None
    assert summary["baseline"] == {"name": "zero", "test_weight": 0}


def test_missing_data_says_where_to_get_it():
    assert refusal(script) == "line.py needs DATA.\nAsk the author."
    assert refusal(script, "elsewhere") == "line.py cannot find elsewhere.\nAsk the author."
    Path("empty").mkdir()
    assert refusal(script, "empty").endswith("a file named like *.txt\nAsk the author.")
    assert not Path("run").exists()


def test_a_file_and_its_gzipped_copy_are_one():
    for name in ("target.txt.gz", "other.txt.gz", "._target.txt"):
        Path(name).touch()
    assert common.find(Path(), "*.txt") == [Path("other.txt.gz"), Path("target.txt")]


def test_a_name_in_capitals_is_found_too():
    Path("MORE.TXT").touch()
    assert common.find(Path(), "*.txt") == [Path("MORE.TXT"), Path("target.txt")]


def test_a_flag_wins_over_the_original_settings():
    settings = run(script, ".", "--original", "--lr", 0.2)["settings"]
    assert (settings["lr"], settings["batch_size"]) == (0.2, 7)


def test_an_earlier_run_is_never_overwritten():
    run(script, ".")
    assert "Pass --resume, --evaluate or another --out" in refusal(script, ".")


def test_a_run_resumes_with_its_settings_and_may_grow():
    run(script, ".", "--lr", 0.25, "--resume")
    assert "with --lr 0.25, and now it is 0.1" in refusal(script, ".", "--resume", "--lr", 0.1)
    assert run(script, ".", "--resume", "--steps", 6)["test_weight"] == 1 - 0.5**6
    assert run(script, ".", "--evaluate")["settings"]["steps"] == 6


def test_the_best_weights_are_tested_on_request():
    assert run(script, ".", "--best")["test_weight"] == pytest.approx(0.36)
    assert run(script, ".", "--evaluate")["step"] == 2
    assert run(script, "--evaluate", ".", "--checkpoint", "run/last.safetensors")["step"] == 4


@pytest.mark.parametrize("out", ["run", "branch"])
def test_a_run_resumes_from_a_given_checkpoint(out):
    run(script, ".")
    flags = ["--resume", "--checkpoint", "run/best.safetensors", "--steps", 3]
    assert run(script, ".", *flags, out=out)["test_weight"] == pytest.approx(1 - 0.8**3)
    assert train.read_checkpoint(f"{out}/last.safetensors")["progress"]["step"] == 3


@pytest.mark.parametrize("mode", ["--resume", "--evaluate"])
def test_another_runs_checkpoint_leaves_this_runs_results_alone(mode):
    run(script, ".")
    run(script, ".", "--lr", 0.2, out="other")
    assert "holds another run" in refusal(
        script, ".", mode, "--checkpoint", "other/last.safetensors"
    )


def test_going_back_to_a_checkpoint_loses_nothing():
    run(script, ".")
    last = Path("run/last.safetensors").read_bytes()
    back = [".", "--resume", "--checkpoint", "run/best.safetensors", "--steps"]
    run(script, *back, 2)
    assert Path("run/last.safetensors").read_bytes() == last
    run(script, *back, 3)
    assert Path("run/earlier/1/last.safetensors").read_bytes() == last


def test_a_run_in_a_new_folder_brings_its_best_along():
    run(script, ".", "--best")
    flags = ["--resume", "--checkpoint", "run/last.safetensors", "--steps", 5]
    assert run(script, ".", *flags, out="branch")["test_weight"] == pytest.approx(0.36)


def test_a_run_killed_before_its_first_checkpoint_starts_again_but_results_stay():
    whole = run(script, ".")
    for name in ("last", "best"):
        Path(f"run/{name}.safetensors").unlink()
    assert "holds an earlier run" in refusal(script, ".", "--resume")
    Path("run/summary.json").unlink()
    assert run(script, ".", "--resume")["test_weight"] == whole["test_weight"]


def test_a_checkpoint_that_does_not_fit_is_named():
    assert "last.safetensors" in refusal(script, ".", "--evaluate")
    assert "target.txt" in refusal(script, ".", "--evaluate", "--checkpoint", "target.txt")
    train.Trainer(nn.Linear(1, 1)).save("other.safetensors")
    flags = [".", "--checkpoint", "other.safetensors"]
    assert "from another program" in refusal(script, *flags, "--evaluate")
    assert "expected --resume or --evaluate" in refusal(script, *flags)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_run_that_blows_up_names_the_step():
    assert "step 2" in refusal(script, ".", "--lr", 1e30)


@pytest.mark.parametrize("flag", ["--steps=0", "--steps=1.5", "--lr=-1", "--lr=nan"])
def test_a_bad_number_is_refused(flag, capsys):
    refusal(script, ".", flag)
    assert "expected a" in capsys.readouterr().err


def test_a_console_may_lack_characters(monkeypatch):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "ascii"))
    common.parse(common.make_parser("line", "", data=None, steps=1, batch_size=1, lr=1), [])
    print("café", end="", flush=True)
    assert console.buffer.getvalue() == b"caf?"


def test_an_unknown_device_is_refused():
    assert "tpu" in refusal(script, ".", "--device", "tpu")


@pytest.mark.parametrize("shape", [(30, 4), (12, 40)])
def test_ridge_takes_the_penalty_that_best_predicts_rows_left_out(shape):
    random = np.random.default_rng(0)
    x, new = random.normal(size=shape) + 3, random.normal(size=(5, shape[1]))
    y = x[:, :4].sum(1) + random.normal(size=len(x))

    def fitted(x, y, penalty, new):
        centred = x - x.mean(0)
        weights = np.linalg.solve(centred.T @ centred + penalty * np.eye(shape[1]), centred.T @ y)
        return (new - x.mean(0)) @ weights + y.mean()

    def error(penalty):
        others = ~np.eye(len(x), dtype=bool)
        guesses = [fitted(x[rows], y[rows], penalty, x[~rows])[0] for rows in others]
        return np.mean((guesses - y) ** 2)

    best = min(np.logspace(-3, 6, 19), key=error)
    np.testing.assert_allclose(common.ridge(x, y)(new), fitted(x, y, best, new), rtol=1e-6)

"""`nnlite run` is Python, but for what `torch` and `torchvision` mean."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "kernels"]))}
RUN = ["-m", "nnlite", "run"]


@pytest.fixture
def python(tmp_path):
    def call(*arguments, **files):
        for name, text in files.items():
            path = tmp_path / f"{name.replace('_in_', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
        )
        return done.returncode, done.stdout, done.stderr

    return call


@pytest.mark.parametrize("program", [["app/__main__.py"], ["-m", "app"]])
@pytest.mark.parametrize("ending", ["sys.exit(3)", "(lambda: 1 / 0)()"])
def test_arguments_status_and_traceback_are_pythons(python, program, ending):
    text = f"import sys\nprint(sys.argv, sys.path[0], __name__, __file__)\n{ending}"
    arguments = [*program, "--help", "-m", "--", "two words"]
    expected = python(*arguments, app_in___main__=text)
    assert expected[0] and python(*RUN, *arguments) == expected


@pytest.mark.skipif(os.name == "nt", reason="no signals")
def test_the_process_is_the_programs(python):
    assert python(*RUN, "-c", "import os; os.kill(os.getpid(), 15)")[0] == -signal.SIGTERM


@pytest.mark.parametrize("arguments", [[], ["-I", "main.py"]])
def test_no_program_or_an_option_that_would_undo_the_alias_is_refused(python, arguments):
    status, printed, said = python(*RUN, *arguments, main="print(1)")
    assert (status, printed) == (2, "") and said.startswith("nnlite: error")


def test_names_resolve(python):
    status, _, said = python(*RUN, str(Path(__file__).with_name("names.py")))
    assert status == 1
    assert said.splitlines()[-2:] == [
        "AttributeError: 'Tensor' object has no attribute 'stft'",
        "This program runs on nnlite, and nnlite does not have Tensor.stft: it leaves out FFT",
    ], said


def test_nothing_is_aliased_unasked(python):
    program = "import sys, nnlite.cli, nnlite.aliases; print('torch' in sys.modules, sys.path)"
    _, printed, _ = python("-c", program)
    assert printed.startswith("False") and "aliases" not in printed


@pytest.mark.parametrize("method", ["spawn", *["fork"] * hasattr(os, "fork")])
def test_workers_get_nnlite_and_train_the_shared_model(python, method):
    program = f"""
import sys, torch, torch.multiprocessing as mp

def train(rank, model, counts):
    model(torch.ones(2)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1.0).step()
    counts[rank] += 5

if __name__ == "__main__":
    model, counts = torch.nn.Linear(2, 1, bias=False), torch.zeros(3).share_memory_()
    torch.nn.init.zeros_(model.weight)
    mp.spawn(train, (model.share_memory(), counts[1:]), start_method={method!r})
    print(model.weight.tolist(), counts.tolist())
    mp.spawn(sys.exit, nprocs=2, start_method={method!r})
"""
    status, printed, said = python(*RUN, "main.py", main=program)
    assert printed == "[[-1.0, -1.0]] [0.0, 5.0, 0.0]\n", said
    assert status == 1 and "process 1 exited with code 1" in said

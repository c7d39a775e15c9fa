"""What a library lives through: first runs, threads, forks, exits and other processors."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
import nnlite_kernels
from nnlite import nn, optim
from nnlite_kernels.cpu.runtime import LANES
from tests.kernels.harness import assert_close, kernels_off, kernels_on, normal
from tests.support import DEPTH

HERE = Path(__file__).parent
IMPORTED_FROM = [str(Path(package.__file__).parents[1]) for package in (nnlite, nnlite_kernels)]


def start(*arguments, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(IMPORTED_FROM)} | environment
    return subprocess.Popen(
        [sys.executable, *arguments],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output = process.communicate(timeout=3000 * DEPTH)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


RELU = """
import logging, sys, nnlite
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("nnlite_kernels").setLevel(logging.INFO)
nnlite.set_num_threads(3)
def work():
    assert (nnlite.arange(-50_000., 50_000.).relu() > 0).sum() == 49_999
work()
print("numba" in sys.modules, flush=True)
"""
FIRST_RUN = "Compiling kernels for this CPU (first run only)\nTrue\n"


def test_two_first_runs_at_once_leave_a_cache_that_needs_no_compiler(tmp_path):
    racers = [start("-c", RELU, NNLITE_CACHE_DIR=tmp_path) for _ in range(2)]
    assert FIRST_RUN in [finish(racer) for racer in racers]
    assert finish(start("-c", RELU, NNLITE_CACHE_DIR=tmp_path)) == "False\n"


@pytest.mark.skipif(sys.platform == "win32", reason="HOME does not name the cache folder there")
def test_no_home_folder(tmp_path):
    (home := tmp_path / "home").write_text("not a folder")
    homeless = {"HOME": home, "XDG_CACHE_HOME": None, "NNLITE_CACHE_DIR": None}
    assert finish(start("-c", RELU, **homeless)) == FIRST_RUN


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_fork_and_an_exit_while_another_thread_is_in_a_kernel():
    script = """
import os, threading
def keep_working():
    while True:
        work()
threading.Thread(target=keep_working, daemon=True).start()
for _ in range(10):
    if not os.fork():
        work()
        os._exit(0)
    assert os.wait()[1] == 0
print("survived")
"""
    assert finish(start("-c", RELU + script)).endswith("survived\n")


@pytest.mark.parametrize("loss", ["F.mse_loss(y, eye[labels])", "F.cross_entropy(y, labels)"])
def test_an_xor_fit_needs_no_compiler(loss):
    script = f"""
import sys, nnlite, nnlite.nn.functional as F
from nnlite import nn
nnlite.manual_seed(0)
x, labels = nnlite.tensor([[0., 0], [0, 1], [1, 0], [1, 1]]), nnlite.tensor([0, 1, 1, 0])
model = nn.Sequential(nn.Linear(2, 50), nn.Tanh(), nn.Linear(50, 50), nn.ReLU(), nn.Linear(50, 2))
adam, eye = nnlite.optim.Adam(model.parameters(), 0.01), nnlite.eye(2)
for _ in range(100):
    adam.zero_grad()
    y = model(x)
    {loss}.backward()
    adam.step()
print(y.argmax(1).tolist(), {{"numba", "llvmlite"}} & sys.modules.keys())
"""
    assert finish(start("-c", script)) == "[0, 1, 1, 0] set()\n"


def network(dtype, dropout):
    nnlite.manual_seed(0)
    hidden = nn.Linear(90, 250), nn.ReLU(), nn.Linear(250, 130), nn.ReLU(), nn.Dropout(dropout)
    return nn.Sequential(*hidden, nn.Linear(130, 7)).to(dtype)


def train(model, steps):
    adam = optim.Adam(model.parameters(), eps=1e-4)
    for _ in range(steps):
        adam.zero_grad()
        loss = F.cross_entropy(model(normal(50, 90, zeros=0.8)), np.arange(50) % 7)
        loss.backward()
        adam.step()
    return [np.asarray(x) for p in model.parameters() for x in (loss, p, p.grad)]


@pytest.mark.parametrize("tasks", [1, 3, 16])
def test_a_whole_step_matches_float64(tasks):
    with kernels_off():
        expected = train(network(nnlite.float64, 0.5), 1)
    with kernels_on(tasks) as launched:
        actual = train(network(nnlite.float32, 0.5), 1)
    assert {"dense_product", "_sparse_product", "_drop", "_cross_entropy", "update"} <= {*launched}
    for result, truth in zip(actual, expected, strict=True):
        assert_close(result, truth)


def test_four_threads_train_to_the_same_bits_as_one():
    alone, *models = (network(nnlite.float32, 0) for _ in range(5))
    usual = nnlite.get_num_threads()
    nnlite.set_num_threads(2)
    try:
        expected = [x.tobytes() for x in train(alone, 30)]
        with ThreadPoolExecutor(4) as threads:
            for result in threads.map(train, models, [30] * 4):
                assert [x.tobytes() for x in result] == expected
    finally:
        nnlite.set_num_threads(usual)


#: These only put another formula in the loops of relu, LSTM or Adam, so quick runs leave them out.
SAME_LOOPS = (
    "tanh",
    "sigmoid",
    "silu",
    "gelu",
    "softplus",
    "gru",
    "SGD",
    "Adagrad",
    "Adadelta",
    "RMSprop",
)


@pytest.mark.parametrize("lanes", sorted({4, 8, 16} - {LANES}))
def test_the_kernels_pass_at_another_vector_width(lanes):
    once = __file__, "runtime/test_threads.py", "test_long_sums.py", "images/test_own_terms.py"
    ignored = [f"--ignore={HERE / path}" for path in once]
    chosen = ["-k", f"not ({' or '.join(SAME_LOOPS)})"] if DEPTH == 1 else []
    tests = HERE, *ignored, *chosen, "-xq", "-pno:cacheprovider"
    assert " passed" in finish(start("-m", "pytest", *tests, NNLITE_LANES=lanes))

"""Workers change when a batch is made, and nothing else."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import nnlite
from nnlite import data, nn, train
from nnlite.data import DataLoader, get_worker_info

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the data sets here are forked")


def draws():
    return [nnlite.rand(()).item(), random.random(), np.random.normal()]


def seed_all(seed):
    nnlite.manual_seed(seed), random.seed(seed), np.random.seed(seed)


class Calls(data.Dataset):
    def __init__(self, function, size=8):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


class Stream(data.IterableDataset):
    def __init__(self, function):
        self.function = function

    def __iter__(self):
        return iter(self.function())


class LazySampler(data.Sampler):
    def __iter__(self):
        return (random.randrange(4) + nnlite.randint(4, ()).item() for _ in range(9))


noisy = Calls(lambda i: np.array([i, *draws()]))


def flat(loader):
    return [x for batch in loader for x in batch.tolist()]


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    "options",
    [
        {"dataset": noisy},
        {"dataset": noisy, "shuffle": True},
        {"dataset": noisy, "shuffle": True, "persistent_workers": True},
        {"dataset": noisy, "sampler": LazySampler()},
        {"dataset": Stream(lambda: (np.array([i, *draws()]) for i in range(7)))},
        {"dataset": Stream(lambda: (np.array(draws()) for _ in "abc")), "persistent_workers": True},
    ],
)
def test_any_count_gives_the_same_batches_and_leaves_the_callers_draws_the_same(options):
    def run(count):
        seed_all(0)
        loader = DataLoader(batch_size=2, num_workers=count, **options)
        return [(batch.tolist(), draws()) for _ in range(2) for batch in loader]

    alone = run(0)
    assert alone == run(1) == run(3)
    numbers = [x for batch, own in alone for row in [*batch, own] for x in row[-3:]]
    assert len(set(numbers)) == len(numbers)


def test_augmentations_resume_with_another_count():
    loader = DataLoader(noisy, 2, True, num_workers=2)
    flat(loader), flat(loader)
    expected, state = flat(loader), loader.state_dict()
    following = flat(loader)
    seed_all(9)
    resumed = DataLoader(noisy, 2, True)
    resumed.load_state_dict(state)
    assert flat(batch for _, batch in resumed.batches(2, 1)) == expected[2:]
    assert flat(resumed) == following


def test_a_trainer_resumes_exactly_and_leaves_no_worker(tmp_path):
    def fit(out, steps, count):
        seed_all(0)
        model = nn.Sequential(nn.Dropout(0.2), nn.Linear(3, 1))
        optimizer = nnlite.optim.SGD(model.parameters(), 0.1)
        trainer = train.Trainer(model, nn.MSELoss(), optimizer, out=tmp_path / out, verbose=False)
        samples = Calls(lambda i: (nnlite.tensor(draws()), nnlite.tensor([i / 8])))
        trainer.fit(DataLoader(samples, 2, True, num_workers=count), steps=steps, resume=True)
        assert not multiprocessing.active_children()
        assert not trainer.predict(loader := DataLoader(samples, 8)).equal(trainer.predict(loader))
        return model[1].weight.tolist()

    fit("split", 5, 2)
    assert fit("split", 10, 1) == fit("whole", 10, 0)


def test_batches_are_made_ahead_and_in_other_processes():
    made = multiprocessing.Semaphore(0)

    def sample(index):
        made.release()
        info = get_worker_info()
        return np.full(2**18, os.getpid()), info.id, info.num_workers, info.dataset.tag

    def init(id):
        get_worker_info().dataset.tag = 10 + id

    batches = iter(DataLoader(Calls(sample), None, num_workers=2, worker_init_fn=init))
    first = next(batches)
    assert all(made.acquire(timeout=60) for _ in range(5))
    samples = [first, *batches]
    assert [x[1:] for x in samples] == [(0, 2, 10), (1, 2, 11)] * 4
    assert len({x[0][-1].item() for x in samples} - {os.getpid()}) == 2
    assert get_worker_info() is None


def test_persistent_workers_last_as_long_as_the_loader():
    loader = DataLoader(Calls(lambda i: os.getpid()), num_workers=2, persistent_workers=True)
    assert flat(loader) == flat(loader)
    next(iter(loader))
    assert len(list(zip(loader, loader, strict=True))) == 8


def own_part():
    info = get_worker_info()
    return range(info.id, 7, info.num_workers)


def test_a_stream_may_split_itself_and_is_never_repeated_or_cut():
    assert flat(DataLoader(Stream(own_part), 2, num_workers=3)) == [0, 3, 1, 4, 2, 5, 6]
    late = Stream(lambda: [-2, -1]) + Stream(own_part)
    assert flat(DataLoader(late, num_workers=3)) == list(range(-2, 7))


class TwoArguments(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


@pytest.mark.parametrize(
    ("fail", "kind", "message"),
    [
        (lambda: {}["absent"], KeyError, r"(?s)absent.*worker 1.*test_workers"),
        (lambda: (_ for _ in ()).throw(TwoArguments(1, 2)), RuntimeError, "TwoArguments: 1 and 2"),
        (lambda: nnlite.ones((), requires_grad=True), RuntimeError, "needs a gradient"),
    ],
)
def test_an_error_is_raised_in_its_turn_and_the_pass_can_go_on(fail, kind, message):
    batches = iter(DataLoader(Calls(lambda i: fail() if i == 3 else i), None, num_workers=2))
    assert [next(batches) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(kind, match=message):
        next(batches)
    assert not multiprocessing.active_children()
    assert list(batches) == [4, 5, 6, 7]


def test_a_samplers_error_waits_for_its_turn():
    batches = iter(DataLoader(range(9), None, sampler=(4 // i for i in (2, 1, 0)), num_workers=1))
    assert [next(batches), next(batches)] == [2, 4]
    with pytest.raises(ZeroDivisionError):
        next(batches)


def test_a_dead_or_stuck_worker_is_reported(monkeypatch):
    with pytest.raises(RuntimeError, match="worker 0 exited unexpectedly, with code -9"):
        list(DataLoader(Calls(lambda i: os.kill(os.getpid(), signal.SIGKILL)), num_workers=2))
    monkeypatch.setattr(data.workers, "_GRACE_SECONDS", 0)
    with pytest.raises(RuntimeError, match="timed out"):
        list(DataLoader(Calls(lambda i: time.sleep(600)), num_workers=2, timeout=0.05))


@pytest.mark.parametrize("dataset", [Calls(lambda i: np.ones(2**18)), Stream(own_part)])
def test_a_break_ends_the_workers(dataset):
    for _ in DataLoader(dataset, num_workers=2):
        assert len(multiprocessing.active_children()) == 2
        break


def test_spawned_workers():
    loader = DataLoader(range(4), 2, num_workers=1, multiprocessing_context="spawn")
    assert flat(loader) == [0, 1, 2, 3]


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "pass"])
def test_workers_end_with_their_parent(ending):
    program = f"""
import os, time, nnlite.data
nnlite.data.workers._GRACE_SECONDS = 0
class Slow(list):
    def __getitem__(self, i):
        time.sleep(600 * (i > 1))
        return i
batches = iter(nnlite.data.DataLoader(Slow(range(9)), None, num_workers=2))
print(next(batches), next(batches), flush=True)
{ending}
"""
    # The workers inherit the pipes, so this returns only when they are gone.
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"0 1\n", b"")

"""The parts that need no MPI."""

import copy
import os
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
from nnlite import distributed, nn
from nnlite.distributed import resources
from nnlite.distributed.batch_queue import BatchQueue
from nnlite.distributed.world import World
from nnlite.nn import functional as F
from tests.support import examples


def test_averaged_gradients_give_the_step_of_the_combined_batch():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()
    model[0].bias.requires_grad = False
    twin, x, y = copy.deepcopy(model), nnlite.randn(7, 3).double(), nnlite.randn(7, 1).double()
    F.mse_loss(twin(x), y).backward()
    nnlite.optim.AdamW(twin.parameters(), lr=0.1).step()

    average = distributed.GradientAverage()
    for rows in (slice(5), slice(5, 7)):
        loss = F.mse_loss(model(x[rows]), y[rows])
        average.add(distributed.compute_gradients(model, loss), len(x[rows]))
    assert model[0].weight.grad is None
    distributed.apply_gradients(
        model, nnlite.optim.AdamW(model.parameters(), lr=0.1), average.mean()
    )
    np.testing.assert_allclose(*map(distributed.get_parameters, (model, twin)), rtol=1e-9)


def test_parameters_are_copied_both_ways():
    model, vector = nn.Linear(2, 1), nnlite.tensor([1.0, 2, 3])
    distributed.set_parameters(model, vector)
    vector.zero_()
    distributed.get_parameters(model).zero_()
    with pytest.raises(ValueError, match=r"got shape \(4,\), expected \(3,\)"):
        distributed.set_parameters(model, nnlite.ones(4))
    assert (model.weight.tolist(), model.bias.tolist()) == ([[1, 2]], [3])


@examples(50)
@given(
    st.lists(st.sampled_from(["out", "out", "apply", "drop", "restart"]), max_size=40), st.randoms()
)
def test_the_queue_applies_each_batch_exactly_once(events, random):
    queue, jobs, applied = BatchQueue(0, 20, ()), [], []
    for event in [*events, *["out", "apply"] * 60]:
        if event == "out":
            jobs += filter(None, [queue.hand_out(3)])
        elif event == "restart":
            queue, jobs = BatchQueue(queue.oldest, 20, queue.applied), []
        elif jobs:
            job = jobs.pop(random.randrange(len(jobs)))
            queue.take_back(job) if event == "drop" else queue.settle(job)
            applied += job * (event == "apply")
    assert sorted(applied) == list(range(20)) and queue.oldest == 20


@pytest.mark.parametrize(
    ("places", "threads"),
    [
        ([("a", range(8))] * 3, 2),
        ([("a", range(8)), ("b", range(8))], 8),
        ([("a", range(8)), ("a", range(8, 16))], 8),
    ],
)
def test_ranks_share_the_cores_that_they_have_in_common(monkeypatch, places, threads):
    chosen = []
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": ""})
    monkeypatch.setattr(resources, "get_num_threads", lambda: 8)
    monkeypatch.setattr(resources, "set_num_threads", chosen.append)
    resources.take_cores(0, places)
    assert chosen == [threads]


@pytest.mark.parametrize(("cores", "warns"), [(8, True), (2, False)])
def test_open_mpis_binding_to_one_core_is_named(monkeypatch, caplog, cores, warns):
    monkeypatch.setattr(os, "environ", {"OMPI_COMM_WORLD_SIZE": "2"})
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(resources, "get_num_threads", lambda: 1)
    monkeypatch.setattr(resources, "set_num_threads", lambda count: None)
    resources.take_cores(0, [("a", [0]), ("a", [1])])
    assert ("--bind-to none" in caplog.text) == warns


def test_ranks_that_each_believe_they_are_alone_are_refused(monkeypatch):
    class Lonely:
        """Stands for mpi4py, which starts MPI as it is imported."""

        @property
        def MPI(self):
            seen.append(os.environ["CUDA_VISIBLE_DEVICES"])
            comm = mock.Mock(**{"Get_rank.return_value": 0, "Get_size.return_value": 1})
            return mock.Mock(**{"COMM_WORLD.Dup.return_value": comm})

    seen, batch_script = [], {"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "4,7"}
    monkeypatch.setitem(sys.modules, "mpi4py", Lonely())
    monkeypatch.setattr(os, "environ", batch_script | {"SLURM_NTASKS": "4"})
    assert World().size == 1
    monkeypatch.setattr(os, "environ", batch_script | {"SLURM_STEP_NUM_TASKS": "4"})
    with pytest.raises(RuntimeError, match=r"started 4 processes.*srun --mpi=pmix"):
        World()
    assert (seen[0], seen[-1]) == ("4,7", "7")


def test_missing_mpi_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ImportError, match="pip install mpi4py"):
        World()

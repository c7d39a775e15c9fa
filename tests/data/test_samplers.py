import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
from nnlite import data
from tests.support import examples


def test_random_sampler_uses_every_index_before_it_repeats_one():
    drawn = list(data.RandomSampler(range(5), num_samples=12))
    assert sorted(drawn[:5]) == sorted(drawn[5:10]) == list(range(5)) and len(drawn) == 12
    assert len(set(data.RandomSampler(range(100), replacement=True))) < 80


def test_weights_set_the_frequencies():
    drawn = list(data.WeightedRandomSampler(nnlite.tensor([1.0, 0, 3]), 4000))
    np.testing.assert_allclose(np.bincount(drawn) / 4000, [0.25, 0, 0.75], atol=0.03)
    assert sorted(data.WeightedRandomSampler([1, 0, 99], 2, replacement=False)) == [0, 2]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "weight -1"),
        ([np.nan], "weight nan"),
        ([1, 0], "1 weights above"),
        ([[1]], "shape"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        data.WeightedRandomSampler(weights, 2, replacement=False)


def test_batch_sampler_gives_lists():
    assert list(data.BatchSampler(data.SequentialSampler("abc"), 2, False)) == [[0, 1], [2]]
    assert list(data.BatchSampler(range(3), 2, True)) == [[0, 1]]


def test_a_sampler_written_as_in_pytorch_keeps_its_order():
    class Backwards(data.RandomSampler):
        def __iter__(self):
            return reversed(range(len(self)))

    loader = data.DataLoader(np.arange(5), 5, sampler=Backwards(range(5)))
    assert next(iter(loader)).tolist() == [4, 3, 2, 1, 0]


@examples(50)
@given(st.lists(st.integers(0, 30), max_size=40), st.integers(1, 70), st.booleans())
def test_buckets_hold_every_sample_once_within_the_budget(lengths, budget, shuffle):
    sampler = data.BucketBatchSampler(lengths, budget, shuffle)
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert sorted(i for batch in batches for i in batch) == list(range(len(lengths)))
    for batch in batches:
        assert len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= budget


def test_buckets_waste_little_and_change_between_epochs():
    lengths = np.random.default_rng(0).integers(1, 20, 2000)
    sampler = data.BucketBatchSampler(lengths, 70)
    first, second = list(sampler), list(sampler)
    assert sum(len(b) * lengths[b].max() for b in first) < 1.02 * lengths.sum()
    assert lengths.sum() / len(first) > 55
    assert sorted(map(sorted, first)) != sorted(map(sorted, second))


@pytest.mark.parametrize(
    "sampler",
    [
        data.RandomSampler(range(5), True, 10**10),
        data.RandomSampler(range(5), False, 10**10),
        data.WeightedRandomSampler([1] * 5, 10**10),
    ],
)
def test_an_endless_epoch_is_drawn_as_it_is_needed(sampler):
    loader = data.DataLoader(np.arange(5), 100, sampler=sampler)
    assert len(loader) == 10**8 and set(next(iter(loader)).tolist()) == set(range(5))


def test_drawing_in_blocks_changes_no_stored_runs_order():
    count, rng = 2**17 + 3, np.random.default_rng
    uniform = data.RandomSampler(range(7), True, count).order(rng(0))
    assert list(uniform) == rng(0).integers(7, size=count).tolist()
    weighted = data.WeightedRandomSampler([1, 3], count).order(rng(0))
    assert list(weighted) == rng(0).choice(2, count, p=[0.25, 0.75]).tolist()


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [2, 9, 10])
def test_ranks_share_the_indices_as_in_pytorch(size, drop_last):
    torch = pytest.importorskip("torch")
    for rank in range(3):
        arguments = range(size), 3, rank, False, 0, drop_last
        theirs = torch.utils.data.DistributedSampler(*arguments)
        assert list(data.DistributedSampler(*arguments)) == list(theirs)


def test_ranks_shuffle_alike_in_each_epoch():
    ranks = [data.DistributedSampler(range(12), 3, rank) for rank in range(3)]
    first = [i for sampler in ranks for i in sampler]
    for sampler in ranks:
        sampler.set_epoch(1)
    second = [i for sampler in ranks for i in sampler]
    assert first != second and sorted(first) == sorted(second) == list(range(12))

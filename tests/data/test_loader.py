import collections
import tracemalloc

import numpy as np
import pytest

import nnlite
from nnlite import data
from nnlite.core.random import default_generator
from nnlite.data import DataLoader, Subset, TensorDataset


class Squares(data.Dataset):
    def __init__(self, size=10):
        self.size, self.fetched = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        assert type(index) is int
        self.fetched.append(index)
        return index, index**2


def order(loader):
    return [i for batch in loader for i in batch[0].tolist()]


def described(batch):
    if hasattr(batch, "dtype"):
        return str(batch.dtype).removeprefix("torch."), batch.tolist()
    if isinstance(batch, dict):
        return {key: described(value) for key, value in batch.items()}
    return batch if isinstance(batch, str) else (type(batch), [described(x) for x in batch])


Pair = collections.namedtuple("Pair", "x y")


@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"batch_size": 3, "drop_last": True}])
@pytest.mark.parametrize(
    "sample",
    [
        lambda i: i,
        lambda i: (i / 2, i > 2, f"word {i}"),
        lambda i: {"x": np.full((2, 2), i, "f4"), "more": [np.int16(i), Pair(i, np.float32(i))]},
    ],
)
def test_batches_are_pytorchs(sample, options):
    torch = pytest.importorskip("torch")
    samples = [sample(i) for i in range(7)]
    ours, theirs = DataLoader(samples, **options), torch.utils.data.DataLoader(samples, **options)
    assert len(ours) == len(theirs)
    assert described(list(ours)) == described(list(theirs))


def test_each_epoch_is_a_new_permutation():
    loader = DataLoader(Squares(20), 3, shuffle=True)
    first, second = order(loader), order(loader)
    assert first != second and sorted(first) == sorted(second) == list(range(20))
    assert order(DataLoader(Squares(20), 3, shuffle=True)) != first


def test_manual_seed_repeats_orders_before_or_after_the_loader_is_made():
    def epochs(loader, seed=None):
        if seed is not None:
            nnlite.manual_seed(seed)
        return order(loader), order(loader)

    nnlite.manual_seed(5)
    loader = DataLoader(Squares(20), 3, shuffle=True)
    expected = epochs(loader)
    assert epochs(loader, 5) == epochs(loader, 5) == expected != epochs(loader, 6)

    seeds = set()
    for _ in range(2):
        default_generator.seed()
        loader = DataLoader(Squares(20), 3, shuffle=True)
        nnlite.manual_seed(5)
        seeds.add(loader.seed)
    assert len(seeds) == 1


@pytest.mark.parametrize(
    "options",
    [
        lambda g: {"shuffle": True, "seed": 1},
        lambda g: {"shuffle": True, "generator": g},
        lambda g: {"sampler": data.RandomSampler(range(10), generator=g)},
    ],
)
def test_a_seed_or_generator_of_its_own_leaves_the_default_alone(options):
    orders = []
    for seed in (1, 2):
        nnlite.manual_seed(seed)
        orders.append(order(DataLoader(Squares(), **options(nnlite.Generator().manual_seed(3)))))
        assert default_generator.get_state() == (seed, 0)
    assert orders[0] == orders[1] != list(range(10))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 3, "shuffle": True},
        {"batch_size": 3, "sampler": data.WeightedRandomSampler(range(10), 10)},
        {"batch_size": 3, "sampler": data.SubsetRandomSampler(range(1, 10))},
        {"batch_size": 3, "sampler": [4, 2, 7, 1, 1, 0, 9]},
        {"batch_sampler": data.BucketBatchSampler([1, 2, 3] * 3 + [1], 6)},
    ],
)
def test_it_resumes_at_any_batch_without_drawing_or_fetching(options):
    loader = DataLoader(Squares(), **options)
    order(loader)
    state = loader.state_dict()
    expected = [batch[0].tolist() for batch in loader]
    for start in range(len(loader) + 1):
        nnlite.manual_seed(start)
        resumed = DataLoader(Squares(), **options)
        resumed.load_state_dict(state)
        before = default_generator.get_state()
        rest = list(resumed.batches(1, start))
        assert [indices.tolist() for indices, _ in rest] == expected[start:]
        assert [batch[0].tolist() for _, batch in rest] == expected[start:]
        assert resumed.dataset.fetched == [i for batch in expected[start:] for i in batch]
        assert default_generator.get_state() == before
    assert [batch[0].tolist() for batch in resumed] == expected


def test_arrays_are_gathered_at_once_and_give_the_same_batches(monkeypatch):
    whole = TensorDataset(nnlite.randn(3, 12).T, np.arange(12))
    nested = Subset(Subset(whole, nnlite.arange(11, 0, -1)), [0, 2, 4, 5, -1])
    for dataset in (whole, nested, whole.tensors[0], np.arange(12.0)):
        slow = list(
            DataLoader(dataset, 4, True, seed=1, collate_fn=lambda b: data.default_collate(b))
        )
        with monkeypatch.context() as patch:
            patch.setattr(nnlite.Tensor, "__getitem__", None)
            fast = list(DataLoader(dataset, 4, True, seed=1, device="cpu"))
        assert described(fast) == described(slow)


def test_a_subclass_that_changes_samples_is_not_bypassed():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return (super().__getitem__(index)[0] * 2,)

    assert order(DataLoader(Subset(Doubled(np.arange(4)), [1, 3]), 2)) == [2, 6]


def test_a_batch_is_a_copy_and_carries_gradients():
    x = nnlite.zeros(4, 2)
    next(iter(DataLoader(TensorDataset(x), 4)))[0].add_(1)
    assert not x.any()
    next(iter(DataLoader(TensorDataset(x.requires_grad_()), 3)))[0].sum().backward()
    assert x.grad[:, 0].tolist() == [1, 1, 1, 0]


def test_a_memory_mapped_array_stays_on_disk(tmp_path):
    written = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (2**12, 2**14))
    written[7] = 7
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    tracemalloc.start()
    (batch,) = next(iter(DataLoader(TensorDataset(mapped[:, 1:]), 2, sampler=[7, 4000])))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch.add_(1)[:, 0].tolist() == [8, 1]
    assert peak < mapped.nbytes / 100


def test_streams_and_single_samples():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(10, 15))

    assert [b.tolist() for b in DataLoader(Stream(), 2, drop_last=True)] == [[10, 11], [12, 13]]
    assert [(i.tolist(), b.tolist()) for i, b in DataLoader(Stream(), 3).batches(0, 1)] == [
        ([3, 4], [13, 14])
    ]
    assert list(DataLoader(Stream(), None)) == [10, 11, 12, 13, 14]
    assert [x.shape for x in DataLoader([np.ones(2), np.ones(3)], None)] == [(2,), (3,)]


def test_concatenation():
    joined = Squares(2) + Squares(0) + Squares(3)
    assert order(DataLoader(joined, 2)) == [0, 1, 0, 1, 2]
    assert joined[-1] == (2, 4)


@pytest.mark.parametrize(
    ("lengths", "sizes"), [([7, 3], [7, 3]), ([0.55, 0.25, 0.2], [6, 2, 2]), ([10, 0], [10, 0])]
)
def test_random_split(lengths, sizes):
    parts = data.random_split(Squares(), lengths, nnlite.Generator().manual_seed(1))
    dealt = [i for part in parts for i in part.indices]
    assert [len(part) for part in parts] == sizes
    assert sorted(dealt) == list(range(10)) != dealt
    again = data.random_split(Squares(), lengths, nnlite.Generator().manual_seed(1))
    assert again[0].indices == parts[0].indices


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DataLoader(Squares(), 0), "batch_size=0"),
        (lambda: DataLoader(Squares(), 2.0), "batch_size=2.0"),
        (lambda: DataLoader(Squares(), shuffle=True, sampler=[0]), "shuffle and sampler"),
        (lambda: DataLoader(Squares(), 2, batch_sampler=[[0]]), "batch_sampler and batch_size"),
        (lambda: DataLoader(iter([])), "got list_iterator"),
        (lambda: DataLoader([], shuffle=True), "empty data set"),
        (lambda: DataLoader(Squares(), timeout=-1), "timeout"),
        (lambda: DataLoader(Squares()).load_state_dict({"seed": 1}), "epoch=None"),
        (lambda: list(DataLoader(np.ones(3), sampler=[3], device="cpu")), "index 3"),
        (lambda: list(DataLoader(np.ones(3), sampler=[0.5])), "expected a list of integers"),
        (lambda: TensorDataset(np.ones(3), np.ones((2, 3))), r"\(3,\), \(2, 3\)"),
        (lambda: data.random_split(Squares(), [5, 4]), "sum to 10"),
        (lambda: data.random_split(Squares(), [1.5, -0.5]), "sum to 10"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        make()


@pytest.mark.parametrize("made_first", [True, False])
@pytest.mark.parametrize("own", [True, False])
@pytest.mark.parametrize(
    "options", [{"shuffle": True}, {"sampler": data.WeightedRandomSampler(range(1, 11), 10)}]
)
def test_the_generators_state_alone_resumes_a_loop(options, own, made_first):
    generator = nnlite.Generator() if own else default_generator

    def loaders():
        return [DataLoader(Squares(), 3, generator=generator, **options) for _ in range(2)]

    def epoch(loaders):
        return [(order(loader), nnlite.rand(1, generator=generator).item()) for loader in loaders]

    running = loaders()
    first, _ = epoch(running), epoch(running)
    state = generator.get_state()
    expected = [epoch(running), epoch(running)]
    generator.manual_seed(77)
    resumed = loaders() if made_first else None
    generator.set_state(state)
    resumed = resumed or loaders()
    assert [epoch(resumed), epoch(resumed)] == expected and first not in expected
    generator.set_state(state)
    assert epoch(running) == expected[0]


def test_a_stored_state_keeps_its_orders():
    loader = DataLoader(Squares(), 3, shuffle=True)
    loader.load_state_dict({"seed": 5, "epoch": 2})
    assert order(loader) == np.random.default_rng([5, 2]).permutation(10).tolist()
    assert loader.state_dict() == {"seed": 5, "epoch": 3}


def test_loaders_made_together_have_their_own_seeds():
    assert len({DataLoader(Squares(), shuffle=True).seed for _ in range(3)}) == 3


def test_getitems_fetches_a_whole_batch():
    class Bulk(TensorDataset):
        def __getitems__(self, indices):
            return [(i * 100 + len(indices),) for i in indices]

    assert order(DataLoader(Bulk(np.arange(3)), 2)) == [2, 102, 201]
    assert order(DataLoader(Subset(Bulk(np.arange(3)), nnlite.tensor([2, 1])), 2)) == [202, 102]


def test_stacked_data_sets_and_a_pass_with_a_length():
    batches = iter(DataLoader(data.StackDataset(a=range(3), b="xyz"), 2))
    assert len(batches) == 2 and next(batches)["b"] == ["x", "y"]
    assert data.StackDataset(range(3), "xyz")[2] == (2, "z")


def test_pytorchs_module_paths():
    from nnlite.utils.data._utils.collate import default_collate
    from nnlite.utils.data.dataloader import DataLoader as Loader
    from nnlite.utils.data.dataset import random_split
    from nnlite.utils.data.distributed import DistributedSampler

    assert (default_collate, Loader) == (data.default_collate, DataLoader)
    assert (random_split, DistributedSampler) == (data.random_split, data.DistributedSampler)
    assert nnlite.utils.data.sampler.Sampler is data.Sampler


def test_a_data_set_that_runs_dry_does_not_end_the_epoch_in_silence():
    class Lines:
        lines = iter(range(5))

        def __len__(self):
            return 8

        def __getitem__(self, index):
            return next(self.lines)

    with pytest.raises(RuntimeError, match="StopIteration"):
        list(DataLoader(Lines(), 2))

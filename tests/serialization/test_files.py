import errno
import io
import json
import math
import os
import pickle
import signal
import stat
import subprocess
import sys
import threading
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, strategies as st

import nnlite
from nnlite import nn
from nnlite.serialization import atomic_write, load, save
from tests.support import examples

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def dumped(value):
    save(value, stream := io.BytesIO())
    return stream.getvalue()


def round_trip(value):
    return load(io.BytesIO(dumped(value)))


def tied_model():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight = model[0].weight
    return model


keys = st.none() | st.integers() | st.text() | st.tuples(st.integers(), st.text()) | st.binary()
plain_values = st.recursive(
    keys | st.booleans() | st.floats(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=12,
)


@examples(100)
@given(plain_values)
def test_plain_values_come_back_with_their_types(value):
    assert repr(round_trip(value)) == repr(value)


def test_values_that_look_like_the_format_stay_themselves():
    value = {
        "tensor": "a",
        "dict": [[1, 2]],
        "float": "inf",
        1: {2, 3},
        "1": "\ud800",
        "": -math.inf,
    }
    assert round_trip(value) == value
    assert round_trip(OrderedDict(a=np.float32(0.5), b=np.int64(3))) == {"a": 0.5, "b": 3}


def test_tensors_whose_names_collide_stay_apart():
    one, two, three, four = (nnlite.tensor(float(i)) for i in range(1, 5))
    back = round_trip({"a/b": one, "a": {"b": two}, "__metadata__": three, "\ud800": four})
    assert [back["a/b"], back["a"]["b"], back["__metadata__"], back["\ud800"]] == [1, 2, 3, 4]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64", "f2", "f4", "f8"])
def test_every_dtype_and_layout(dtype):
    grid = np.arange(24).reshape(2, 3, 4).astype(dtype)
    views = [grid, grid.T, grid[:, ::2], grid[::-1], grid[:0], grid[0, 1, 2, ...]]
    for view in [*views, np.broadcast_to(grid[0, 0], (3, 4))]:
        tensor, array = round_trip((nnlite.from_numpy(view), view))
        assert isinstance(tensor, nnlite.Tensor) and isinstance(array, np.ndarray)
        np.testing.assert_array_equal(tensor.numpy(), view, strict=True)
        assert tensor.numpy().flags.writeable


def test_a_transpose_is_not_scrambled(path):
    save({"w": nnlite.tensor([[1, 2, 3], [4, 5, 6]]).T}, path)
    assert load(path)["w"].tolist() == [[1, 4], [2, 5], [3, 6]]
    assert safetensors.numpy.load_file(path)["w"].tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("nested", [False, True])
def test_tied_weights_stay_tied_and_keys_keep_their_order(nested):
    state = tied_model().state_dict()
    back = round_trip({"model": state})["model"] if nested else round_trip(state)
    assert list(back) == list(state)
    back["0.weight"].fill_(7)
    assert (back["1.weight"] == 7).all() and not (back["1.bias"] == 7).any()


def test_a_leaf_still_needs_its_gradient():
    assert round_trip(nnlite.ones(2, requires_grad=True)).requires_grad
    assert not round_trip(nnlite.ones(2)).requires_grad


def test_equal_states_give_equal_bytes():
    state = {"model": tied_model().state_dict(), "step": 3}
    assert dumped(state) == dumped(round_trip(state))


def test_weights_pass_to_pytorch_and_back(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    ours = tied_model()
    save(ours.state_dict(), path)
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    theirs.load_state_dict(load_file(path))
    assert theirs[1].weight.tolist() == ours[0].weight.tolist()

    halved = {key: value.bfloat16() for key, value in theirs.state_dict().items()}
    save_file(halved, path)
    assert {k: v.tolist() for k, v in load(path).items()} == {
        k: v.tolist() for k, v in halved.items()
    }


def test_nothing_is_unpickled_even_on_request(path, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path.write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(ValueError, match="is a pickle"):
        load(path, weights_only=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "where", ["cpu", nnlite.device("cpu"), {"cuda:0": "cpu"}, lambda storage, location: storage]
)
def test_map_location(where):
    assert load(io.BytesIO(dumped(nnlite.ones(2))), where, weights_only=True).tolist() == [1, 1]


def test_what_cannot_be_saved_is_named_and_changes_nothing(path):
    save({"old": 1}, path)
    loop = []
    loop.append(loop)
    with pytest.raises(TypeError, match=r"obj\['a'\]\[0\]: got lock"):
        save({"a": [threading.Lock()]}, path)
    with pytest.raises(TypeError, match=r"obj\['z'\]: got dtype complex"):
        save({"z": np.array([1j])}, path)
    with pytest.raises(ValueError, match="contains itself"):
        save(loop, path)
    assert load(path) == {"old": 1}


def test_every_cut_and_every_flipped_bit_is_noticed():
    whole = dumped({"w": nnlite.arange(4.0), "step": (12, 0.5)})
    for size in range(1, len(whole)):
        with pytest.raises(ValueError, match="damaged"):
            load(io.BytesIO(whole[:size]))
    entry = whole.index(b'"nnlite"') + len(b'"nnlite"')
    for at in range(entry, len(whole)):
        with pytest.raises(ValueError, match=r"damaged|newer"):
            load(io.BytesIO(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>Not found</html>", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ((2**60).to_bytes(8, "little") + b"{}", "is damaged"),
        ((0x280).to_bytes(8, "little") + b"{", "is damaged"),
        (
            safetensors.numpy.save({}, {"nnlite": json.dumps({"version": 3})}),
            "was saved by a newer",
        ),
        (safetensors.numpy.save({}, {"nnlite": "[]"}), "is damaged"),
    ],
    ids=range(7),
)
def test_a_wrong_file_says_what_it_is(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"model.safetensors {message}"):
        load(path)


@posix
def test_kills_leave_the_old_file_and_no_growing_litter(path):
    save({"old": 1}, path)
    dies = (
        "import os, sys; from nnlite.serialization import save\n"
        "os.fsync = lambda descriptor: os.kill(os.getpid(), 9)\n"
        "save({'new': 'long' * 1000}, sys.argv[1])"
    )
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", dies, path]).returncode == -signal.SIGKILL
        assert load(path) == {"old": 1}
        assert len(os.listdir(path.parent)) == 3  # With the draft and its lock.
    save({"new": 2}, path)
    assert load(path) == {"new": 2}
    assert os.listdir(path.parent) == [path.name]


@posix
def test_a_full_disk_leaves_the_old_file(path):
    import resource

    save({"old": 1}, path)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, before[1]))
    try:
        with pytest.raises(OSError, match=r"model\.safetensors'") as failure:
            save(nnlite.zeros(2**19), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert failure.value.errno == errno.EFBIG
    assert load(path) == {"old": 1}
    assert os.listdir(path.parent) == [path.name]


def test_no_permission_and_no_folder_name_the_path(path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"absent.model'"):
        save({}, path.parent / "absent" / "model")
    save({"old": 1}, path)
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root, as in CI, may write anything.
    with pytest.raises(PermissionError, match=r"model\.safetensors'"):
        save({"new": 2}, path)
    assert load(path) == {"old": 1}


@posix
def test_permissions_and_links_are_kept(path):
    (usual := path.with_name("usual")).touch()
    save(1, path)
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    save(2, link)
    assert link.is_symlink() and load(path) == 2
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@posix
def test_the_file_and_then_its_folder_are_synced(path, monkeypatch):
    events = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: events.append((stat.S_ISDIR(os.fstat(fd).st_mode), path.exists()))
    )
    save(1, path)
    assert events == [(False, False), (True, True)]


@posix
def test_writers_take_turns(path):
    seen = []

    def write(letter):
        for _ in range(10):
            with atomic_write(path) as file:
                for _ in range(20):
                    file.write(letter * 5000)
            content = path.read_bytes()
            seen.append((len(content), len(set(content))))

    threads = [threading.Thread(target=write, args=[bytes([i])]) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [(100_000, 1)] * 40

import argparse
import collections
import io
import os
import pathlib
import pickle
import zipfile

import numpy as np
import pytest

import nnlite
from nnlite.serialization import load
from nnlite.serialization.pickles import Reader

torch = pytest.importorskip("torch")


@pytest.fixture(params=[(True, 2), (False, 2), (True, 5), (False, 4)], ids=str)
def dumped(request):
    def dump(value):
        zipped, protocol = request.param
        stream = io.BytesIO()
        torch.save(value, stream, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        stream.seek(0)
        return stream

    return dump


def rezipped(value, change, compression=zipfile.ZIP_STORED):
    torch.save(value, before := io.BytesIO())
    with zipfile.ZipFile(before) as old, zipfile.ZipFile(after := io.BytesIO(), "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, change(content) if "data.pkl" in name else content, compression)
    after.seek(0)
    return after


def test_every_dtype_and_layout(dumped):
    kinds = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
    for kind in kinds:
        x = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, kind))
        views = [x, x.permute(2, 0, 1), x[1:, ::2], x[:0], x[1, 2, 3], x[0, 0].expand(2, 4)]
        for ours, theirs in zip(load(dumped(views)), views, strict=True):
            assert (ours.shape, ours.tolist()) == (theirs.shape, theirs.tolist())
            assert ours.dtype.name == kind


def test_shared_storages_and_parameters(dumped):
    base = torch.zeros(2, 3)
    base.note = "an attribute"
    weight = torch.nn.Parameter(torch.ones(2))
    whole, row, a, b = load(dumped([base, base[1], weight, weight]), weights_only=True)
    row.add_(1)
    assert whole.tolist() == [[0, 0, 0], [1, 1, 1]]
    assert a is b and isinstance(a, nnlite.nn.Parameter) and a.requires_grad


def test_a_checkpoint_loads_into_a_model(dumped):
    def model(nn):
        return nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).eval()

    theirs, ours, x = model(torch.nn), model(nnlite.nn), np.ones((2, 3), "f4")
    ours.load_state_dict(load(dumped({"model": theirs.state_dict()}))["model"])
    np.testing.assert_allclose(ours(x).numpy(), theirs(torch.tensor(x)).detach(), rtol=1e-5)


def test_plain_values(dumped):
    grid = np.arange(6.0).reshape(2, 3)
    values = [
        {"a": [None, True, 2**70, -1.5, "é", b"\xff", b"", bytearray(b"a")], (1, 2): {3}},
        argparse.Namespace(lr=0.1, out=pathlib.Path("a/b"), steps=range(3)),
        [collections.Counter("aab"), collections.defaultdict(int, a=1), frozenset([1])],
        [collections.deque([1], 2), grid, grid.T, grid, np.float32(0.5), np.int64(3), np.ones(0)],
        [np.array(["a", "bc"]), np.array([None, "a"]), np.str_("a"), np.dtype("f2")],
    ]
    assert repr(load(dumped(values))) == repr(values)
    size, device, dtype = load(dumped([torch.Size([2, 3]), torch.device("cuda", 1), torch.int16]))
    assert (size.numel(), device, dtype) == (6, nnlite.device("cuda:1"), nnlite.int16)


def test_map_location_brings_a_gpus_tensors_here():
    def stream():
        return rezipped(torch.ones(2), lambda b: b.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:7"))

    for where in ("cpu", {"cuda:7": "cpu"}, lambda storage, location: storage):
        assert load(stream(), where).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="map_location='cpu'"):
        load(stream())


def test_a_pipe(dumped):
    reading, writing = os.pipe()
    os.write(writing, dumped(torch.ones(2)).read()), os.close(writing)
    with open(reading, "rb") as pipe:
        assert load(pipe).tolist() == [1, 1]


def test_no_code_runs_even_on_request(dumped, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ValueError, match="mkdir, and nnlite runs no code"):
        load(dumped(MakesFolder()), weights_only=False)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(ValueError, match=r"(?s)Linear.*torch.save\(model.state_dict\(\)"):
        load(dumped(torch.nn.Linear(1, 1)), weights_only=False)


def test_damage_raises_a_value_error_and_nothing_else(dumped):
    whole = dumped({"w": torch.arange(4.0), "a": np.ones(2), "s": {1}}).read()
    for at in range(0, len(whole), 3):
        with pytest.raises(ValueError, match="the stream"):
            load(io.BytesIO(whole[:at]))
        try:
            load(io.BytesIO(whole[:at] + bytes([whole[at] ^ 0x42]) + whole[at + 1 :]), "cpu")
        except ValueError as error:
            assert "the stream" in str(error)


def test_a_tensor_stays_inside_its_storage():
    with pytest.raises(ValueError, match="outside its storage"):
        load(rezipped(torch.ones(7), lambda b: b.replace(b"K\x07\x85", b"K\x08\x85")))


def test_limits():
    with pytest.raises(ValueError, match="max_bytes"):
        load(rezipped(torch.zeros(2**18), bytes, zipfile.ZIP_DEFLATED), max_bytes=2**19)
    with pytest.raises(ValueError, match="max_bytes"):
        load(rezipped(torch.zeros(1).expand(2**40), bytes))

    def read(content):
        return Reader("x", 2**20).read(io.BytesIO(content))

    with pytest.raises(ValueError, match="max_bytes"):
        read(b"\x80\x04\x8e" + (2**40).to_bytes(8, "little"))
    with pytest.raises(ValueError, match="max_bytes"):
        read(pickle.dumps([[] for _ in range(10**4)]))
    doubling = b"".join(b"\x94h%c\x86" % i for i in range(60))
    with pytest.raises(ValueError, match="a key of over"):
        read(b"\x80\x04}N" + doubling + b"Ns.")

"""What `save` takes comes back as it was, and a file can name only what is harmless."""

import argparse
import collections
import dataclasses
import datetime
import enum
import io
import json
import pathlib
import subprocess
import sys
import types

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import nn
from nnlite.serialization import container, load, packing, safe_globals, save

Point = collections.namedtuple("Point", "x y")


class Mode(enum.Enum):
    FAST = (1, 2)


class Level(enum.IntEnum):
    LOW = 1


@dataclasses.dataclass(frozen=True)
class Config:
    width: int = 4


class Options(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Net(nn.Module):
    built = 0

    def __init__(self):
        super().__init__()
        Net.built += 1
        self.config, self.act, self.kind = Config(), F.gelu, nn.LayerNorm
        self.embed, self.out = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.out.weight = self.embed.weight
        self.rnn = nn.LSTM(4, 4, 2)
        self.body = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8), nn.BatchNorm1d(2))
        self.again = self.body
        self.out.owner = [self]

    def forward(self, x):
        return self.out(self.act(self.body(self.rnn(self.embed(x))[0])))


def dumped(value):
    save(value, stream := io.BytesIO())
    stream.seek(0)
    return stream


def round_trip(value, **options):
    return load(dumped(value), **options)


def crafted(structure, **arrays):
    return io.BytesIO(container.encode(structure, arrays))


@pytest.mark.parametrize(
    "value",
    [
        argparse.Namespace(lr=0.1, out=pathlib.Path("a/b"), device=nnlite.device("cuda:1")),
        types.SimpleNamespace(a=[nnlite.float16, nnlite.ones(2, 3).size(), np.float32, int]),
        collections.defaultdict(list, a=[1]),
        collections.Counter("hello"),
        collections.OrderedDict(b=1, a=frozenset({2})),
        collections.deque([1, 2], maxlen=3),
        [np.float32(0.1), np.float64("nan"), np.int8(-3), np.True_, np.uint64(2**64 - 1)],
        [np.array(["cat", "b"]), np.array([[None, 1]]), np.ma.array([1, 2], mask=[0, 1])],
        [Point(1, (2,)), Mode.FAST, Level.LOW, Config(3), range(1, 9, 2), bytearray(b"a")],
        [datetime.datetime(2020, 1, 2, 3), datetime.date(2020, 1, 2), datetime.timedelta(1, 2)],
        nn.Parameter(nnlite.ones(2)),
    ],
)
def test_values_come_back_with_their_types(value):
    assert repr(round_trip({"x": value})["x"]) == repr(value)


def test_a_dict_with_attributes_and_a_generator():
    generator = nnlite.Generator().manual_seed(3)
    options, again = round_trip([Options(depth=3), generator])
    assert type(options) is Options and options.depth == 3
    assert nnlite.rand(2, generator=again).equal(nnlite.rand(2, generator=generator))


def test_containers_of_undefined_classes_keep_their_items(monkeypatch):
    stream = dumped([Options(a=1), Point(1, 2), Level.LOW])
    for name in ("Options", "Point", "Level"):
        monkeypatch.delitem(globals(), name)
    assert repr(load(stream)) == "[{'a': 1}, (1, 2), 1]"


def test_views_share_their_memory_again():
    base = nnlite.arange(12.0).reshape(3, 4)
    back = round_trip({"rows": base[1:], "column": base[:, 1], "flip": base.numpy()[::-1]})
    assert back["column"].tolist() == [1, 5, 9]
    back["column"].zero_()
    assert back["rows"].tolist() == [[4, 0, 6, 7], [8, 0, 10, 11]]
    assert back["flip"][2].tolist() == [0, 0, 2, 3]


@pytest.mark.parametrize("wrap", [lambda x: (x,), lambda x: [x], lambda x: {"k": x}])
def test_the_deepest_nest_that_is_saved_loads_from_deep_in_a_program(wrap):
    def below(frames, work):
        return below(frames - 1, work) if frames else work()

    value = 0.5
    for _ in range(packing.DEEPEST):
        value = wrap(value)
    stream = dumped(value)
    assert below(200, lambda: load(stream)) == value
    with pytest.raises(ValueError, match="nests over 200 deep"):
        dumped(wrap(value))


def test_a_deeper_nest_from_the_first_format_loads():
    structure, value = 1, 1
    for _ in range(450):
        structure, value = {"tuple": [structure]}, (value,)
    assert load(crafted(structure)) == value


@pytest.mark.parametrize(
    "start",
    [
        b"GIF89a",
        b"\x80\x04\x95",
        b"\x02" + bytes(7) + b"{}",
        b"\x09" + bytes(7) + b"{1}",
        b"PK\3\4",
    ],
)
def test_a_large_file_of_another_format_is_not_read(tmp_path, start):
    class Counted(io.FileIO):
        def read(self, size=-1):
            assert 0 <= size < 2**20 or self.tell() > 2**30
            return super().read(size)

    with Counted(tmp_path / "large", "w+") as file:
        file.write(start), file.truncate(1_500_000_000), file.seek(0)
        with pytest.raises(ValueError, match="large is"):
            load(file)


def test_a_whole_model_comes_back_without_its_constructor():
    model, x = Net().eval(), nnlite.tensor([[1, 2], [3, 4]])
    built, back = Net.built, round_trip(model, weights_only=False)
    assert Net.built == built and type(back) is Net and not back.body.training
    assert back(x).equal(model(x)) and list(back.state_dict()) == list(model.state_dict())
    assert back.out.weight is back.embed.weight and back.again is back.body
    assert back.out.owner[0] is back
    back.train()(x).sum().backward()
    assert all(p.grad is not None for p in back.parameters())


def test_a_whole_optimizer_goes_on_with_its_model():
    def step(model, optimizer):
        optimizer.zero_grad()
        model(nnlite.ones(2)).square().sum().backward()
        optimizer.step()
        return model.weight.tolist()

    pair = (model := nn.Linear(2, 2)), nnlite.optim.Adam(model.parameters())
    step(*pair)
    assert step(*round_trip(pair)) == step(*pair)


def test_weights_only_takes_the_programs_classes_only_when_listed():
    with pytest.raises(ValueError, match=r"holds a Net.*weights_only=False"):
        round_trip(Net(), weights_only=True)
    with safe_globals([Net, Config]):
        assert type(round_trip(Net(), weights_only=True)) is Net


def test_a_model_that_holds_code_is_refused_with_the_lines_to_write():
    model = nn.Sequential(nn.ReLU())
    model[0].scale = lambda x: 2 * x
    with pytest.raises(TypeError, match=r"(?s)scale: got function.*save\(model.state_dict\(\)"):
        dumped(model)
    with pytest.raises(TypeError, match="got a Config as a key"):
        dumped({(1, Config()): 1})


@pytest.mark.parametrize(
    "node",
    [
        {"global": "subprocess:run"},
        {"global": "nnlite.serialization:save"},
        {"global": f"{__name__}:subprocess.run"},
        {"global": f"{__name__}:dumped"},
        {"object": 0, "class": "subprocess:Popen"},
        {"object": 0, "class": "json:JSONDecoder"},
        {"object": 0, "class": "this:Anything"},
    ],
    ids=json.dumps,
)
def test_a_file_can_neither_import_nor_name_a_librarys_code(node):
    assert subprocess.run
    with pytest.raises(ValueError, match="the stream holds a"):
        load(crafted(node), weights_only=False)
    assert "this" not in sys.modules


@pytest.mark.parametrize("view", [["a", 2**40, 0, [4]], ["a", 8, 4, [4]], ["a", 8, 0, [-4]]])
def test_a_view_stays_inside_its_block(view):
    with pytest.raises(ValueError, match="damaged"):
        load(crafted({"tensor": "a", "view": view}, a=np.ones(2, "f4")))


@pytest.mark.parametrize("engine", ["nnlite", "torch"])
def test_the_tape_sees_an_edit_of_another_loaded_view(tmp_path, engine):
    engine = pytest.importorskip(engine)
    base = engine.arange(6.0)
    engine.save([base[:4], base[2:], engine.ones(2)], tmp_path / "views")
    first, second, apart = nnlite.load(tmp_path / "views")
    loss = (first * nnlite.ones(4, requires_grad=True)).sum()
    apart.zero_()
    loss.backward(retain_graph=True)
    second += 1
    assert first.tolist() == [0, 1, 3, 4]
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()

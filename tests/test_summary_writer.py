import struct

import pytest

import nnlite

pytest.importorskip("tensorboardX")
from tensorboardX.proto.event_pb2 import Event

from nnlite.utils.tensorboard import SummaryWriter


def values(folder):
    found = []
    for path in sorted(folder.glob("events.*")):
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack("<Q", content[:8])
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            found += [(event.step, value) for value in event.summary.value]
    return found


def test_tensors_are_on_disk_at_once(tmp_path):
    weight = nnlite.arange(4.0).requires_grad_()
    writer = SummaryWriter(log_dir=tmp_path)
    writer.add_scalar("Loss (train)", weight.sum(), nnlite.tensor(3))
    writer.add_histogram("w", values=weight, global_step=4)
    writer.add_image("one", nnlite.rand(3, 4, 5))
    writer.add_images("two", nnlite.rand(2, 1, 4, 5))
    writer.add_pr_curve("pr", nnlite.tensor([0, 1]), nnlite.tensor([0.2, 0.9]))
    writer.add_graph(nnlite.nn.Linear(2, 3), nnlite.ones(2))
    writer.add_embedding(nnlite.rand(2, 3), ["a", "b"], nnlite.rand(2, 3, 4, 4))
    writer.add_scalars("acc", {"val": weight[2]}, 5)
    writer.add_hparams({"lr": 0.1, "kind": "sgd"}, {"best": weight[1]}, run_name="h")
    (step, loss), (_, w), (_, one), (_, two), (_, pr), (_, graph) = values(tmp_path)
    assert (step, loss.tag, loss.simple_value, w.histo.sum) == (3, "Loss (train)", 6, 6)
    assert (one.image.width, two.image.width, pr.tag) == (5, 10, "pr")
    assert b"Linear" in graph.tensor.string_val[0]
    assert values(tmp_path / "acc_val")[0][1].simple_value == 2
    assert values(tmp_path / "h")[-1][1].simple_value == 1
    assert (tmp_path / "00000/default/metadata.tsv").read_text() == "a\nb\n"
    writer.close()


def test_writers_in_one_second_keep_each_others_events(tmp_path):
    for step in range(3):
        with SummaryWriter(tmp_path) as writer:
            writer.add_scalar("x", step, step)
    assert [step for step, _ in values(tmp_path)] == [0, 1, 2]

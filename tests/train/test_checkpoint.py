import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import nnlite
from nnlite import nn, optim, train
from nnlite.data import DataLoader
from tests.train.runs import build, contents, plain, samples, table

FIXTURE = Path(__file__).parent / "version_1.safetensors"


def fixture_run(out, user_data):
    """The run that the fixture is from, stopped after 6 steps. Neither may ever change."""
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(0.2), nn.Linear(3, 2))
    optimizer = optim.Adam(model.parameters(), 0.1)
    trainer = train.Trainer(
        model,
        nn.CrossEntropyLoss(reduction="none"),
        optimizer,
        [train.Accuracy(), train.ROCAUC()],
        scheduler=optim.lr_scheduler.CosineAnnealingLR(optimizer, 12),
        schedule_by="step",
        callbacks=[train.EarlyStopping(5), train.RestoreBest(), train.SampleLosses(12)],
        out=out,
        user_data=user_data,
        verbose=False,
    )
    return trainer, DataLoader(samples(12), 3, shuffle=True), DataLoader(samples(5, 40), 2)


def test_a_version_1_checkpoint_resumes(tmp_path):
    shutil.copy(FIXTURE, tmp_path / "last.safetensors")
    trainer, data, validation = fixture_run(tmp_path, {})
    trainer.fit(data, validation, epochs=3, resume=True)
    assert trainer.user_data == {"vocabulary": {"<pad>": 0, "naïve": 1}, "sizes": (4, 3, 2)}
    assert [row["step"] for row in table(tmp_path / "steps.csv")] == list(map(str, range(7, 13)))
    got = [[row["loss"], row["auc"], row["val_loss"]] for row in trainer.progress.epochs]
    unbroken = [[0.78958, 0.55556, 0.69908], [0.37048, 0.96296, 0.7214], [0.4363, 0.85185, 0.74718]]
    np.testing.assert_allclose(np.array(got)[:, :2], np.array(unbroken)[:, :2], rtol=1e-4)
    # The bias before batch norm has a gradient of 0, whose rounding Adam turns into steps. Only
    # validation sees them.
    np.testing.assert_allclose(got, unbroken, rtol=5e-3)


@pytest.fixture
def saved(tmp_path):
    trainer, data, validation = build(
        tmp_path, callbacks=[train.SampleLosses(10)], user_data={1: 2}
    )
    trainer.fit(data, validation, steps=6)
    return tmp_path / "last.safetensors"


def assert_refused(path, message, error=train.CheckpointError, data=None, **options):
    """The trainer, its loader, the generators and the folder all stay as they were."""
    trainer, own_data, _ = build(path.parent, seed=1, user_data={"mine": 1}, **options)
    trainer.step(samples()[:])

    def everything():
        files = {file.name: file.read_bytes() for file in path.parent.iterdir()}
        return plain(trainer.state_dict()), own_data.state_dict(), files

    before = everything()
    with pytest.raises(error, match=message) as caught:
        trainer.fit(data or own_data, epochs=3, resume=path)
    assert data is not None or str(path) in str(caught.value)
    assert everything() == before


def test_other_programs_can_read_the_weights(saved):
    weight = safetensors.numpy.load_file(saved)["model/layers.0.weight"]
    np.testing.assert_array_equal(weight, train.read_checkpoint(saved)["model"]["layers.0.weight"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state | {"version": 3}, "newer nnlite.*version 3"),
        (lambda state: state["model"], "not a Trainer's checkpoint"),
        (lambda state: nnlite.ones(3), "not a Trainer's checkpoint"),
        (lambda state: {k: x for k, x in state.items() if k != "monitor"}, "damaged.*'monitor'"),
    ],
)
def test_another_kind_of_file_is_refused(saved, change, message):
    nnlite.save(change(nnlite.load(saved)), saved)
    assert_refused(saved, message)


@pytest.mark.parametrize("share", [0.001, 0.3, 0.999])
def test_a_damaged_file_is_refused(saved, share):
    content = bytearray(saved.read_bytes())
    at = int(share * len(content))
    saved.write_bytes(content[:at])
    assert_refused(saved, "damaged")
    content[at] ^= 1
    saved.write_bytes(content)
    assert_refused(saved, "damaged")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"hidden": 6},
            r"layers.0.weight it has shape \(5, 4\), and this model has shape \(6, 4\)",
        ),
        ({"scheduler": lambda _: None}, "StepLR.*None"),
        ({"metrics": [train.Accuracy()]}, "auc"),
        ({"callbacks": [train.SampleLosses(11)]}, "10 samples, expected 11"),
    ],
)
def test_another_models_file_is_refused(saved, options, message):
    if "callbacks" in options:  # It is found out last, when the other parts are loaded already.
        options["callbacks"][0].on_batch = lambda *_: None
    assert_refused(saved, f"another model.*{message}", **options)


def test_a_missing_file_and_other_data_are_refused(saved):
    assert_refused(saved.with_name("missing"), "No such file", FileNotFoundError)
    assert_refused(saved, "after batch 2 of 4", ValueError, DataLoader(samples(), 2))


def test_a_callback_may_join_or_leave_on_resume(saved):
    trainer, data, _ = build(saved.parent, callbacks=[train.EarlyStopping(9)])
    assert trainer.fit(data, epochs=2, resume=True)["step"] == 8
    assert trainer.user_data == {1: 2}


@pytest.mark.parametrize("resume", [False, FIXTURE])
def test_an_earlier_run_is_not_overwritten_unasked(saved, resume):
    before = contents(saved.parent)
    trainer, data, _ = build(saved.parent)
    with pytest.raises(FileExistsError, match="resume=True"):
        trainer.fit(data, epochs=1, resume=resume)
    assert contents(saved.parent) == before


def test_a_checkpoint_can_start_a_run_in_another_folder(saved):
    before = contents(saved.parent)
    trainer, data, _ = build(saved.parent / "new" / "branch")
    trainer.fit(data, epochs=2, resume=saved)
    assert [row["step"] for row in table(trainer.out / "epochs.csv")] == ["4", "8"]
    assert contents(saved.parent) == before


def test_a_run_that_fails_before_its_first_step_leaves_its_folder_free(tmp_path):
    trainer, data, _ = build(tmp_path, user_data={"tokenizer": object()})
    with pytest.raises(TypeError, match="tokenizer"):
        trainer.fit(data, epochs=1)
    assert trainer.progress.step == 0
    with pytest.raises(TypeError, match="forward"):
        build(tmp_path)[0].fit([nnlite.ones(3)], epochs=1)
    assert build(tmp_path)[0].fit(data, epochs=1)["step"] == 4


def test_a_full_disk_leaves_the_last_checkpoint_whole(saved, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = saved.read_bytes()
    trainer, data, _ = build(saved.parent)
    trainer.load(saved)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space left") as caught:
        trainer.fit(data, epochs=2)
    assert str(saved.parent) in str(caught.value)
    assert saved.read_bytes() == before

"""`nnlite train`."""

import contextlib
import dataclasses
import hashlib
import importlib.util
import math
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import nnlite
from nnlite import nn, train
from nnlite.cli import optimization, ranks, runs
from nnlite.cli.info import choose_device
from nnlite.cli.messages import flag, printable, say
from nnlite.cli.preparation import Preparation, find_classes
from nnlite.cli.samples import Samples, read_train_and_test
from nnlite.data import DataLoader, TensorDataset
from nnlite.data.named import SAMPLE

#: With the data and the model, these decide every weight of a run.
_SETTINGS = (
    *("batch_size", "seed", "optimizer", "lr", "momentum", "weight_decay"),
    *("schedule", "decay_steps", "gamma", "clip_value", "clip_tensor_norm", "clip_norm"),
    "distributed",
)
_EXTRAS = {"plots": "matplotlib", "tensorboard": "tensorboardX"}
TEST_BATCH = 256


def run(args: Namespace) -> None:
    optimization.fill_in_defaults(args)
    if leads := ranks.leads(args):
        runs.check_folder(args)
    for option, package in _EXTRAS.items():
        if getattr(args, option) and importlib.util.find_spec(package) is None:
            raise ImportError(f"{flag(option)} needs {package}: pip install {package}")
    device = choose_device(args.device)
    preparation, sets, fingerprint = _prepare(args)
    batches: DataLoader[Any] = DataLoader(
        sets[0], args.batch_size, shuffle=True, seed=args.seed, device=device
    )
    test: DataLoader[Any] = DataLoader(sets[1], TEST_BATCH, device=device)
    team, per_step = ranks.make_team(args)
    identity: dict[str, Any] = {
        "data": fingerprint,
        "settings": _settings(args, preparation, per_step),
    }

    nnlite.manual_seed(args.seed)
    model = preparation.new_model().to(device)
    optimizer = optimization.make_optimizer(args, model.parameters())
    if args.distributed == "async":  # The number of pushes is not known beforehand.
        unit, per_epoch, stride = "sample", len(sets[0]), per_step * args.batch_size
    else:
        unit, per_epoch, stride = "step", -(-len(batches) // per_step), 1
    scheduler = optimization.make_scheduler(args, optimizer, per_epoch, stride)
    with runs.claimed(args) if leads else contextlib.nullcontext(Path()) as folder:
        step = runs.resumed_step(folder, identity, args.epochs) if leads else 0
        trainer = train.Trainer(
            model,
            nn.CrossEntropyLoss() if preparation.classes else nn.MSELoss(),
            optimizer,
            [train.Accuracy() if preparation.classes else train.R2()],
            scheduler=scheduler,
            schedule_by=None if scheduler is None else unit,
            clip_value=args.clip_value,
            clip_tensor_norm=args.clip_tensor_norm,
            clip_norm=args.clip_norm,
            callbacks=[train.TensorBoard()] if args.tensorboard else [],
            out=folder,
            save_every=train.Every(epochs=1, steps=args.save_every),
            hyperparameters=identity["settings"] | {"epochs": args.epochs, "data": args.data},
            user_data=identity,
            distributed=team,
        )
        size = sum(param.numel() for param in model.parameters())
        if leads:
            say(f"{args.data or SAMPLE}: {_describe(preparation, sets)}")
            what = f"Resuming {folder} after step {step:,}" if step else f"Training in {folder}"
            say(f"{what}: {preparation.model} with {size:,} parameters, on {device}")
        every = train.Every(epochs=1, steps=args.test_every)
        figures = trainer.fit(batches, test, epochs=args.epochs, validate_every=every, resume=True)
        if trainer.stop_reason:  # Another rank got the signal.
            raise KeyboardInterrupt
        if not leads:
            return

        results = _results(preparation, figures)
        runs.write_json(folder / runs.PREPARATION, dataclasses.asdict(preparation))
        nnlite.save(model.state_dict(), folder / runs.MODEL)
        counts = {"train_samples": len(sets[0]), "test_samples": len(sets[1]), "parameters": size}
        facts = {
            "steps": trainer.progress.step,
            "seconds": round(figures["seconds"], 2),
            "device": device,
        }
        summary = results | trainer.hyperparameters | counts | facts | ranks.facts(team)
        runs.write_json(folder / runs.SUMMARY, summary)
        if args.plots:
            _plot(folder, trainer, test, preparation.classes)
    for name, value in results.items():
        if name != "test_loss" and value is not None:
            print(f"{name.replace('_', ' ')}: {value:{'.2%' if 'accuracy' in name else '.4g'}}")
    print(printable(f"saved {folder / runs.MODEL}"))


def _settings(args: Namespace, preparation: Preparation, per_step: int) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "model": preparation.model,
        "task": "classify" if preparation.classes else "regress",
    }
    settings |= {name: getattr(args, name) for name in _SETTINGS}
    if args.schedule in optimization.FITTED_SCHEDULES:
        settings["epochs"] = args.epochs
    if args.distributed:
        settings["batches_per_push" if args.distributed == "async" else "batches_per_update"] = (
            per_step
        )
    return settings


def _prepare(args: Namespace) -> tuple[Preparation, list[TensorDataset], str]:
    """The preparation, the training and test sets, and a fingerprint of what they were made of."""
    learn, test = read_train_and_test(args)
    classes = find_classes(learn, args.task)
    learn, test = _hold_out(learn) if test is None else (learn, test)
    preparation = Preparation.fit(learn, classes, args.model)
    sets, digest = [], hashlib.sha256(repr((learn.classes, preparation.stored_shape)).encode())
    for part in (learn, test):
        targets = preparation.targets(part)
        sets.append(TensorDataset(preparation.inputs(part.source, part.inputs), targets))
        for array in (part.inputs, part.labels):
            digest.update(np.ascontiguousarray(array).data)
    return preparation, sets, digest.hexdigest()


def _hold_out(samples: Samples) -> tuple[Samples, Samples]:
    """The same fifth whatever --seed is, so that runs can be compared."""
    count = len(samples.labels)
    if count < 2:
        raise ValueError(f"{samples.source} has one sample, expected some to train and test on")
    order, cut = np.random.default_rng(0).permutation(count), max(1, count // 5)
    return samples.take(order[cut:]), samples.take(order[:cut])


def _describe(preparation: Preparation, sets: list[TensorDataset]) -> str:
    shape, classes = "×".join(map(str, preparation.stored_shape)), preparation.classes
    goal = f"{len(classes):,} classes" if classes else "a number to regress on"
    return f"{len(sets[0]):,} training and {len(sets[1]):,} test samples, {shape} inputs, {goal}"


def _results(preparation: Preparation, figures: Mapping[str, float]) -> dict[str, Any]:
    loss = figures["val_loss"]
    if preparation.classes:
        results = {"test_accuracy": figures["val_accuracy"]}
    else:
        results = {"test_r2": figures["val_r2"], "test_mse": loss * preparation.target_scale**2}
    return {
        name: x if math.isfinite(x) else None for name, x in {**results, "test_loss": loss}.items()
    }


def _plot(
    folder: Path, trainer: train.Trainer, test: DataLoader[Any], classes: list[str] | None
) -> None:
    train.plot_curves(folder, folder / runs.CURVES)
    if classes:
        matrix = train.confusion_matrix(trainer.predict(test), test.dataset.tensors[1])
        train.plot_confusion_matrix(matrix, folder / runs.CONFUSION, classes)

"""`nnlite train`."""

import contextlib
import dataclasses
import hashlib
import importlib.util
import math
from argparse import Namespace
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
    *("validate", "validate_every", "distributed"),
)
_EXTRAS = {"plots": "matplotlib", "tensorboard": "tensorboardX"}
TEST_BATCH = 256


def run(args: Namespace) -> None:
    optimization.fill_in_defaults(args)
    if args.validate_every and not args.validate:
        raise ValueError("--validate-every goes with --validate, such as --validate 0.1")
    if leads := ranks.leads(args):
        runs.check_folder(args)
    for option, package in _EXTRAS.items():
        if getattr(args, option) and importlib.util.find_spec(package) is None:
            raise ImportError(f"{flag(option)} needs {package}: pip install {package}")
    device = choose_device(args.device)
    asked = {name: getattr(args, name) for name in _SETTINGS}
    resumed, saved = runs.find_resumed(args, asked) if leads else (None, None)
    saved = ranks.from_leader(args, saved) or {"settings": {}, "table_dtype": "float64"}
    table_dtype = saved["table_dtype"] or "float32"  # A run keeps to the numbers it began with.
    preparation, sets, fingerprint = _prepare(args, table_dtype)
    batches: DataLoader[Any] = DataLoader(
        sets["train"], args.batch_size, shuffle=True, seed=args.seed, device=device
    )
    validation: DataLoader[Any] | None = None
    if args.validate:
        validation = DataLoader(sets["validation"], TEST_BATCH, device=device)
    team, per_step = ranks.make_team(args, saved["settings"])
    identity: dict[str, Any] = {
        "data": fingerprint,
        "table_dtype": table_dtype,
        "settings": _settings(args, preparation, per_step),
    }

    nnlite.manual_seed(args.seed)
    model = preparation.new_model().to(device)
    optimizer = optimization.make_optimizer(args, model.parameters())
    if args.distributed == "async":  # The number of pushes is not known beforehand.
        unit, per_epoch, stride = "sample", len(sets["train"]), per_step * args.batch_size
    else:
        unit, per_epoch, stride = "step", -(-len(batches) // per_step), 1
    scheduler = optimization.make_scheduler(args, optimizer, per_epoch, stride)
    callbacks: list[train.Callback] = [train.RestoreBest()] if args.validate else []
    if args.tensorboard:
        callbacks.append(train.TensorBoard())
    loss = nn.CrossEntropyLoss() if preparation.classes else nn.MSELoss()
    metrics = [train.Accuracy() if preparation.classes else train.R2()]
    with runs.claimed(args, resumed) if leads else contextlib.nullcontext(Path()) as folder:
        step = runs.resumed_step(folder, identity, args.epochs) if leads else 0
        trainer = train.Trainer(
            model,
            loss,
            optimizer,
            metrics,
            scheduler=scheduler,
            schedule_by=None if scheduler is None else unit,
            clip_value=args.clip_value,
            clip_tensor_norm=args.clip_tensor_norm,
            clip_norm=args.clip_norm,
            callbacks=callbacks,
            out=folder,
            save_every=train.Every(epochs=1, steps=args.save_every),
            hyperparameters=identity["settings"] | {"epochs": args.epochs, "data": args.data},
            user_data=identity,
            capture=args.capture,
            distributed=team,
        )
        size = sum(param.numel() for param in model.parameters())
        if leads:
            say(f"{args.data or SAMPLE}: {_describe(preparation, sets)}")
            what = f"Resuming {folder} after step {step:,}" if step else f"Training in {folder}"
            say(f"{what}: {preparation.model} with {size:,} parameters, on {device}")
        every = train.Every(epochs=1, steps=args.validate_every)
        trainer.fit(batches, validation, epochs=args.epochs, validate_every=every, resume=True)
        if trainer.stop_reason:  # Another rank got the signal.
            raise KeyboardInterrupt
        if not leads:
            return

        # Only now does the model meet the test samples, so they can have decided nothing.
        test: DataLoader[Any] = DataLoader(sets["test"], TEST_BATCH, device=device)
        alone = train.Trainer(model, loss, metrics=metrics)
        results = _results(preparation, alone.evaluate(test), "test")
        if validation is not None:
            results = _results(preparation, alone.evaluate(validation), "val") | results
        replacing = (args.out / runs.MODEL).exists() and (
            folder != args.out or trainer.progress.step > step
        )
        if replacing and results["test_loss"] is None:
            raise ValueError(
                f"the new model's test loss is not finite, so {args.out / runs.MODEL} stays as it "
                f"was. The new checkpoints are in {folder}"
            )
        runs.write_json(folder / runs.PREPARATION, dataclasses.asdict(preparation))
        nnlite.save(model.state_dict(), folder / runs.MODEL)
        counts = {f"{name}_samples": len(samples) for name, samples in sets.items()}
        facts = {
            "parameters": size,
            "steps": trainer.progress.step,
            "model_step": trainer.monitor.best_step if args.validate else trainer.progress.step,
            "seconds": round(trainer.progress.seconds, 2),
            "device": device,
        }
        summary = results | trainer.hyperparameters | counts | facts | ranks.facts(team)
        runs.write_json(folder / runs.SUMMARY, summary)
        if args.plots:
            _plot(folder, alone, test, preparation.classes)
    for name, value in results.items():
        if not name.endswith("_loss") and value is not None:
            print(f"{name.replace('_', ' ')}: {value:{'.2%' if 'accuracy' in name else '.4g'}}")
    print(printable(f"saved {args.out / runs.MODEL}"))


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


def _prepare(
    args: Namespace, table_dtype: str
) -> tuple[Preparation, dict[str, TensorDataset], str]:
    """The preparation, the sets by name, and a fingerprint of what they were made of."""
    learn, test = read_train_and_test(args, np.dtype(table_dtype))
    classes = find_classes(learn, args.task)
    if test is None:
        learn, test = _hold_out(learn, 1 / 5)
    digest = hashlib.sha256(repr((learn.classes, learn.inputs.shape[1:])).encode())
    for array in (learn.inputs, learn.labels, test.inputs, test.labels):
        digest.update(np.ascontiguousarray(array).data)
    parts = {"train": learn, "test": test}
    if args.validate:
        parts["train"], parts["validation"] = _hold_out(learn, args.validate)
    preparation, sets = Preparation.fit(parts["train"], classes, args.model, table_dtype), {}
    for name, part in parts.items():
        targets = preparation.targets(part)
        sets[name] = TensorDataset(preparation.inputs(part.source, part.inputs), targets)
    return preparation, sets, digest.hexdigest()


def _hold_out(samples: Samples, share: float) -> tuple[Samples, Samples]:
    """The same samples whatever --seed is, so that runs can be compared."""
    count = len(samples.labels)
    if count < 2:
        raise ValueError(f"{samples.source} has too few samples to hold some out of training")
    order, cut = np.random.default_rng(0).permutation(count), max(1, int(count * share))
    return samples.take(order[cut:]), samples.take(order[:cut])


def _describe(preparation: Preparation, sets: dict[str, TensorDataset]) -> str:
    shape, classes = "×".join(map(str, preparation.stored_shape)), preparation.classes
    goal = f"{len(classes):,} classes" if classes else "a number to regress on"
    sizes = f"{len(sets['train']):,} training"
    if "validation" in sets:
        sizes += f", {len(sets['validation']):,} validation"
    return f"{sizes} and {len(sets['test']):,} test samples, {shape} inputs, {goal}"


def _results(preparation: Preparation, figures: dict[str, float], prefix: str) -> dict[str, Any]:
    if not preparation.classes:
        figures = figures | {"mse": figures["loss"] * preparation.target_scale**2}
    return {f"{prefix}_{name}": x if math.isfinite(x) else None for name, x in figures.items()}


def _plot(
    folder: Path, trainer: train.Trainer, test: DataLoader[Any], classes: list[str] | None
) -> None:
    train.plot_curves(folder, folder / runs.CURVES)
    if classes:
        matrix = train.confusion_matrix(trainer.predict(test), test.dataset.tensors[1])
        train.plot_confusion_matrix(matrix, folder / runs.CONFUSION, classes)

"""A whole run: prepare the data, train a model in a folder, test it, and store it."""

import contextlib
import dataclasses
import importlib.util
import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import nnlite
from nnlite import nn, train as loop
from nnlite.data import DataLoader
from nnlite.data.named import SAMPLE
from nnlite.distributed import DataParallel, ParameterServer, get_rank, get_world_size
from nnlite.distributed.world import world
from nnlite.runs import features, folder, optimization
from nnlite.runs.options import Options
from nnlite.runs.run import TEST_BATCH, Run
from nnlite.runs.sets import Prepared, prepare_for

BATCHES_PER_PUSH, WARM_UP = 5, 20
#: With the data and the model, these decide every weight of a run.
_SETTINGS = (
    *("batch_size", "seed", "optimizer", "lr", "momentum", "weight_decay"),
    *("schedule", "decay_steps", "gamma", "clip_value", "clip_tensor_norm", "clip_norm"),
    *("validate", "validate_every", "distributed"),
)
_EXTRAS = {"plots": "matplotlib", "tensorboard": "tensorboardX"}
_Team = DataParallel | ParameterServer | None
_log = logging.getLogger("nnlite.runs")


def train(data: Any = None, **given: Any) -> Run | None:
    """Train on a file, a folder, a data set's name or `(inputs, labels)`, with `Options`.

    Of several processes, only rank 0 reads and writes the folder, and the others return None.
    """
    options = Options(**given)
    optimization.fill_in_defaults(options)
    if leads := options.distributed is None or get_rank() == 0:
        folder.check_options(options)
    for option, package in _EXTRAS.items():
        if getattr(options, option) and importlib.util.find_spec(package) is None:
            raise ImportError(f"`{option}=True` needs {package}: pip install {package}")
    asked = {name: getattr(options, name) for name in _SETTINGS}
    resumed, saved = folder.find_resumed(options, asked) if leads else (None, {})
    if options.distributed:
        saved = world().gather_plain("the start of the command", saved)[0]

    prepared = how, sets, fingerprint, _ = prepare_for(data, options, saved)
    before, device = saved.get("settings", {}), options.device
    size, epochs = optimization.usual_length(how.model, len(sets["train"]), bool(how.classes))
    options.batch_size = size = options.batch_size or before.get("batch_size") or size
    options.epochs = epochs = options.epochs or epochs
    batches: DataLoader[Any] = DataLoader(
        sets["train"], size, shuffle=True, seed=options.seed, device=device
    )
    loaders: dict[str, DataLoader[Any]] = {
        name: DataLoader(samples, TEST_BATCH, device=device) for name, samples in sets.items()
    }
    team, per_step = _make_team(options, before)
    settings = _settings(options, prepared, per_step)
    identity = {"data": fingerprint, "table_dtype": how.table_dtype, "settings": settings}
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else None

    nnlite.manual_seed(options.seed)
    model = how.new_model().to(device)
    optimizer = optimization.make_optimizer(options, model.parameters())
    if options.distributed == "async":  # The number of pushes is not known beforehand.
        unit, per_epoch, stride = "sample", len(sets["train"]), per_step * size
    else:
        unit, per_epoch, stride = "step", -(-len(batches) // per_step), 1
    scheduler = optimization.make_scheduler(options, optimizer, epochs, per_epoch, stride)
    callbacks: list[loop.Callback] = [loop.RestoreBest()] if options.validate else []
    if options.tensorboard:
        callbacks.append(loop.TensorBoard())
    loss = nn.CrossEntropyLoss() if how.classes else nn.MSELoss()
    metrics = [loop.Accuracy() if how.classes else loop.R2()]
    claim = folder.claimed(options, resumed) if leads else contextlib.nullcontext((Path(), Path()))
    with claim as (out, place):
        step = folder.resumed_step(place, identity, epochs) if leads else 0
        trainer = loop.Trainer(
            model,
            loss,
            optimizer,
            metrics,
            scheduler=scheduler,
            schedule_by=None if scheduler is None else unit,
            clip_value=options.clip_value,
            clip_tensor_norm=options.clip_tensor_norm,
            clip_norm=options.clip_norm,
            callbacks=callbacks,
            out=place,
            save_every=loop.Every(epochs=1, steps=options.save_every),
            hyperparameters=settings | {"epochs": epochs, "data": source},
            user_data=identity,
            capture=options.capture,
            distributed=team,
        )
        count = sum(param.numel() for param in model.parameters())
        if leads:
            _describe(SAMPLE if data is None else source or "arrays", prepared)
            what = f"Resuming {place} after step {step:,}" if step else f"Training in {place}"
            _log.info("%s", f"{what}: {how.model} with {count:,} parameters, on {device}")
        validation, every = loaders.get("validation"), options.validate_every
        schedule = loop.Every(epochs=1, steps=every)
        trainer.fit(batches, validation, epochs=epochs, validate_every=schedule, resume=True)
        if trainer.stop_reason:  # Another rank got the signal.
            raise KeyboardInterrupt
        if not leads:
            return None

        # Only now does the model meet the test samples, so they can have decided nothing.
        alone, progress = loop.Trainer(model, loss, metrics=metrics), trainer.progress
        results = _results(alone, loaders, prepared)
        replacing = (out / folder.MODEL).exists() and (place != out or progress.step > step)
        if replacing and not math.isfinite(results["test_loss"]):
            raise ValueError(
                f"the new model's test loss is not finite, so {out / folder.MODEL} stays as it "
                f"was. The new checkpoints are in {place}"
            )
        folder.write_json(place / folder.PREPARATION, dataclasses.asdict(how))
        nnlite.save(model.state_dict(), place / folder.MODEL)
        facts = {f"{name}_samples": len(samples) for name, samples in sets.items()} | {
            "parameters": count,
            "steps": progress.step,
            "model_step": trainer.monitor.best_step if options.validate else progress.step,
            "seconds": round(progress.seconds, 2),
            "device": device,
        }
        summary = results | trainer.hyperparameters | facts | _team_facts(team)
        folder.write_json(place / folder.SUMMARY, summary)
        if options.plots:
            loop.plot_curves(place, place / folder.CURVES)
        if options.plots and how.classes:
            matrix = loop.confusion_matrix(alone.predict(loaders["test"]), sets["test"].tensors[1])
            loop.plot_confusion_matrix(matrix, place / folder.CONFUSION, how.classes)
    return Run(out)


def _settings(options: Options, prepared: Prepared, per_step: int) -> dict[str, Any]:
    how = prepared.preparation
    settings: dict[str, Any] = {
        "model": how.model,
        "task": "classify" if how.classes else "regress",
    }
    settings |= {name: getattr(options, name) for name in _SETTINGS}
    if options.schedule in optimization.FITTED_SCHEDULES:
        settings["epochs"] = options.epochs
    if options.distributed:
        per = "push" if options.distributed == "async" else "update"
        settings[f"batches_per_{per}"] = per_step
    return settings


def _make_team(options: Options, before: Mapping[str, Any]) -> tuple[_Team, int]:
    """The Trainer's `distributed`, and the number of batches in one update."""
    if options.distributed is None:
        return None, 1
    if options.distributed == "async":
        count = options.batches_per_push or BATCHES_PER_PUSH
        warm_up = WARM_UP if options.warm_up is None else options.warm_up
        return ParameterServer(count, options.max_age, warm_up), count
    # A resumed run keeps the size of its updates, and so its schedule, on any number of ranks.
    count = before.get("batches_per_update") or get_world_size()
    return DataParallel(count), count


def _team_facts(team: _Team) -> dict[str, Any]:
    facts = {} if team is None else {"ranks": get_world_size()}
    if isinstance(team, ParameterServer):
        facts |= {"pushes_applied": team.applied, "pushes_dropped": team.dropped}
    return facts


def _describe(source: str, prepared: Prepared) -> None:
    how, sets = prepared.preparation, prepared.sets
    sizes = f"{len(sets['train']):,} training"
    if "validation" in sets:
        sizes += f", {len(sets['validation']):,} validation"
    sizes += f" and {len(sets['test']):,} test samples, {'×'.join(map(str, how.stored_shape))}"
    goal = f"{len(how.classes):,} classes" if how.classes else "a number to regress on"
    _log.info("%s: %s inputs, %s", source, sizes, goal)
    if how.columns:
        fills = np.broadcast_to(how.mean, how.stored_shape).tolist()
        for line in features.describe(how.columns, fills):
            _log.info("  %s", line)
    for note in prepared.notes:
        _log.warning("  %s", note)


def _results(
    trainer: loop.Trainer, loaders: Mapping[str, DataLoader[Any]], prepared: Prepared
) -> dict[str, Any]:
    how, results = prepared.preparation, dict[str, float]()
    for prefix, name in (("val", "validation"), ("test", "test")):
        figures = trainer.evaluate(loaders[name]) if name in loaders else {}
        if figures and not how.classes:
            figures["mse"] = figures["loss"] * how.target_scale**2
        results |= {f"{prefix}_{figure}": x for figure, x in figures.items()}
    learnt, tested = (prepared.sets[name].tensors[1].numpy() for name in ("train", "test"))
    if how.classes:
        results["baseline_accuracy"] = float(np.mean(tested == np.bincount(learnt).argmax()))
    elif variance := float(tested.var(dtype=np.float64)):  # The training targets' mean is 0.
        results["baseline_r2"] = -(float(tested.mean(dtype=np.float64)) ** 2) / variance
    return results

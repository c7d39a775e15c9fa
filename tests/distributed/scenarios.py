"""What the ranks run: `scenarios.py FOLDER NAME...`. Each rank saves what it saw in FOLDER."""

import os
import signal
import sys
import time
from pathlib import Path

import nnlite
from nnlite import data, distributed, nn, optim, train
from nnlite.nn import functional as F

SAMPLES = 26  # In batches of 4, two and three ranks both end with idle ranks and a short batch.


class Counted(data.Dataset):
    def __init__(self):
        generator = nnlite.Generator().manual_seed(1)
        self.x = nnlite.randn(SAMPLES, 5, generator=generator, dtype=nnlite.float64)
        self.y = nnlite.randint(2, (SAMPLES,), generator=generator)
        self.y[::5] = -100
        self.x[3, 0] = 9
        self.fetched = []

    def __len__(self):
        return SAMPLES

    def __getitem__(self, i):
        self.fetched.append(i)
        return self.x[i], self.y[i]


class Net(nn.Module):
    def __init__(self, noisy=False):
        super().__init__()
        extra = [nn.Dropout(0.3), nn.BatchNorm1d(300)] if noisy else []
        self.body = nn.Sequential(
            nn.Linear(5, 300), nn.Tanh(), nn.Linear(300, 300), *extra, nn.Linear(300, 2)
        )
        self.rare, self.unused = nn.Parameter(nnlite.zeros(2)), nn.Linear(1, 1)
        self.register_buffer("mask", nnlite.tensor([0.1, -nnlite.inf]))
        self.double()

    def forward(self, x):
        scores, rare = self.body(x), x[:, :1] > 8
        return scores + rare * self.rare if rare.any() else scores


def parts(seed, batch_size, noisy=False):
    nnlite.manual_seed(seed)
    model = Net(noisy)
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.01)
    return model, optimizer, data.DataLoader(Counted(), batch_size, shuffle=True)


def fit(seed, batch_size, team=None):
    model, optimizer, batches = parts(seed, batch_size)
    losses = train.SampleLosses(SAMPLES)
    trainer = train.Trainer(
        model,
        nn.CrossEntropyLoss(reduction="none"),
        optimizer,
        [train.Accuracy(), train.ROCAUC()],
        clip_norm=1,
        callbacks=[losses],
        distributed=team,
        verbose=False,
    )
    figures = trainer.fit(batches, data.DataLoader(Counted(), 25), epochs=3)
    del figures["seconds"]
    return {
        "weights": model.state_dict(),
        "figures": figures,
        "losses": losses.values,
        "fetched": batches.dataset.fetched,
    }


def combined(rank, folder):
    return fit(rank, 4, distributed.DataParallel())


def by_hand(rank, folder):
    model, optimizer, batches = parts(rank, 4)
    distributed.synchronize(model)
    for _ in range(3):
        for batch in distributed.share(batches):
            optimizer.zero_grad()
            weight = 0 if batch is None else (batch[1] >= 0).sum()
            if batch is not None:
                F.cross_entropy(model(batch[0]), batch[1]).backward()
            distributed.average_gradients(model, weight)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
    return {
        "weights": model.state_dict(),
        "mean": distributed.mean(rank + 1 if rank else nnlite.nan, rank),
        "draw": nnlite.rand(()).item(),
        "gpu": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


def noisy_run(rank, out, team, callbacks=(), **limits):
    model, optimizer, batches = parts(rank, 4, noisy=True)
    masks = []
    model.body[3].register_forward_hook(lambda layer, x, y: masks.append((y[0] == 0).tolist()))
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    trainer = train.Trainer(
        model,
        F.cross_entropy,
        optimizer,
        scheduler=scheduler,
        callbacks=callbacks,
        out=out,
        distributed=team,
        verbose=False,
    )
    trainer.fit(batches, resume=True, **limits)
    return {"weights": model.state_dict(), "masks": masks, "fetched": batches.dataset.fetched}


def resumed(rank, folder):
    whole = noisy_run(rank, folder / f"whole-{rank}", distributed.DataParallel(), steps=7)
    for steps in range(1, 8):
        pieces = noisy_run(
            rank + steps * (steps > 1), folder / "pieces", distributed.DataParallel(), steps=steps
        )
    return {"whole": whole, "pieces": pieces}


def first_step(rank, folder):
    return noisy_run(0, folder / "moved", distributed.DataParallel(), steps=1)


def rest_of_epoch(rank, folder):
    return noisy_run(0, folder / "moved", distributed.DataParallel(), epochs=1)


class Notes(train.Callback):
    def __init__(self):
        self.indices = []

    def on_batch(self, trainer, indices, losses):
        self.indices += indices.tolist()


def served(rank, folder):
    """The last rank's first push is held back until it is too old. The run is stopped once."""
    notes, late = Notes(), folder / "late"
    for limits in ({"steps": 9}, {"epochs": 6}):
        model, optimizer, batches = parts(rank, 2, noisy=True)

        def hold_back(*_):
            while rank == 2 and not late.exists():
                time.sleep(0.01)

        class Release(train.Callback):
            def on_step(self, trainer):
                if trainer.progress.step == 7:
                    late.touch()
                    time.sleep(1)

        model.register_forward_hook(hold_back)
        server = distributed.ParameterServer(batches_per_push=2, max_age=2, warm_up=3)
        trainer = train.Trainer(
            model,
            F.cross_entropy,
            optimizer,
            callbacks=[notes, Release()],
            out=folder / "served",
            distributed=server,
            verbose=False,
        )
        figures = trainer.fit(
            batches,
            data.DataLoader(Counted(), 13),
            validate_every=train.Every(steps=10),
            resume=True,
            **limits,
        )
    return {
        "weights": model.state_dict(),
        "figures": figures,
        "indices": notes.indices,
        "counts": (server.applied, server.dropped),
        "validated": [row["step"] for row in trainer.progress.validations],
    }


def one_worker(rank, folder):
    model, optimizer, batches = parts(rank, 4)
    if rank:
        model.register_forward_hook(lambda *_: time.sleep(0.15))
    server = distributed.ParameterServer(batches_per_push=2)
    trainer = train.Trainer(model, F.cross_entropy, optimizer, distributed=server, verbose=False)
    wall, cpu = time.perf_counter(), time.process_time()
    trainer.fit(batches, epochs=1)
    return {
        "weights": model.state_dict(),
        "busy": (time.process_time() - cpu) / (time.perf_counter() - wall),
    }


def short_epochs(rank, folder):
    model, optimizer, batches = parts(rank, 13)
    model.register_buffer("places", nnlite.arange(5).expand(1, -1))
    server = distributed.ParameterServer(batches_per_push=5)
    trainer = train.Trainer(model, F.cross_entropy, optimizer, distributed=server, verbose=False)
    trainer.fit(batches, epochs=5)
    return {"losses": [row["loss"] for row in trainer.progress.epochs]}


def fails_late(rank, folder):
    """Rank 1's data fails in its third batch."""
    model, optimizer, batches = parts(rank, 4)

    class Fetched(list):
        def append(self, index):
            if rank == 1 and len(self) == 8:
                raise KeyError("the planted fault")
            super().append(index)

    batches.dataset.fetched = Fetched()
    sync = os.environ["HOW"] == "sync"
    team = distributed.DataParallel() if sync else distributed.ParameterServer(1)
    trainer = train.Trainer(model, F.cross_entropy, optimizer, out=folder, distributed=team)
    trainer.fit(batches, epochs=1)


def fails(rank, folder):
    how, team = os.environ["HOW"].split()
    model, optimizer, batches = parts(rank, 4)
    if how == "differs" and rank == 1:
        model.unused = nn.Linear(1, 2).double()

    def fail(*_):
        if how == "evaluates":
            return None
        if how == "terminated":
            return os.kill(os.getpid(), signal.SIGTERM)
        if how == "raises":
            raise KeyError("the planted fault")
        if how == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        sys.exit(0)

    if rank == 1:
        model.register_forward_hook(fail)
    if team == "hand":
        distributed.synchronize(model)
        model(nnlite.ones(1, 5).double())
        distributed.average_gradients(model)
    kind = distributed.ParameterServer if team == "async" else distributed.DataParallel
    trainer = train.Trainer(model, F.cross_entropy, optimizer, distributed=kind())
    if how == "evaluates" and rank == 0:
        trainer.evaluate(list(batches))
    trainer.fit(batches, epochs=10**9)


if __name__ == "__main__":
    where, own = Path(sys.argv[1]), distributed.get_rank()
    for name in sys.argv[2:]:
        nnlite.save(globals()[name](own, where), where / f"{name}-{own}.safetensors")

"""Recommend a shopper's next click, with the neural attentive NARM (Li et al., 2017).

    python examples/narm.py DATA

Every prefix of a session is an example, with the click after it as the target. As in the paper,
test clicks on items that the training file lacks are left out.
"""

import collections
import math

import numpy as np

import common
import nnlite
from nnlite import data, nn, optim, train
from nnlite.nn import functional as F

WHERE = """DATA is a folder with *train*.txt and *test*.txt: tables with the columns SessionId,
ItemId and Time. https://github.com/rn5l/session-rec has a sample of the Yoochoose clicks in this
form, and the script that makes it from the full set."""
ORIGINAL = {"lr": 1e-3, "batch_size": 512, "scale": 1.0, "schedule": "step"}
LONGEST, TOP = 19, 20


def parse(argv=None):
    parser = common.make_parser(
        "narm", __doc__, data="a folder of click tables", steps=1000, batch_size=512, lr=6e-3
    )
    add = parser.add_argument
    add("--scale", type=common.amount, default=0.1, help="the σ of the first item vectors")
    add("--schedule", choices=["cosine", "step"], default="cosine", help="step: ÷10 in 80 epochs")
    return common.parse(parser, argv, ORIGINAL)


class NARM(nn.Module):
    """Item 0 is padding. Score i is for item i + 1."""

    def __init__(self, items, scale, size=50, hidden=100):
        super().__init__()
        self.items = nn.Embedding(items, size, padding_idx=0)
        nn.init.normal_(self.items.weight[1:], std=scale)
        self.gru = nn.GRU(size, hidden, batch_first=True)
        self.of_each, self.of_last = (nn.Linear(hidden, hidden, bias=False) for _ in range(2))
        self.attention = nn.Linear(hidden, 1, bias=False)
        self.bilinear = nn.Linear(2 * hidden, size, bias=False)
        self.drop_items, self.drop_summary = nn.Dropout(0.25), nn.Dropout(0.5)

    def forward(self, clicks):
        lengths = (clicks != 0).sum(1)
        states, (last,) = self.gru(self.drop_items(self.items(clicks)), lengths=lengths)
        weights = self.attention((self.of_each(states) + self.of_last(last)[:, None]).sigmoid())
        purpose = (weights * states).sum(1)  # The states of padding are 0, so it needs no mask.
        summary = self.drop_summary(nnlite.cat([purpose, last], 1))
        return F.linear(self.bilinear(summary), self.items.weight[1:])


def build_model(args, items):
    return NARM(len(items), args.scale)


def batch_loss(model, batch):
    clicks, following = batch
    scores, targets = model(clicks), following - 1
    return train.Result(F.cross_entropy(scores, targets), scores, targets)


def read_sessions(folder, part):
    """Each session's items, in the order of their clicks."""
    path, *others = common.find(folder, *(f"*{part}*.{end}" for end in ("txt", "tsv", "csv")))
    if others and "_full." not in path.name:  # Beside that file, session-rec saves parts of it.
        raise ValueError(f"{folder} has {path.name} and {others[0].name}, expected one of them")
    table = data.read_table(path, columns=["SessionId", "ItemId", "Time"], dtype=nnlite.float64)
    if (names := table.features[:, :2]).max() >= 2**53:
        raise ValueError(f"{path} has the id {names.max():.3g}, expected up to 15 digits")
    sessions, items, times = table.features.T
    order = np.lexsort([times, sessions])  # By session, and within one by time.
    starts = np.flatnonzero(np.diff(sessions[order])) + 1
    return [x.tolist() for x in np.split(items[order], starts)]


def prefixes(name, sessions, items):
    """Each prefix's last items, padded at the end, and the item that follows it."""
    known = [session[session != 0] for session in map(common.numbering(items), sessions)]
    cuts = [(session, cut) for session in known for cut in range(1, len(session))]
    if not cuts:
        raise ValueError(f"no {name} session has two clicks on items of the training file")
    clicks = np.zeros((len(cuts), LONGEST), np.int64)
    for row, (session, cut) in zip(clicks, cuts, strict=True):
        recent = session[:cut][-LONGEST:]
        row[: len(recent)] = recent
    return clicks, np.array([session[cut] for session, cut in cuts])


def what_follows(training, test):
    """The baseline: rank items by how often they followed the last click, then by popularity."""

    def pairs(clicks, following):
        last = clicks[np.arange(len(clicks)), (clicks != 0).sum(1) - 1]
        return zip(last.tolist(), following.tolist(), strict=True)

    popular = [item for item, _ in collections.Counter(training[1].tolist()).most_common(TOP)]
    followers = collections.defaultdict(list)
    for (last, item), _ in collections.Counter(pairs(*training)).most_common():
        followers[last].append(item)
    credit = []
    for last, item in pairs(*test):
        top = list(dict.fromkeys(followers[last][:TOP] + popular))[:TOP]
        credit.append(1 / (top.index(item) + 1) if item in top else 0)
    return {"test_recall_at_20": np.mean(np.array(credit) > 0), "test_mrr_at_20": np.mean(credit)}


def main(argv=None):
    args = parse(argv)
    with common.reading(args, WHERE) as folder:
        sessions, test_sessions = read_sessions(folder, "train"), read_sessions(folder, "test")
        seen = sorted({item for session in sessions for item in session})
        items = args.run.vocabularies(items=[None, *seen])["items"]
        usable = [session for session in sessions if len(session) > 1]
        held_out = math.ceil(len(usable) / 20)
        learned, checked = data.random_split(usable, [len(usable) - held_out, held_out])
        training = prefixes("training", learned, items)
        validation = prefixes("validation", checked, items)
        test = prefixes("test", test_sessions, items)

    model = build_model(args, items).to(args.device)
    optimizer = optim.Adam(model.parameters(), args.lr)
    if args.schedule == "step":
        scheduler, unit = optim.lr_scheduler.StepLR(optimizer, 80), "epoch"
    else:
        scheduler, unit = common.schedule(optimizer, args), "step"
    trainer = train.Trainer(
        model,
        forward=batch_loss,
        optimizer=optimizer,
        scheduler=scheduler,
        schedule_by=unit,
        metrics=[train.RecallAtK(TOP), train.MRRAtK(TOP)],
        **args.run.trainer_options(),
    )

    def batches(examples, size=512, shuffle=False):
        return data.DataLoader(data.TensorDataset(*examples), size, shuffle)

    common.fit(trainer, args, batches(training, args.batch_size, True), batches(validation))

    figures = trainer.evaluate(batches(test))
    common.report(
        args,
        trainer,
        {f"test_{name}": figures[name] for name in ("recall_at_20", "mrr_at_20")},
        "what follows the last click",
        what_follows(training, test),
        common.sample_note(sum(map(len, sessions + test_sessions)), 557_248, "clicks"),
    )


if __name__ == "__main__":
    main()

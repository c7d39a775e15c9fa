"""Understand requests for flights, as in CNTK's tutorial: tag each word's slot, or name the intent.

    python examples/atis.py DATA
    python examples/atis.py DATA --task intents --kind gru

--batch-size counts words. Accuracy is per token, with each sentence's BOS and EOS, as CNTK counts.
"""

import math
import re

import numpy as np

import common
import nnlite
from nnlite import data, nn, optim, train
from nnlite.nn import functional as F

WHERE = """DATA is a folder with atis.train.ctf, atis.test.ctf, query.wl, intent.wl and slots.wl.
They are under Examples/LanguageUnderstanding/ATIS in https://github.com/microsoft/CNTK"""
ORIGINAL = {"kind": "lstm", "dropout": 0.0, "batch_size": 70, "lr": 3e-4, "schedule": "cntk"}
KINDS = {"lstm": nn.LSTM, "gru": nn.GRU, "bilstm": nn.LSTM, "bigru": nn.GRU}
#: Each stream in a .ctf file, what it holds, and the file that names its numbers.
STREAMS = {"S0": "words", "S1": "intents", "S2": "slots"}
LISTS = {"words": "query.wl", "intents": "intent.wl", "slots": "slots.wl"}
PADDING = -100  # The target that cross-entropy ignores.


def parse(argv=None):
    parser = common.make_parser(
        "atis", __doc__, data="a folder of CNTK files", steps=2000, batch_size=400, lr=5e-3
    )
    add = parser.add_argument
    add("--task", choices=["slots", "intents"], default="slots", help="what to predict")
    add("--kind", choices=KINDS, default="bilstm", help="of the recurrent layer")
    add("--hidden", type=common.count, default=300, help="the state's size, over both directions")
    add("--dropout", type=common.share, default=0.4, help="before and after that layer")
    add("--schedule", choices=["cosine", "cntk"], default="cosine", help="of rate and momentum")
    return common.parse(parser, argv, ORIGINAL)


class Tagger(nn.Module):
    def __init__(self, args, words, labels):
        super().__init__()
        self.per_word = args.task == "slots"
        directions = 2 if args.kind.startswith("bi") else 1
        size = math.ceil(args.hidden / directions)
        self.embed = nn.Embedding(words, 150)
        nn.init.normal_(self.embed.weight, std=0.1)  # A word that training lacks then says little.
        self.recur = KINDS[args.kind](150, size, batch_first=True, bidirectional=directions == 2)
        self.label = nn.Linear(size * directions, labels)
        self.drop = nn.Dropout(args.dropout)

    def forward(self, words, lengths):
        states, last = self.recur(self.drop(self.embed(words)), lengths=lengths)
        if not self.per_word:
            last = last[0] if isinstance(last, tuple) else last  # An LSTM also gives its cells.
            states = nnlite.cat(list(last), 1)  # The directions, side by side.
        return self.label(self.drop(states))


def build_model(args, lists):
    return Tagger(args, len(lists["words"]), len(lists[args.task]))


def batch_loss(model, batch):
    words, lengths, labels = batch
    scores, labels = model(words, lengths).flatten(0, -2), labels.flatten()
    return train.Result(F.cross_entropy(scores, labels), scores, labels)


def read_sentences(path, lists, task):
    """Each sentence's words, its length and its labels, from CNTK's text format.

    A line such as "7 |S0 178:1 |# BOS |S2 128:1" gives sentence 7 the word 178 and the slot 128.
    """
    sentences, name = [], None
    for number, line in enumerate(data.read_text(path).split("\n"), 1):
        head, *fields = (part.strip() for part in line.split("|"))
        if head and not (head.isdecimal() and fields):
            raise ValueError(f"{path}, line {number}: got {head[:40]!r}, expected '7 |S0 178:1'")
        if fields and (not sentences or head not in ("", name)):
            name = head
            sentences.append({"line": number} | {stream: [] for stream in LISTS})
        for field in (field for field in fields if not field.startswith("#")):
            found = re.fullmatch(r"(S[012])\s+(\d+):1(\.0*)?", field)
            if not found or int(found[2]) >= len(lists[STREAMS[found[1]]]):
                sizes = ", ".join(f"{key} below {len(lists[x])}" for key, x in STREAMS.items())
                raise ValueError(
                    f"{path}, line {number}: got {field[:40]!r}, expected one entry such as "
                    f"'S0 178:1', with {sizes}"
                )
            sentences[-1][STREAMS[found[1]]].append(int(found[2]))
    sentences = [x for x in sentences if any(x[stream] for stream in LISTS)]
    for x in sentences:
        if not x["words"] or len(x[task]) != (len(x["words"]) if task == "slots" else 1):
            raise ValueError(
                f"{path}, line {x['line']}: this sentence has {len(x['words'])} words and "
                f"{len(x[task])} {task}, expected a slot for each word and one intent"
            )
    if len(sentences) < 2:
        raise ValueError(f"{path} has {len(sentences)} sentences, expected two or more")
    return [(np.array(x["words"]), len(x["words"]), np.array(x[task])) for x in sentences]


def commonest_label(training, test, lists, task):
    """The baseline's accuracy: a word gets its commonest slot, a sentence the commonest intent."""
    counts = np.zeros((len(lists["words"]), len(lists[task])))
    for words, _, labels in training:
        np.add.at(counts, (words if task == "slots" else 0, labels), 1)
    guesses = (counts + counts.sum(0) / counts.sum()).argmax(1)  # Ties go to the commoner overall.
    right = [labels == guesses[words if task == "slots" else 0] for words, _, labels in test]
    return np.concatenate(right).mean()


def main(argv=None):
    args = parse(argv)
    with common.reading(args, WHERE) as folder:
        found = {
            x: data.read_text(common.find(folder, name)[0]).split() for x, name in LISTS.items()
        }
        if (lists := args.run.vocabularies(**found)) != found:
            raise ValueError(
                f"the .wl files in {folder} differ from those that this run began with"
            )
        known, test = (
            read_sentences(common.find(folder, f"atis.{part}.ctf")[0], lists, args.task)
            for part in ("train", "test")
        )
    held_out = max(1, len(known) // 20)
    training, validation = data.random_split(known, [len(known) - held_out, held_out])

    model = build_model(args, lists).to(args.device)
    if args.schedule == "cntk":  # CNTK counts in words: its epoch is 18,000 of them.
        betas = optim.cntk.momentum_from_time_constant(700, args.batch_size), 0.999
        optimizer = optim.Adam(model.parameters(), args.lr, betas, eps_before_correction=True)
        scheduler = optim.lr_scheduler.ListLR(optimizer, [args.lr] * 4 + [args.lr / 2], 18_000)
    else:
        optimizer = optim.Adam(model.parameters(), args.lr)
        scheduler = common.schedule(optimizer, args)
    trainer = train.Trainer(
        model,
        forward=batch_loss,
        optimizer=optimizer,
        clip_value=15,
        scheduler=scheduler,
        schedule_by="sample" if args.schedule == "cntk" else "step",
        count_samples=lambda batch: batch[1].sum().item(),
        metrics=[train.Accuracy()],
        **args.run.trainer_options(),
    )

    def batches(sentences, size=2000, shuffle=False):
        sampler = data.BucketBatchSampler([length for _, length, _ in sentences], size, shuffle)
        pad = data.PadCollate((0, 0, PADDING))
        return data.DataLoader(sentences, batch_sampler=sampler, collate_fn=pad)

    common.fit(trainer, args, batches(training, args.batch_size, True), batches(validation))

    words = [lists["words"][word] for word in test[0][0]]
    labels = [lists[args.task][x] for x in trainer.predict(batches(test[:1])).argmax(1).tolist()]
    if args.task == "slots":
        print(*(x if slot == "O" else f"{x}/{slot}" for x, slot in zip(words, labels, strict=True)))
    else:
        print(*words, "->", *labels)
    common.report(
        args,
        trainer,
        {"test_accuracy": trainer.evaluate(batches(test))["accuracy"]},
        "each word's commonest slot" if args.task == "slots" else "commonest intent",
        {"test_accuracy": commonest_label(training, test, lists, args.task)},
    )


if __name__ == "__main__":
    main()

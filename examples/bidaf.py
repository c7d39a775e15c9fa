"""Answer a question with a span of a passage, by bidirectional attention flow (Seo et al., 2017).

    python examples/bidaf.py DATA

With SQuAD's train and dev files, it tests on dev. With one file, it holds out a sixth of the
articles. By default each word is also told whether it is in both texts: the network would
otherwise need far more questions to learn that.
"""

import argparse
import functools

import numpy as np

import common
import nnlite
import squad
from nnlite import data, nn, optim, train
from nnlite.nn import functional as F

WHERE = """DATA is a folder with SQuAD's dev-v1.1.json, train-v1.1.json or both, from
https://rajpurkar.github.io/SQuAD-explorer, and word vectors such as glove.6B.50d.txt, from
https://nlp.stanford.edu/projects/glove"""
ORIGINAL = {
    "hidden": 100,
    "match": False,
    "longest": 400,
    "optimizer": "adadelta",
    "lr": 0.5,
    "batch_size": 60,
    "schedule": "constant",
}
LETTERS = 16  # Of each word, the character network reads this many.


def parse(argv=None):
    parser = common.make_parser(
        "bidaf",
        __doc__,
        data="a folder of questions and vectors",
        steps=800,
        batch_size=16,
        lr=5e-3,
    )
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("--hidden", type=common.count, default=50, help="the size of each LSTM's state")
    add("--match", action=switch, default=True, help="flag the words that are in both texts")
    add("--dropout", type=common.share, default=0.2, help="before each LSTM and each output")
    add("--longest", type=common.count, default=15, help="the most words in an answer")
    add("--covariance", choices=["diagonal", "full"], default="diagonal", help="of drawn vectors")
    add("--optimizer", choices=["adam", "adadelta"], default="adam", help="the update rule")
    add("--schedule", choices=["cosine", "constant"], default="cosine", help="of the rate")
    return common.parse(parser, argv, ORIGINAL)


class Highway(nn.Module):
    """A gate decides how much of each value is transformed, and how much passes as it is."""

    def __init__(self, size):
        super().__init__()
        self.gate, self.transform = nn.Linear(size, size), nn.Linear(size, size)

    def forward(self, x):
        return x + self.gate(x).sigmoid() * (self.transform(x).relu() - x)


class BiDAF(nn.Module):
    def __init__(self, vectors, letters, hidden, match, dropout):
        super().__init__()
        self.match = match
        size = vectors.shape[1] + hidden
        self.words = nn.Embedding.from_pretrained(nnlite.tensor(vectors))
        self.letters = nn.Embedding(letters, 8, padding_idx=0)
        self.spelling = nn.Conv1d(8, hidden, 5)
        self.highways = nn.Sequential(Highway(size), Highway(size))
        lstm = functools.partial(nn.LSTM, hidden_size=hidden, batch_first=True, bidirectional=True)
        self.encoder = lstm(size + 1 if match else size)
        self.similarity = nn.Parameter(nnlite.randn(3, 2 * hidden) / (6 * hidden) ** 0.5)
        self.modelling = lstm(8 * hidden, num_layers=2, dropout=dropout)
        self.ending = lstm(2 * hidden)
        self.start, self.end = (nn.Linear(10 * hidden, 1, bias=False) for _ in range(2))
        self.drop = nn.Dropout(dropout)

    def encode(self, table, text, other):
        """A text's states, its lengths and where it is padding."""
        rows, caseless = text.unbind(2)  # See `collator`.
        x, padding = self.drop(F.embedding(rows, table)), rows == 0
        if self.match:
            in_both = (caseless[:, :, None] == other[:, None, :, 1]).any(2)
            x = nnlite.cat([x, 3 * in_both[..., None].to(x.dtype)], 2)  # 3, to stand out.
        lengths = (~padding).sum(1)
        return self.encoder(x, lengths=lengths)[0], lengths, padding

    def forward(self, words, spellings, passage, question):
        spelled = self.spelling(self.letters(spellings).transpose(1, 2)).amax(2).relu()
        table = self.highways(nnlite.cat([self.words(words), spelled], 1))
        h, lengths, padding = self.encode(table, passage, question)
        u, _, unasked = self.encode(table, question, passage)

        # S = w·[h; u; h⊙u] for every pair of words, without building those triples.
        w_h, w_u, w_both = self.similarity
        s = h @ (u * w_both + w_h).transpose(1, 2) + (u @ w_u)[:, None]
        s = s.masked_fill(unasked[:, None], -np.inf)
        asked = s.softmax(2) @ u
        gist = s.amax(2).masked_fill(padding, -np.inf).softmax(1)[:, None] @ h
        g = self.drop(nnlite.cat([h, asked, h * asked, h * gist], 2))

        m = self.drop(self.modelling(g, lengths=lengths)[0])
        m_end = self.drop(self.ending(m, lengths=lengths)[0])
        scores = self.start(nnlite.cat([g, m], 2)), self.end(nnlite.cat([g, m_end], 2))
        return [x[..., 0].masked_fill(padding, -np.inf) for x in scores]


def build_model(args, vectors, letters):
    return BiDAF(vectors, len(letters), args.hidden, args.match, args.dropout)


def batch_loss(model, batch):
    *texts, spans = batch
    starts, ends = model(*texts)
    loss = F.cross_entropy(starts, spans[:, 0]) + F.cross_entropy(ends, spans[:, 1])
    return train.Result(loss, (starts, ends), weight=len(spans))


def collator(words, letters):
    """A batch lists its distinct words once, with their spellings, so each is embedded once.

    A text holds two numbers for each word: its row in that list, where 0 is padding, and the row
    of the first word that differs from it only in case.
    """
    number_words, number_letters = common.numbering(words), common.numbering(letters)
    spell = functools.cache(lambda word: number_letters(word[:LETTERS].ljust(LETTERS)))

    def collate(questions):
        texts = [(question.passage.words, question.words) for question in questions]
        distinct = list(dict.fromkeys(["", *(x for pair in texts for text in pair for x in text)]))
        lowered, row_of = [word.lower() for word in distinct], common.numbering(distinct)
        rows = np.stack([np.arange(len(distinct)), common.numbering(lowered)(lowered)], 1)
        padded = data.PadCollate()([[rows[row_of(text)] for text in pair] for pair in texts])
        spans = np.array([question.span for question in questions])
        return number_words(lowered), np.stack(list(map(spell, distinct))), *padded, spans

    return collate


def best_span(starts, ends, longest):
    """The pair of words with the highest sum of scores, of those with first ≤ last."""
    length = np.arange(len(ends)) - np.arange(len(starts))[:, None]
    pairs = np.where((length >= 0) & (length < longest), starts[:, None] + ends, -np.inf)
    return np.unravel_index(pairs.argmax(), pairs.shape)


def random_span(passage, random):
    """The baseline: one to five words, from anywhere."""
    first = random.integers(len(passage.words))
    return first, min(first + random.integers(5), len(passage.words) - 1)


def marks(prefix, questions, spans):
    guesses = [
        (q.passage.quote(*span), q.answers) for q, span in zip(questions, spans, strict=True)
    ]
    return {
        f"{prefix}_{measure.__name__}": np.mean([measure(*guess) for guess in guesses])
        for measure in (squad.f1, squad.exact_match)
    }


def read_questions(folder):
    """The questions for training, validation and test. No article is in two of them."""
    files = common.find(folder, "*train*.json", "*dev*.json")
    trains = [path for path in files if "train" in path.name.lower()]
    devs = [path for path in files if path not in trains]
    if len(trains) > 1 or len(devs) > 1:
        names = ", ".join(path.name for path in files)
        raise ValueError(f"{folder} has {names}, expected one train file, one dev file, or both")
    articles = squad.read_articles((trains or devs)[0])
    if len(articles) < 3:
        raise ValueError(f"{folder} has {len(articles)} articles to split, expected three or more")
    to_validate = max(1, len(articles) // 16)
    to_test = 0 if trains and devs else max(1, len(articles) // 6)
    sizes = [len(articles) - to_validate - to_test, to_validate, to_test]
    training, validation, test = data.random_split(articles, sizes)
    if trains and devs:
        test = squad.read_articles(devs[0])
    return [[q for article in part for q in article] for part in (training, validation, test)]


def main(argv=None):
    args = parse(argv)
    with common.reading(args, WHERE) as folder:
        training, validation, test = read_questions(folder)
        # Word vectors are frozen, so it gives nothing away that the test's words have them too.
        seen = {word for q in training + validation + test for word in q.passage.words + q.words}
        lists = args.run.vocabularies(
            words=["", *sorted({word.lower() for word in seen})],
            letters=[" ", *sorted(set("".join(seen)))],
        )
        path, *others = common.find(folder, "glove*.txt", "*.vec")
        if others:
            raise ValueError(f"{folder} has {path.name} and {others[0].name}, expected one of them")
        vectors = data.read_word_vectors(path, lists["words"], covariance=args.covariance).vectors

    model = build_model(args, vectors, lists["letters"]).to(args.device)
    rule = optim.Adam if args.optimizer == "adam" else optim.Adadelta
    optimizer = rule([x for x in model.parameters() if x.requires_grad], args.lr)
    trainer = train.Trainer(
        model,
        forward=batch_loss,
        optimizer=optimizer,
        clip_norm=5,
        scheduler=common.schedule(optimizer, args),
        schedule_by="step",
        count_samples=lambda batch: len(batch[-1]),
        **args.run.trainer_options(),
    )
    collate = collator(**lists)

    def batches(questions, size, shuffle=False):
        """Passages of similar length, `size` of them on average."""
        lengths = [len(question.passage.words) for question in questions]
        sampler = data.BucketBatchSampler(lengths, size * round(np.mean(lengths)), shuffle)
        return data.DataLoader(questions, batch_sampler=sampler, collate_fn=collate)

    def answer(questions):
        loader, spans = batches(questions, 32), {}
        outputs = trainer.predict(loader, join=False)
        for places, (starts, ends) in zip(loader.batch_sampler, outputs, strict=True):
            for place, *scores in zip(places, starts.numpy(), ends.numpy(), strict=True):
                spans[place] = best_span(*scores, args.longest)
        return [spans[place] for place in range(len(questions))]

    shuffled = batches(training, args.batch_size, shuffle=True)
    common.fit(trainer, args, shuffled, batches(validation, 32))

    spans, random = answer(test), np.random.default_rng(args.seed)
    for i in random.permutation(len(test))[:3]:
        print(
            f"{test[i].text}\n  {test[i].passage.quote(*spans[i])}  (truth: {test[i].answers[0]})"
        )
    common.report(
        args,
        trainer,
        marks("test", test, spans) | marks("val", validation, answer(validation)),
        "random span",
        marks("test", test, [random_span(question.passage, random) for question in test]),
        common.sample_note(len(training + validation), 87_000, "training questions"),
    )


if __name__ == "__main__":
    main()

"""Learn a text one character at a time with a small transformer, and then write more of it.

    python examples/transformer.py DATA
    python examples/transformer.py DATA --evaluate --prompt "ROMEO:" --write 1000

The last tenth of the text is the test, and the twentieth before it is for validation.
"""

import numpy as np

import common
import nnlite
from nnlite import data, nn, optim, train
from nnlite.nn import functional as F

WHERE = """DATA is a text file, or a folder of .txt files. Tiny Shakespeare is
data/tinyshakespeare/input.txt in https://github.com/karpathy/char-rnn"""
PADDING = -100  # The target that cross-entropy ignores.


def parse(argv=None):
    parser = common.make_parser(
        "transformer", __doc__, data="a text, or a folder", steps=1500, batch_size=16, lr=4e-3
    )
    add = parser.add_argument
    add("--layers", type=common.count, default=3, help="the number of blocks")
    add("--heads", type=common.count, default=3, help="attention heads in a block, each 32 wide")
    add("--context", type=common.count, default=64, help="the most characters that it looks back")
    add("--autocast", action="store_true", help="run the products in bfloat16")
    add("--prompt", default="\n", help="the text to continue (default: %(default)r)")
    add("--write", type=common.count, default=400, help="the number of characters to write")
    add("--temperature", type=common.amount, default=0.8, help="0 always takes the likeliest")
    return common.parse(parser, argv)


class Block(nn.Module):
    """Each place gathers from the places before it, and then works on that alone."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.ask = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.mix = nn.Linear(width, width)
        self.work = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        batch, length, _ = x.shape
        asked = self.ask(x).reshape(batch, length, 3, self.heads, -1)
        queries, keys, values = asked.permute(2, 0, 3, 1, 4).unbind()
        gathered = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.mix(gathered.transpose(1, 2).flatten(2))
        return x + self.work(x)


class Transformer(nn.Module):
    def __init__(self, characters, layers, heads, context):
        super().__init__()
        width = 32 * heads
        self.characters = nn.Parameter(0.1 * nnlite.randn(characters, width))
        self.places = nn.Parameter(0.1 * nnlite.randn(context, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.guess = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, characters))

    def forward(self, text):
        x = F.embedding(text, self.characters) + self.places[: text.shape[1]]
        return self.guess(self.blocks(x))


def build_model(args, characters):
    return Transformer(len(characters), args.layers, args.heads, args.context)


def batch_loss(model, batch):
    text, following = batch
    scores, targets = model(text).flatten(0, 1), following.flatten()
    return train.Result(F.cross_entropy(scores, targets), scores, targets)


def windows(text, context):
    """Every stretch of the text, and the same one character later. They share its memory."""
    stretches = np.lib.stride_tricks.sliding_window_view(text, context + 1)
    return data.TensorDataset(stretches[:, :-1], stretches[:, 1:])


def pieces(text, context):
    """Batches in which each character but the first is a target once."""
    cuts = [text[start : start + context + 1] for start in range(0, len(text) - 1, context)]
    pairs = [(cut[:-1], cut[1:]) for cut in cuts]
    return data.DataLoader(pairs, 64, collate_fn=data.PadCollate((0, PADDING)))


def bigram_loss(training, test, size):
    """The baseline: how often each character followed the one before, plus one."""
    counts = np.bincount(training[:-1] * size + training[1:], minlength=size**2) + 1
    counts = counts.reshape(size, size)
    return -np.log(counts[test[:-1], test[1:]] / counts.sum(1)[test[:-1]]).mean()


def write(trainer, characters, args):
    """Continue the prompt, by drawing each character from the model's guess."""
    text, random = list(args.prompt or "\n"), np.random.default_rng(args.seed)
    number = common.numbering(characters)
    for _ in range(args.write):
        recent = nnlite.tensor(number(text[-args.context :])[None])
        scores = trainer.predict(recent, targets=False)[0, -1, 1:].numpy()
        # The highest score after Gumbel noise is a draw from softmax(scores / temperature).
        noise = args.temperature * random.gumbel(size=len(scores))
        text.append(characters[1 + (scores + noise).argmax()])
    return "".join(text)


def main(argv=None):
    args = parse(argv)
    with common.reading(args, WHERE) as place:
        files = [place] if place.is_file() else common.find(place, "*.txt")
        text = "".join(map(data.read_text, files))
        if len(text) < (least := max(40, 2 * args.context)):
            raise ValueError(f"{place} has {len(text)} characters, expected {least} or more")
    cuts = [len(text) * 17 // 20, len(text) * 9 // 10]
    # Place 0 is for any character that training lacks.
    lists = args.run.vocabularies(characters=["", *sorted(set(text[: cuts[0]]))])
    characters = lists["characters"]
    training, validation, test = np.split(common.numbering(characters)(text), cuts)

    model = build_model(args, characters).to(args.device)
    optimizer = optim.AdamW(model.parameters(), args.lr, betas=(0.9, 0.99))
    precision = nnlite.autocast(args.device, nnlite.bfloat16) if args.autocast else lambda f: f
    every = train.Every(steps=300)
    trainer = train.Trainer(
        model,
        forward=precision(batch_loss),
        optimizer=optimizer,
        clip_norm=1,
        scheduler=common.schedule(optimizer, args),
        schedule_by="step",
        save_every=every,
        **args.run.trainer_options(),
    )
    batches = data.DataLoader(windows(training, args.context), args.batch_size, shuffle=True)
    common.fit(trainer, args, batches, pieces(validation, args.context), validate_every=every)

    written = write(trainer, characters, args)
    (args.out / "written.txt").write_text(written, encoding="utf-8")
    print(written, end="\n\n")
    common.report(
        args,
        trainer,
        {"test_loss": trainer.evaluate(pieces(test, args.context))["loss"]},
        "bigram counts",
        {"test_loss": bigram_loss(training, test, len(characters))},
    )


if __name__ == "__main__":
    main()

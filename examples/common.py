"""What the gallery's scripts share: their flags, their baselines and their last lines."""

import argparse
import contextlib
import fnmatch
import importlib.util
import io
import math
import sys
from pathlib import Path

import numpy as np

import nnlite
from nnlite import nn, optim, runs, train
from nnlite.cli.messages import with_flags
from nnlite.serialization import atomic_write

#: These flags belong to one command. All others are the run's settings, which checkpoints keep.
OF_THE_COMMAND = {"data", "out", "device", "resume", "evaluate", "checkpoint", "enlarge"}
OF_THE_COMMAND |= {"prompt", "write", "temperature"}


def count(text):
    """The type of a flag that is a whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text!r}, expected a whole number from 1")
    return int(text)


def amount(text):
    """The type of a flag that is a number from 0."""
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"got {text!r}, expected a number from 0")
    return float(text)


def share(text):
    """The type of a flag that is a number from 0 to 1."""
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"got {text!r}, expected a number from 0 to 1")
    return float(text)


def make_parser(name, doc, *, data, steps, batch_size, lr):
    """The flags that every script has. `data` describes DATA, or is None if there is none."""

    class Help(argparse.RawDescriptionHelpFormatter, argparse.ArgumentDefaultsHelpFormatter):
        pass

    parser = argparse.ArgumentParser(f"{name}.py", description=doc, formatter_class=Help)
    add = parser.add_argument
    if data:
        add("data", metavar="DATA", nargs="?", type=Path, help=data)
    add("--out", metavar="DIR", type=Path, default=Path("runs", name), help="the run's folder")
    add("--device", default="cpu", help="cpu or cuda")
    add("--seed", type=int, default=0, help="decides the first weights and every random draw")
    add("--steps", type=count, default=steps, help="the number of updates in the whole run")
    add("--batch-size", type=count, default=batch_size, help="samples in one update")
    add("--lr", type=amount, default=lr, help="the highest learning rate")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--resume", action="store_true", help="continue the run in DIR, with its settings")
    mode("--evaluate", action="store_true", help="do not train: test the run in DIR")
    add("--checkpoint", metavar="FILE", type=Path, help="resume or evaluate from this one")
    return parser


def parse(parser, argv, original=None):
    """Read the flags, and seed nnlite. `original` holds the defaults that `--original` changes.

    With --resume or --evaluate, the checkpoint's settings hold, and only --steps may differ.
    `args.run` is the run's folder, a `runs.Experiment`.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack some of DATA's characters.
        sys.stdout.reconfigure(errors="replace")
    if original:
        changes = ", ".join(f"{name.replace('_', ' ')} {x}" for name, x in original.items())
        parser.add_argument("--original", action="store_true", help=f"as published: {changes}")
    parser.set_defaults(script=parser.prog)
    args = parser.parse_args(argv)
    if original and args.original:
        parser.set_defaults(**original)
    with as_message(OSError, ValueError, RuntimeError):
        run = runs.Experiment(
            args.out, resume=args.resume, evaluate=args.evaluate, checkpoint=args.checkpoint
        )
        if run.start and (script := run.settings.get("script")) != parser.prog:
            sys.exit(f"{run.start} is from {script or 'another program'}, expected {parser.prog}")
        parser.set_defaults(**run.settings)
        args = parser.parse_args(argv)
        # Files are never settings, since they may move.
        flags = {name: x for name, x in vars(args).items() if not isinstance(x, Path)}
        run.configure({k: x for k, x in flags.items() if k not in OF_THE_COMMAND}, ["steps"])
        nnlite.zeros(1, device=args.device)  # A missing GPU shows now, before DATA is read.
        nnlite.manual_seed(args.seed)
    args.run = run
    return args


@contextlib.contextmanager
def as_message(*errors, advice=""):
    """End the script with the text of such an error, and no traceback."""
    try:
        yield
    except errors as error:
        sys.exit(f"{with_flags(str(error))}\n{advice}".strip())


@contextlib.contextmanager
def reading(args, where):
    """Read DATA inside this. If it is missing or wrong, the script says so, and `where` it is."""
    if args.data is None or not args.data.exists():
        problem = "needs DATA" if args.data is None else f"cannot find {args.data}"
        sys.exit(f"{args.script} {problem}.\n{where}")
    with as_message(OSError, ValueError, advice=where):
        yield args.data


def find(folder, *patterns):
    """The files that match, plain or gzipped, in order. A file and its gzipped copy are one."""
    found = {}
    for path in sorted(folder.glob("[!.]*")):
        name = path.name.removesuffix(".gz")
        if path.is_file() and any(fnmatch.fnmatch(name.lower(), x.lower()) for x in patterns):
            found.setdefault(name, path)
    if not found:
        names = " or ".join(patterns)
        raise FileNotFoundError(f"{folder} is not a folder with a file named like {names}")
    return list(found.values())


def init_as_tensorspark(model, scale):
    """Weights from a normal distribution that is cut off at 2σ, and biases of σ."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.constant_(parameter, scale)
        else:
            nn.init.trunc_normal_(parameter, std=scale, a=-2 * scale, b=2 * scale)


def schedule(optimizer, args):
    """A rate that climbs for a twentieth of --steps, and then falls to 0 along a cosine.

    Unlike OneCycleLR, it stretches when a run resumes with more steps. `--schedule constant`
    gives None, which leaves the rate alone.
    """

    def factor(step):
        climb = min(20 * (step + 1) / args.steps, 1)
        return climb * (1 + math.cos(math.pi * step / args.steps)) / 2

    if getattr(args, "schedule", None) == "constant":
        return None
    return optim.lr_scheduler.LambdaLR(optimizer, factor)


def numbering(vocabulary):
    """A function from words to an array of their places. Unknown words get place 0."""
    places = {word: place for place, word in enumerate(vocabulary)}
    return lambda words: np.array([places.get(word, 0) for word in words], np.int64)


def fit(trainer, args, batches, validation=None, **options):
    """`args.run.fit` for --steps, with messages in place of tracebacks, and a picture."""
    errors = [OSError, train.CheckpointError, train.NonFiniteError]
    try:
        with as_message(*errors, *[ValueError] * bool(args.run.start)):  # DATA has changed.
            args.run.fit(trainer, batches, validation, steps=args.steps, **options)
    except KeyboardInterrupt:
        print("To continue, add --resume", file=sys.stderr)
        sys.exit(130)
    if _can_draw() and not args.evaluate:
        train.plot_curves(args.out)


def floats(values):
    """As float32, unless they lie so far from 0 that they need float64 until they are centred."""
    wide = values.astype(np.float64)
    blurred = abs(wide - wide.astype(np.float32)).max() > 1e-5 * np.ptp(wide)
    return wide if blurred else wide.astype(np.float32)


def ridge(inputs, targets):
    """A baseline: the linear function that fits these arrays, as a function.

    Its weight penalty is the one that best predicts each row from all the others.
    """
    centre, offset = inputs.mean(0, np.float64), targets.mean(0, np.float64)
    x, y = inputs - centre, (targets - offset).reshape(len(targets), -1)
    u, squares = _directions(x)  # These serve every penalty.
    along, shares = u.T @ y, u**2

    def error_if_left_out(penalty):
        """Leaving a row out of the fit divides its residual by 1 − its leverage."""
        kept = squares / (squares + penalty)
        residuals = y - u @ (kept[:, None] * along)
        leverage = shares @ kept + 1 / len(x)
        return np.mean((residuals / (1 - leverage[:, None])) ** 2)

    penalty = min(np.logspace(-3, 6, 19), key=error_if_left_out)
    weights = x.T @ (u @ (along / (squares + penalty)[:, None]))
    return lambda new: ((new - centre) @ weights).reshape(-1, *targets.shape[1:]) + offset


def _directions(x):
    """U and S² of the singular value decomposition, from the smaller product of x with itself."""
    wide = x.shape[1] > len(x)
    squares, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
    nonzero = squares > 1e-10 * squares.max()
    squares, vectors = squares[nonzero], vectors[:, nonzero]
    return (vectors if wide else x @ vectors / np.sqrt(squares)), squares


def report(args, trainer, results, baseline, baseline_results, note=None):
    """Print each result beside the baseline's, and write both to DIR/summary.json."""
    for name, value in results.items():
        beside = f"  ({baseline}: {baseline_results[name]:.4f})" if name in baseline_results else ""
        print(f"{name} {value:.4f}{beside}")
    if note:
        print(note)
    beside = {"baseline": {"name": baseline} | baseline_results, "note": note}
    args.run.write_summary(trainer, results | beside)


def sample_note(size, published, things):
    """The note for `report`, if the data is smaller than the set behind the published figures."""
    if size >= published:
        return None
    return (
        f"This is a sample of {size:,} {things}. Published figures come from {published:,}, "
        "so they do not compare."
    )


def draw(args, name, picture, *data):
    """Call `picture(figure, *data)` on an empty matplotlib figure, and save that as DIR/name."""
    if not _can_draw():
        print(f"For {name}: pip install matplotlib", file=sys.stderr)
        return
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    picture(figure, *data)
    with atomic_write(args.out / name) as file:
        figure.savefig(file, format=Path(name).suffix[1:], dpi=110)
    print(f"Drew {args.out / name}")


def _can_draw():
    return importlib.util.find_spec("matplotlib") is not None

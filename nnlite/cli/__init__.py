"""The `nnlite` command. It parses arguments and calls the library."""

import os
import sys
from collections.abc import Callable, Sequence

from nnlite.cli import arguments, commands, info, messages, run
from nnlite.core.files import is_closed_pipe

__all__ = ["main"]

_COMMANDS: dict[str, Callable[..., None]] = {
    "train": commands.train,
    "predict": commands.predict,
    "export": commands.export,
    "info": info.run,
}
_BAD_INPUT = (ValueError, OSError, RuntimeError, FloatingPointError, ImportError, MemoryError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if len(argv) > 1 and argv[0] == "run" and run.names_a_program(argv[1]):
        return run.python(argv[1:])  # The rest is the program's to parse.
    given = {k: x for k, x in vars(arguments.parser().parse_args(argv)).items() if x is not None}
    try:
        with messages.showing_logs():
            _COMMANDS[given.pop("command")](**given)
        sys.stdout.flush()
    except KeyboardInterrupt:
        messages.say("Interrupted")
        return 130
    except _BAD_INPUT as error:
        if is_closed_pipe(error):  # `head` has seen enough. Python must not try to flush the rest.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        messages.say(f"nnlite: error: {messages.explain(error)}")
        return 1
    return 0

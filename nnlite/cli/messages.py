"""What the command says on standard error: notes and errors, one line each."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator

_OPTION = re.compile(
    r"(?:(?<=[Pp]ass )|(?<= or ))"
    r"(decimal|delimiter|download|encoding|header|ignore|max_bytes|skip_rows|task)="
)


def printable(text: str) -> str:
    """One line that a terminal shows as it is, whatever a file's name or a label holds."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # Its reader has gone.
        print(printable(text), file=sys.stderr, flush=True)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def explain(error: BaseException) -> str:
    """The error's message, with the library's keyword arguments spelled as the command's flags."""
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    text = _OPTION.sub(lambda match: flag(match[1]) + " ", str(error) or type(error).__name__)
    return text.replace("--download True", "--download")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Back to the start of the line, where a progress bar may be standing.
        sys.stderr.write("\r\x1b[K" * sys.stderr.isatty())
        say(record.getMessage())


@contextlib.contextmanager
def showing_logs() -> Iterator[None]:
    """Show what the readers decided, and that kernels are being compiled."""
    handler = _Notes()
    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, ("nnlite", "nnlite_kernels")):
            undo.callback(logger.setLevel, logger.level)
            undo.callback(logger.removeHandler, handler)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
        yield

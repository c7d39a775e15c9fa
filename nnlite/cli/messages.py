"""What the command says on standard error: notes and errors, one line each."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator

#: The readers say "Pass name=", and `nnlite.runs` says "`name=value`".
_OPTION = re.compile(
    r"(?:(?<=[Pp]ass )|(?<= or ))(decimal|delimiter|download|header|max_bytes|skip_rows|task)="
    r"|`([a-z_]+)=([^`]*)`"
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


def with_flags(text: str) -> str:
    """The text with the library's keyword arguments spelled as the command's flags."""

    def spell(match: re.Match[str]) -> str:
        if match[1]:
            return flag(match[1]) + " "
        return flag(match[2]) + f" {match[3]}" * (match[3] not in ("", "True"))

    return _OPTION.sub(spell, text).replace("--download True", "--download")


def explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return with_flags(str(error) or type(error).__name__)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Back to the start of the line, where a progress bar may be standing.
        sys.stderr.write("\r\x1b[K" * sys.stderr.isatty())
        say(with_flags(record.getMessage()))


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

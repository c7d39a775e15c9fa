"""What all readers share: judging a file by its content, and measuring it before it is read."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO, TypeAlias, cast

from nnlite.core.files import PathLike, recognise

#: The default limit on a file once it is unpacked, and on the arrays read from it.
MAX_BYTES = 4 * 2**30
LONGEST_LINE = 2**24
BLOCK = 2**20
#: A line's number, from 1, and its text.
Line: TypeAlias = tuple[int, str]


@contextlib.contextmanager
def open_bytes(path: PathLike, expected: str) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if it is gzip, whatever its name says."""
    if os.path.exists(path) and not os.path.isfile(path):
        kind = "a folder" if os.path.isdir(path) else "a pipe or a device"
        raise ValueError(f"{path} is {kind}, expected {expected} in a file")
    with open(path, "rb") as raw:
        packed = raw.peek(2).startswith(b"\x1f\x8b")
        file = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if packed else raw
        try:
            if found := recognise(file.read(512)):
                raise ValueError(f"{path} is {found}, expected {expected}")
            file.seek(0)
            yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged or cut-off gzip file: {error}") from None


def measure(file: IO[bytes], up_to: int) -> int:
    """The number of bytes left, or any number above `up_to` if there are more. None are kept."""
    size = 0
    while size <= up_to and (block := file.read(BLOCK)):
        size += len(block)
    return size


def check_size(what: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(
            f"{what} more than the limit of {max_bytes:,} bytes. To raise it, pass max_bytes=N"
        )


class TextFile:
    """A text file that has been looked through once, for its size.

    It is UTF-8, unless `encoding` or UTF-16's byte-order mark says otherwise. Nothing is guessed.
    """

    def __init__(self, path: PathLike, expected: str, encoding: str | None, max_bytes: int) -> None:
        self.path, self._expected, self.max_bytes = path, expected, max_bytes
        with open_bytes(path, expected) as file:
            marked = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        try:
            self._encoding = codecs.lookup(encoding or ("utf-16" if marked else "utf-8")).name
        except LookupError:
            raise ValueError(f"{path}: got the unknown encoding {encoding!r}") from None
        #: Upper bounds on the number of lines and of characters.
        self.lines, self.characters, unfinished = 1, 0, 0
        with self.open() as text:
            while block := text.read(BLOCK):
                check_size(f"{path} unpacks to", cast(IO[bytes], text.buffer).tell(), max_bytes)
                if not self.characters and "\0" in block[:64].rstrip("\0"):
                    raise UnicodeError  # Unmarked UTF-16, and UTF-32, decode without an error.
                first_end = block.find("\n")
                if unfinished + (len(block) if first_end < 0 else first_end) > LONGEST_LINE:
                    raise ValueError(
                        f"{path}, line {self.lines}: got over {LONGEST_LINE:,} characters, "
                        f"expected {expected}"
                    )
                unfinished = len(block) - 1 - block.rfind("\n") + (first_end < 0) * unfinished
                self.lines += block.count("\n")
                self.characters += len(block)

    @contextlib.contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        """The text from its start, with every kind of line end as "\\n"."""
        name = self._encoding
        with open_bytes(self.path, self._expected) as file:
            try:
                yield io.TextIOWrapper(file, "utf-8-sig" if name == "utf-8" else name)
            except UnicodeError as error:
                raise ValueError(
                    f"{self.path} is not {name.upper()}, expected {self._expected}. Save it as "
                    "UTF-8, or name its encoding, with encoding= in Python or --encoding in the "
                    "command. Western text from Windows is cp1252"
                ) from error


def numbered_lines(text: IO[str], blank: str, first: int = 1) -> Iterator[Line]:
    """The lines from number `first` on, without their ends.

    A run of lines that hold nothing but `blank` characters comes as one empty line, so that
    millions of them take no longer than their bytes.
    """
    gaps, number = re.compile(f"(\n[{re.escape(blank)}\n]*\n)"), 1
    while block := text.read(BLOCK // 16) + text.readline():
        if number < first:
            *skipped, block = block.split("\n", first - number)
            number += len(skipped)
            if number < first:
                continue
        *parts, rest = gaps.split(block)
        for filled, gap in zip(parts[::2], parts[1::2], strict=True):
            yield from enumerate([*filled.split("\n"), ""], number)
            number += filled.count("\n") + gap.count("\n")
        *lines, unended = rest.split("\n")
        yield from enumerate([*lines, unended] if unended else lines, number)
        number += len(lines)

"""Plain text, for formats that have no reader of their own."""

from nnlite.core.files import PathLike
from nnlite.data.files import MAX_BYTES, TextFile


def read_text(path: PathLike, *, encoding: str | None = None, max_bytes: int = MAX_BYTES) -> str:
    """A file's text, plain or gzipped, with no byte order mark, and "\\n" as the line end."""
    with TextFile(path, "text", encoding, max_bytes).open() as text:
        return text.read()

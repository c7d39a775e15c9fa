"""Files of any format: telling what one is, and replacing one without ever losing it."""

import contextlib
import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from typing import IO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_SIGNATURES = {
    (b"pk\x03\x04",): "a zip archive",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle",
    (b"<!doctype", b"<html", b"<?xml", b"<head", b"<body"): "a web page",
    (b"version https://git-lfs",): "a Git LFS pointer",
    (b"\x93numpy",): "a .npy array",
    (b"\xd0\xcf\x11\xe0",): "an Office document",
    (b"\xfd7zxz", b"bzh91ay", b"\x28\xb5\x2f\xfd"): "an xz, bzip2 or Zstandard archive",
    (b"%pdf-",): "a PDF document",
}


#: How many seconds a scanner, an indexer or a reader gets to close a file that is to be replaced.
_PATIENCE = 3.0
_UNPLACED = ".unplaced"


class FileInUseError(PermissionError):
    """Another program has the file open, and Windows replaces no such file."""


def recognise(content: bytes) -> str | None:
    """What a file is, if its first bytes show one of the kinds that people pass by mistake."""
    if not content:
        return "empty"
    if content[4:9] == b"\0\0\0\0{":  # Its length may spell any signature.
        return None
    head = content[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((kind for starts, kind in _SIGNATURES.items() if head.startswith(starts)), None)


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` only once all of it is on disk.

    The bytes go to a hidden draft beside `path`. It has a fixed name, so the next write clears
    what a killed one left, and a lock, so two writers take turns. If `path` is in use, the
    finished draft is kept beside it, where `newest` finds it, and `FileInUseError` is raised.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device stays one.
            with open(path, "wb") as file:
                yield file
        else:
            yield from _replace(os.path.realpath(path))
    except OSError as error:
        if error.errno is None:
            raise
        kind = FileInUseError if isinstance(error, FileInUseError) else OSError
        raise kind(error.errno, error.strerror, os.fspath(path)) from error


def newest(path: PathLike) -> PathLike:
    """`path`, or the draft that could not replace it because it was in use."""
    unplaced = os.path.realpath(path) + _UNPLACED
    with contextlib.suppress(OSError):
        if os.stat(unplaced).st_mtime_ns >= os.stat(path).st_mtime_ns:
            return unplaced
    return path


def rename(source: PathLike, target: PathLike, patience: float | None = None) -> None:
    """`os.replace`, which on Windows waits a little for others to close what is in its way."""
    deadline = time.monotonic() + (_PATIENCE if patience is None else patience)
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in (5, 32):  # Access denied, sharing violation.
                raise
            if time.monotonic() >= deadline:
                message = "Another program has it open"
                raise FileInUseError(errno.EACCES, message, os.fspath(target)) from error
        time.sleep(0.02)


def is_closed_pipe(error: BaseException) -> bool:
    """Whether a write failed because its reader has gone. Windows says "Invalid argument"."""
    invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (invalid and sys.platform == "win32")


def copy_file(source: PathLike, target: PathLike) -> None:
    """Replace `target` with a copy of `source`, atomically."""
    with open(newest(source), "rb") as original, atomic_write(target) as file:
        shutil.copyfileobj(original, file)


@contextlib.contextmanager
def locked(path: PathLike, busy: str | None = None) -> Iterator[None]:
    """Hold the lock that the file `path` stands for. A process that dies lets go of it.

    If another holds it, wait; or with a `busy` message, raise that as a `BlockingIOError`.
    """
    import filelock

    os.stat(os.path.dirname(path) or ".")  # filelock would make a missing folder.
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(path, blocking=busy is None))
        except filelock.Timeout:
            raise BlockingIOError(busy) from None
        except OSError as error:  # Some network file systems have no locks.
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Whoever waits on this file notices that it went.
                os.unlink(path)


def _replace(target: str) -> Iterator[IO[bytes]]:
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name}.partial")
    replacing = os.path.exists(target)
    if replacing and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    with locked(os.path.join(folder, f".{name}.lock")):
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
            with open(draft, "xb") as file:
                if replacing:
                    with contextlib.suppress(OSError):  # Not every file system has permissions.
                        os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            _put_in_place(draft, target)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise
    with contextlib.suppress(OSError):  # Nor can every one sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _put_in_place(draft: str, target: str) -> None:
    unplaced = target + _UNPLACED
    try:
        rename(draft, target, 0 if os.path.exists(unplaced) else None)  # One wait is enough.
    except FileInUseError as error:
        rename(draft, unplaced)
        error.strerror = f"{error.strerror}, so the new one is {os.path.basename(unplaced)}"
        raise
    with contextlib.suppress(OSError):
        os.unlink(unplaced)

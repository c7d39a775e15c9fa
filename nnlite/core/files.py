"""Files of any format: telling what one is, and replacing one without ever losing it."""

import contextlib
import errno
import os
import shutil
import stat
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
    what a killed one left, and a lock, so two writers take turns.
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
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def copy_file(source: PathLike, target: PathLike) -> None:
    """Replace `target` with a copy of `source`, atomically."""
    with open(source, "rb") as original, atomic_write(target) as file:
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
            os.replace(draft, target)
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

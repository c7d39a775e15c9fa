"""g++, with a cache on disk. The cache is shared by every process and lies outside the checkout."""

import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
FLAGS = (
    *("-std=c++17", "-fPIC", "-pipe", "-w", "-fno-strict-aliasing", "-fcf-protection=none"),
    *("-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-use-linker-plugin"),
)


class BuildError(RuntimeError):
    pass


@functools.cache
def cache_folder():
    """A folder for this compiler and this version of the emulator's own headers."""
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "nnlite-emulator"
    version = subprocess.run(["g++", "--version"], capture_output=True, env=_environment()).stdout
    headers = [path.read_bytes() for path in sorted((HERE / "include").rglob("*.*"))]
    folder = Path(os.environ.get("NNLITE_EMULATOR_CACHE", default)) / _digest(version, headers)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def library(source, *flags, header=None):
    """The path of a shared library built from `source`, after the text `header` if given."""
    target = cache_folder() / f"{_digest(source, flags, header)}.so"
    if not target.exists():
        first = ["-include", _precompiled(header, flags)] if header else []
        # Symbols are found in the running process, so the linker need not read any library.
        _build(target, source, *flags, *first, "-shared", "-nostdlib", "-lgcc", language="c++")
    return str(target)


def _precompiled(text, flags):
    header = cache_folder() / f"{_digest(text, flags)}.h"
    compiled = header.with_suffix(".h.gch")
    if not compiled.exists():
        header.write_text(text)
        _build(compiled, text, *flags, language="c++-header")
    return str(header)


def _build(target, source, *flags, language):
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        given, built = Path(scratch, "source.cu"), Path(scratch, "built")
        given.write_text(source, encoding="utf-8")
        command = [
            "g++",
            *FLAGS,
            "-I",
            HERE / "include",
            "-x",
            language,
            given,
            *flags,
            "-o",
            built,
        ]
        done = subprocess.run(command, capture_output=True, text=True, env=_environment())
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            raise BuildError("\n".join(["g++ failed:", *errors[:10]]).replace(scratch, ""))
        built.replace(target)  # Other processes see all of it or nothing.


def _environment():
    """The compiler itself is not to run under a sanitizer."""
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

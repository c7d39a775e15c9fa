"""`nnlite run`: Python itself, with the folder of `nnlite.aliases` first on its path."""

import os
import subprocess
import sys
from collections.abc import Sequence

from nnlite import aliases


def names_a_program(argument: str) -> bool:
    """Python's other options are not passed on, since some make it ignore PYTHONPATH."""
    return argument in ("-m", "-c", "-", "--") or not argument.startswith("-")


def python(arguments: Sequence[str]) -> int:
    """Become the program, so that its signals, its status and its children are its own."""
    folders = [*aliases.__path__, *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    command = [sys.executable, *arguments]
    if os.name != "nt":  # There, exec would return to the shell at once.
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)

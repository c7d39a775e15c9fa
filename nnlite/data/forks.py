"""polars's threads do not survive a fork, so a loader's worker would wait for them for ever."""

import functools
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

#: Whether this process is a fork of one that had loaded polars.
lost_threads = False
_turn = threading.Lock()


def _note_fork() -> None:
    global lost_threads, _turn
    lost_threads, _turn = "polars" in sys.modules, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@functools.cache
def _helper(owner: int) -> subprocess.Popen[bytes]:
    """`multiprocessing` lets no worker have children, and would run the main script again."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
    command, pipe = [sys.executable, "-c", code, *sys.path], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)


def call_afresh(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """The function's result from another process, which ends with this one."""
    with _turn:
        helper = _helper(os.getpid())
        assert helper.stdin and helper.stdout
        pickle.dump((os.getcwd(), function, arguments), helper.stdin)
        helper.stdin.flush()
        result = pickle.load(helper.stdout)
    if isinstance(result, Exception):
        raise result
    return result


def serve() -> None:
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        folder, function, arguments = pickle.load(sys.stdin.buffer)
        try:
            os.chdir(folder)
            result = function(**arguments)
        except Exception as error:
            result = error
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.flush()

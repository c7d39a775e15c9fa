"""What tests read from the emulator, and what they may set."""

import collections
import contextlib

#: launches (with cuBLAS calls), copies (within the device, and fills), uploads, downloads, waits.
counts = collections.Counter()

#: The launches of each kernel, by its name.
launched = collections.Counter()

#: False counts work without doing it, so that a full-sized model costs little. Values are junk.
computing = True

#: Whether blocks and threads run last to first.
reverse = False

#: The bytes that the device can hold.
capacity = 4 << 30


class LaunchError(RuntimeError):
    """A launch that CUDA would refuse, or whose result it would leave undefined."""


@contextlib.contextmanager
def counting():
    """Gives a Counter, filled in at the end with what the block has asked of the device."""
    before, used = counts.copy(), collections.Counter()
    yield used
    used.update(counts - before)

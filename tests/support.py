"""Helpers that tests in several folders share."""

import os

from hypothesis import settings

#: `make test-deep` sets this to 100.
DEPTH = int(os.environ.get("NNLITE_TEST_DEPTH", "1"))


def examples(count):
    """Run a property test on `count` seeded examples, or on many more under `make test-deep`."""
    return settings(max_examples=count * DEPTH)

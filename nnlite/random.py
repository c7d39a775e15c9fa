"""The default generator's seed and state."""

import contextlib
import struct
from collections.abc import Iterator

from nnlite.core import dtypes
from nnlite.core.random import default_generator, manual_seed
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import tensor
from nnlite.ops.sampling import set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def seed() -> int:
    """Seed the default generator unforeseeably, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed that the default generator started from."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """`nnlite.get_rng_state` as a tensor of bytes, which is PyTorch's form."""
    return tensor(list(struct.pack("<2Q", *default_generator.get_state())), dtype=dtypes.uint8)


@contextlib.contextmanager
def fork_rng(
    devices: object = None, enabled: bool = True, device_type: str = "cuda"
) -> Iterator[None]:
    """After this block, the default generator is as it was before."""
    before = vars(default_generator._here).copy()
    try:
        yield
    finally:
        if enabled:
            vars(default_generator._here).update(before)

"""Where PyTorch has `DistributedDataParallel`."""

from typing import Any

from nnlite.nn.module import Module


class DistributedDataParallel(Module):
    """A name that programs import and test for. To train on several processes, use a strategy."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "DistributedDataParallel: nnlite has no process groups. "
            "Give the Trainer a strategy from nnlite.distributed"
        )

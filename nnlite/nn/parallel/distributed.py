"""Where PyTorch has `DistributedDataParallel`."""

import contextlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from nnlite.nn.module import Module
from nnlite.nn.parallel.data_parallel import DataParallel

#: `WORLD` is the group of one process that a program has started under `nnlite run`, if any.
group = SimpleNamespace(WORLD=None)


class DistributedDataParallel(DataParallel):
    """Holds a `module`, in a group of one process. To train on several, use a strategy."""

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, *hints: Any, **more: Any
    ) -> None:
        if group.WORLD is None:
            raise NotImplementedError(
                "DistributedDataParallel: there is no process group. "
                "Give the Trainer a strategy from nnlite.distributed"
            )
        super().__init__(module, device_ids)

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

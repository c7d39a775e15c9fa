"""Modules, layers and losses."""

# ruff: noqa: F403  Each file of `modules` says which of its classes are public.

import typing as _typing

from nnlite.nn import (
    attention as attention,
    common_types as common_types,
    functional as functional,
    init as init,
    modules as modules,
    parallel as parallel,
    utils as utils,
)
from nnlite.nn.modules import *
from nnlite.nn.parallel import DataParallel as DataParallel
from nnlite.nn.parameter import (
    Buffer as Buffer,
    Parameter as Parameter,
    UninitializedParameter as UninitializedParameter,
)

if not _typing.TYPE_CHECKING:
    __all__ = ["functional", "init", "parallel", "utils", *(n for n in dir() if n[0].isupper())]

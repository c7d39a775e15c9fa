"""The layers, in files that have the names of PyTorch's, since programs import them by path."""

# ruff: noqa: F403  Each file says which of its classes are public.

import typing as _typing

from nnlite.nn.modules.activation import *
from nnlite.nn.modules.adaptive import *
from nnlite.nn.modules.attention import *
from nnlite.nn.modules.batchnorm import *
from nnlite.nn.modules.container import *
from nnlite.nn.modules.conv import *
from nnlite.nn.modules.distance import *
from nnlite.nn.modules.dropout import *
from nnlite.nn.modules.flatten import *
from nnlite.nn.modules.fold import *
from nnlite.nn.modules.instancenorm import *
from nnlite.nn.modules.linear import *
from nnlite.nn.modules.loss import *
from nnlite.nn.modules.module import *
from nnlite.nn.modules.normalization import *
from nnlite.nn.modules.padding import *
from nnlite.nn.modules.pixelshuffle import *
from nnlite.nn.modules.pooling import *
from nnlite.nn.modules.rnn import *
from nnlite.nn.modules.sparse import *
from nnlite.nn.modules.transformer import *
from nnlite.nn.modules.upsampling import *

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0].isupper()]

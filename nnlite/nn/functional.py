"""Layers and losses as plain functions. Their definitions are in `nnlite.ops`."""

# ruff: noqa: F403  Each file of ops says which of its functions are public.

import typing as _typing

from nnlite.ops.activations import *
from nnlite.ops.attention import *
from nnlite.ops.channel_dropout import *
from nnlite.ops.conv2d import *
from nnlite.ops.convolution import *
from nnlite.ops.counting import one_hot as one_hot
from nnlite.ops.cross_entropy import *
from nnlite.ops.dense import *
from nnlite.ops.dropout import *
from nnlite.ops.elementwise import sigmoid as sigmoid, tanh as tanh
from nnlite.ops.embedding import *
from nnlite.ops.embedding_bag import *
from nnlite.ops.in_place_activations import *
from nnlite.ops.interpolation import *
from nnlite.ops.likelihood_losses import *
from nnlite.ops.losses import *
from nnlite.ops.margin_losses import *
from nnlite.ops.max_pooling import *
from nnlite.ops.multi_head import *
from nnlite.ops.normalization import *
from nnlite.ops.padding import *
from nnlite.ops.piecewise_linear import *
from nnlite.ops.pooling import *
from nnlite.ops.rearranging import *
from nnlite.ops.sample_normalization import *
from nnlite.ops.similarity import *
from nnlite.ops.smooth_activations import *
from nnlite.ops.volumes import *
from nnlite.ops.warping import *

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]

from nnlite.core.tensor import Tensor as Tensor  # Programs import it from here.

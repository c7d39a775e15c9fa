"""A softmax over very many classes, which spends little on the rare ones (Grave et al., 2017)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F
from nnlite.nn.module import Module
from nnlite.nn.modules.container import ModuleList, Sequential
from nnlite.nn.modules.linear import Linear
from nnlite.ops.cross_entropy import checked_labels
from nnlite.ops.exporting import export
from nnlite.ops.joining import cat


class _Scored(NamedTuple):
    output: Tensor
    loss: Tensor


@export
class AdaptiveLogSoftmaxWithLoss(Module):
    """Scores the frequent classes and a few clusters, then only the cluster that holds the target.

    Classes are numbered from the most frequent, and each of the `cutoffs` begins a cluster.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if not cutoffs or any(a >= b for a, b in itertools.pairwise([0, *cutoffs, n_classes])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: got cutoffs={cutoffs}, "
                f"expected rising numbers from 1 to {n_classes - 1}"
            )
        self.in_features, self.n_classes = in_features, n_classes
        self.cutoffs, self.shortlist_size = [*cutoffs, n_classes], cutoffs[0]
        self.head = Linear(in_features, cutoffs[0] + len(cutoffs), head_bias, device, dtype)
        self.tail = ModuleList()
        for i, (low, high) in enumerate(itertools.pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**i)
            narrow = Linear(in_features, width, False, device, dtype)
            self.tail.append(Sequential(narrow, Linear(width, high - low, False, device, dtype)))

    def forward(self, input_: Tensor, target_: Tensor) -> _Scored:
        """The log-probability of each target, and the mean of their negatives."""
        x = input_ if input_.ndim > 1 else input_[None]
        scores = input_.new_zeros(()).expand(*input_.shape[:-1], self.n_classes)
        labels = checked_labels("AdaptiveLogSoftmaxWithLoss", scores, target_, 0)
        output, in_head = x.new_zeros(len(x)), labels
        for i, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            inside = (labels >= low) & (labels < high)
            in_head, rows = (
                in_head.masked_fill(inside, self.shortlist_size + i),
                inside.nonzero()[:, 0],
            )
            if len(rows):
                within = F.cross_entropy(
                    self.tail[i](x[rows]), labels[rows] - low, reduction="none"
                )
                output = output.index_add(0, rows, -within)
        output = output - F.cross_entropy(self.head(x), in_head, reduction="none")
        return _Scored(output.reshape(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes, as (N, n_classes)."""
        head, first = self.head(input).log_softmax(1), self.shortlist_size
        tails = (
            tail(input).log_softmax(1) + head[:, i, None] for i, tail in enumerate(self.tail, first)
        )
        return cat([head[:, :first], *tails], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row."""
        return self.log_prob(input).argmax(1)

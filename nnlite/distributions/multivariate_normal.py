"""Gaussians over vectors."""

from collections.abc import Sequence

from nnlite.core.tensor import Tensor
from nnlite.distributions import constraints
from nnlite.distributions.continuous import LOG_2_PI
from nnlite.distributions.discrete import one_of
from nnlite.distributions.distribution import Distribution
from nnlite.distributions.utils import _standard_normal, lazy_property
from nnlite.ops.layouts import diag_embed
from nnlite.ops.matrices import cholesky, cholesky_inverse, identity_like, solve_triangular
from nnlite.ops.operands import broadcast_shape

# ruff: noqa: RUF012  `arg_constraints` is a plain dict, as subclasses expect.


class MultivariateNormal(Distribution):
    """Given its covariance, that matrix's inverse, or its lower Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support, has_rsample = constraints.real_vector, True
    mean = mode = property(lambda self: self.loc)
    variance = property(lambda self: self._factor.square().sum(-1).expand(self.loc.shape))

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        kind = type(self).__name__
        ((name, matrix),) = one_of(
            kind,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        ).items()
        if loc.ndim < 1 or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"{kind}: got shapes {loc.shape} and {matrix.shape}, expected (..., n), (..., n, n)"
            )
        batch = broadcast_shape(kind, loc.shape[:-1], matrix.shape[:-2])
        self.loc, vars(self)[name] = loc.expand((*batch, -1)), matrix
        super().__init__(batch, loc.shape[-1:], validate_args)
        vars(self)[name] = self._for_batch(matrix)
        if name == "precision_matrix":
            # With its axes reversed, the precision's factor is the inverse of the covariance's.
            inverse = cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            matrix = solve_triangular(inverse, identity_like(inverse), upper=False)
        #: `scale_tril` before it is repeated over the batch.
        self._factor: Tensor = cholesky(matrix) if name == "covariance_matrix" else matrix

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self.batch_shape, -1, -1))

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._factor)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._factor @ self._factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._for_batch(cholesky_inverse(self._factor))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = _standard_normal(
            self._extended_shape(sample_shape), self.loc.dtype, self.loc.device
        )
        if self._factor.ndim == 2:
            return self.loc + noise @ self._factor.mT
        return self.loc + (self._factor @ noise[..., None])[..., 0]

    def _mahalanobis(self, x: Tensor) -> Tensor:
        """The squared distance from the mean, in units of the spread."""
        offsets = (x - self.loc).to(self._factor.dtype)
        shared = self._factor.ndim == 2  # Then all the vectors are columns of one system.
        columns = offsets.reshape(-1, offsets.shape[-1]).mT if shared else offsets[..., None]
        whitened = solve_triangular(self._factor, columns, upper=False)
        return whitened.square().sum(-2).reshape(offsets.shape[:-1])

    def _log_volume(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).log().sum(-1)

    def _log_prob(self, x: Tensor) -> Tensor:
        return (
            -(self._mahalanobis(x) + int(self.event_shape[0]) * LOG_2_PI) / 2 - self._log_volume()
        )

    def entropy(self) -> Tensor:
        return (self._log_volume() + int(self.event_shape[0]) * (1 + LOG_2_PI) / 2).expand(
            self.batch_shape
        )


class LowRankMultivariateNormal(MultivariateNormal):
    """The covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`. It is formed in full."""

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        self.cov_factor, self.cov_diag = cov_factor, cov_diag
        covariance = cov_factor @ cov_factor.mT + diag_embed(cov_diag)
        super().__init__(loc, covariance, validate_args=validate_args)

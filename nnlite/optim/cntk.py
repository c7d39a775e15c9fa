"""CNTK states its rates and momenta per sample. These turn them into the values for one batch."""

import math

__all__ = ["momentum_from_reference", "momentum_from_time_constant", "sgd_rate"]


def sgd_rate(rate_per_sample: float, batch_size: float, unit_gain_momentum: float = 0) -> float:
    """η·N·(1 − β): the `lr` for SGD on a mean loss. Adam takes η as it is."""
    _check("sgd_rate", batch_size=batch_size)
    if not 0 <= unit_gain_momentum < 1:
        raise ValueError(
            f"sgd_rate: got unit_gain_momentum={unit_gain_momentum}, expected 0 to below 1"
        )
    return rate_per_sample * batch_size * (1 - unit_gain_momentum)


def momentum_from_reference(momentum: float, batch_size: float, reference_size: float) -> float:
    """β^(N/M): the momentum that forgets as fast, per sample, as β does with batches of M."""
    _check("momentum_from_reference", batch_size=batch_size, reference_size=reference_size)
    if not 0 <= momentum <= 1:
        raise ValueError(f"momentum_from_reference: got momentum={momentum}, expected 0 to 1")
    return math.pow(momentum, batch_size / reference_size)


def momentum_from_time_constant(time_constant: float, batch_size: float) -> float:
    """exp(−N/τ): the momentum under which a gradient fades to 1/e in τ samples. τ = 0 is none."""
    if time_constant == 0:
        return 0.0
    _check("momentum_from_time_constant", time_constant=time_constant, batch_size=batch_size)
    return math.exp(-batch_size / time_constant)


def _check(op: str, **sizes: float) -> None:
    for name, size in sizes.items():
        if not size > 0:
            raise ValueError(f"{op}: got {name}={size}, expected more than 0")

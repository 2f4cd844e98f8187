"""Penalised least squares on a triangle, with each penalty found by REML.

A smooth curve is a line plus *wiggles*: columns scaled so that the curve's roughness is the sum of
the squares of their coefficients. Penalising that sum by lambda is the same as taking those
coefficients for random, with variance phi / lambda. So the fit is that of a mixed model, and
lambda maximises its restricted likelihood.

REML smooths as much as suits prediction, which leaves a bias. Each penalty is therefore loosened by
one effective degree of freedom, and what bias is left counts in the variance as the error that the
random coefficients would cause.

References
----------
Wood (2017), Generalized Additive Models, sections 5.8 and 6.10.
"""

from collections.abc import Sequence

import numpy as np

from .arrays import TINY, Floats, positive_norms, squared_norms
from .span import Span

_LOOSENING = 1.0  # effective degrees of freedom
_N_SWEEPS = 4  # over several curves, each given the others
_GRID = np.logspace(2, -11, 105)  # of lambda, over the most information in any wiggle


def smoothed_fit(
    fixed: Floats,
    wiggles: Sequence[Floats],
    response: Floats,
    dispersion: float,
    least_df: float,
    tolerance: float,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Fit some columns freely, and the wiggles of some curves under a penalty each.

    Parameters
    ----------
    fixed : ndarray
        The free columns, in a triangle's coordinates. The curves' lines are among them.
    wiggles : sequence of ndarray
        For each curve, its wiggles in those coordinates.
    response : ndarray
    dispersion : float
        The variance of the noise in each coordinate.
    least_df : float
        The fewest effective degrees of freedom that a curve's wiggles get.
    tolerance : float
        For the rank of the free columns, as in `Span`.

    Returns
    -------
    estimator : ndarray
        Takes a response to the coefficients of the free columns and then of the wiggles.
    bias : ndarray
        Takes independent values of variance `dispersion`, one for each wiggle, to the error that
        the penalties cause in those coefficients.
    penalties : ndarray
        The lambda of each wiggle.
    losses : ndarray
        For each curve, what its wiggles add to -2 times the restricted log-likelihood.
    """
    lengths = positive_norms(fixed)
    span = Span.of(fixed / lengths, range(len(lengths)), tolerance)
    free = np.zeros((len(lengths), len(fixed)))
    free[span.kept] = span.inverse @ span.basis.T / lengths[span.kept, None]

    random = np.hstack(wiggles)
    residuals = span.residual(random)
    gram = residuals.T @ residuals
    widths = [curve.shape[1] for curve in wiggles]
    # A wiggle that the free columns hold has only rounding error left, which must not be fitted.
    floors = [_GRID[-1] * squared_norms(curve).max() + TINY for curve in wiggles]
    penalties, losses = _penalties(
        gram, response @ residuals / np.sqrt(dispersion), widths, floors, least_df
    )
    shrinking = np.vstack([-free @ random, np.eye(len(gram))]) @ _inverse(gram, penalties)
    estimator = shrinking @ residuals.T
    estimator[: len(free)] += free
    return estimator, shrinking * np.sqrt(penalties), penalties, losses


def _penalties(
    gram: Floats, products: Floats, widths: list[int], floors: list[float], least_df: float
) -> tuple[Floats, Floats]:
    """The `penalties` and the `losses`. `products` are with a response of noise variance 1."""
    curves = np.split(np.arange(len(gram)), np.cumsum(widths)[:-1])
    penalties = np.repeat(floors, widths) / _GRID[-1] / 100
    loosened = penalties.copy()
    least_losses = np.zeros(len(curves))
    for _ in range(_N_SWEEPS if len(curves) > 1 else 1):
        inverse = _inverse(gram, penalties)
        coefficients = inverse @ products
        for j, (curve, floor) in enumerate(zip(curves, floors, strict=True)):
            # In these axes the curve's wiggles are independent, given the other curves.
            variances, axes = np.linalg.eigh(inverse[np.ix_(curve, curve)])
            variances = np.maximum(variances, _GRID[-1] * variances[-1])
            information = np.maximum(1 / variances - penalties[curve], 0)
            scores = coefficients[curve] @ axes / variances

            grid = np.maximum(_GRID * information.max(), floor)[:, None]
            losses = np.sum(np.log1p(information / grid) - scores**2 / (information + grid), axis=1)
            dfs = np.sum(information / (information + grid), axis=1)
            best = losses.argmin()
            least_losses[j] = losses[best]
            wanted = min(max(dfs[best] + _LOOSENING, least_df), max(dfs[best], dfs[-1] - 0.5))
            penalties[curve] = grid[best]
            loosened[curve] = np.exp(np.interp(wanted, dfs, np.log(grid[:, 0])))
    return loosened, least_losses


def _inverse(gram: Floats, penalties: Floats) -> Floats:
    """The inverse of the penalised Gram matrix, whose entries may differ greatly in size."""
    matrix = gram + np.diag(penalties)
    scales = np.sqrt(matrix.diagonal())
    return np.linalg.inv(matrix / scales / scales[:, None]) / scales / scales[:, None]

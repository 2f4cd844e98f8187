"""The mixture of some models whose residuals are least, with a price on each."""

import numpy as np
from scipy import optimize

from ...linalg.arrays import TINY, Floats, slices
from ...linalg.triangle import block_rows, qr_factor

# The constant a of `best_mixture`. Scaled prices differ by at most 2, so with a = 4 the unwanted
# term has little pull, and a^2 does not yet swamp the rest of the objective.
_PRICE_OFFSET = 4
# The centre has settled when it moves by no more than rounding. That takes far fewer rounds.
_CENTRE_TOLERANCE = 1e-13
_MOST_CENTRINGS = 50
# SciPy's default of 3 can be too few when the vectors are nearly collinear.
_NNLS_STEPS_PER_WEIGHT = 100


def best_mixture(vectors: Floats, prices: Floats) -> Floats:
    """The weights w >= 0 with sum 1 that minimise |w @ vectors|^2 + w @ prices.

    Notes
    -----
    To minimise |Aw|^2 over such weights, minimise |Au|^2 + (sum(u) - 1)^2 over u >= 0 by
    nonnegative least squares (Lawson and Hanson, 1974), and scale u to sum to 1.

    The prices p enter as one more row of A, a + (p - c) / 2a, for constants a and c. That adds

        a^2 + (w'p - c) + ((w'p - c) / 2a)^2

    to the objective. The last term is unwanted, but it and its gradient vanish when the centre c
    equals w'p. So c is set to w'p and the problem is solved again, until c settles.
    """
    count, length = vectors.shape
    matrix = vectors.T
    if length > count:
        blocks = (vectors[:, rows].copy() for rows in slices(length, block_rows(count)))
        matrix = qr_factor(blocks, count)
    least_square = np.einsum("ij,ij->i", vectors, vectors).min()
    scale = max(least_square, np.abs(prices).max(), TINY)
    matrix = matrix / np.sqrt(scale)
    prices = prices / scale

    target = np.zeros(len(matrix) + 2)
    target[-1] = 1
    centre = prices.mean()
    for _ in range(_MOST_CENTRINGS):
        price_row = _PRICE_OFFSET + (prices - centre) / (2 * _PRICE_OFFSET)
        stacked = np.vstack([matrix, price_row, np.ones(count)])
        weights = optimize.nnls(stacked, target, maxiter=_NNLS_STEPS_PER_WEIGHT * count)[0]
        weights /= weights.sum()
        previous_centre = centre
        centre = weights @ prices
        if abs(centre - previous_centre) < _CENTRE_TOLERANCE:
            break
    return np.asarray(weights)

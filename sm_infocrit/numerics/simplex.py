"""The mixture of some vectors that is shortest, with a price for each."""

import numpy as np
from scipy import optimize

from .arrays import Floats, slices
from .rows import block_rows, qr_factor


def best_mixture(vectors: Floats, prices: Floats) -> Floats:
    """The weights, at least 0 and summing to 1, that minimise |weights @ vectors|^2 + weights @ prices.

    Without prices this is a non-negative least-squares problem, whose solution is scaled to sum to 1. The prices come
    in as one more coordinate, whose square is linear in them but for a term that vanishes once they are centred.
    """
    scale = max(np.einsum("ij,ij->i", vectors, vectors).min(), np.abs(prices).max(), 1e-300)
    count, length = vectors.shape
    blocks = (vectors[:, part].copy() for part in slices(length, block_rows(count)))
    matrix, prices = (
        (qr_factor(blocks, count) if length > count else vectors.T) / np.sqrt(scale),
        prices / scale,
    )
    centre, target = prices.mean(), np.eye(1, len(matrix) + 2, len(matrix) + 1)[0]
    for _ in range(50):
        stacked = np.vstack([matrix, 4 + (prices - centre) / 8, np.ones(len(prices))])
        weights = optimize.nnls(stacked, target, maxiter=100 * len(prices))[0]
        weights, previous = weights / weights.sum(), centre
        centre = weights @ prices
        if abs(centre - previous) < 1e-13:
            break
    return np.asarray(weights)

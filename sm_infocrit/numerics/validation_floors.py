"""Floors to the cross-validated error of every subset of a model that holds its first few columns.

A subset with hat matrix H has residuals e = (I - H)r, where r are the held-out ones. If v'e is the same for every
subset, then |r|^2 >= (v'e)^2 / |(I - H)v|^2 by Cauchy and Schwarz; and H is at least that of the columns held.
"""

import numpy as np
import pandas as pd

from .arrays import Floats, Ints, squared_norms, sums_by
from .effects import Effects
from .span import Span
from .triangle import Triangle


def floors_by_row(triangle: Triangle, span: Span, base_rank: int) -> Floats:
    """Of loocv, by the number of the span's vectors held, from `base_rank` on."""
    effects, (basis, residuals) = triangle.design.effects, _on_rows(triangle, span)
    slack = (
        1
        - squared_norms(basis[:base_rank])
        - (effects.leverages(effects.dummies(slice(None))) if effects else 0)
    )
    free, roots = basis[base_rank:], 1 / np.where(slack > 1e-3, slack, np.inf)
    # The best v for the base alone: the residuals of a fit that weights each row as leaving it out would.
    scaled = free * roots
    v = roots * (
        roots * residuals
        - np.linalg.lstsq(scaled @ scaled.T, scaled @ (roots * residuals))[0] @ scaled
    )
    v -= (free @ v) @ free
    slacks = slack - np.cumsum(np.vstack([np.zeros_like(slack), free**2]), axis=0)
    lengths = np.maximum(slacks**2 @ v**2, 1e-6 * (v @ v)) + 1e-300
    return np.asarray(
        (v @ residuals / np.sqrt(lengths)) ** 2 / max(np.count_nonzero(slack > 1e-10), 1)
    )


def floors_by_group(triangle: Triangle, span: Span, base_rank: int, groups: Ints) -> Floats:
    """Of group_cv. Here v is the largest model's residuals, and H^2 is at most H times its largest eigenvalue."""
    effects, (basis, residuals) = triangle.design.effects, _on_rows(triangle, span)
    taken, peaks = _of_cells(effects, groups, residuals) if effects else (0.0, 0.0)
    if effects and effects.further_rank:
        basis = np.vstack([effects.further_basis(effects.dummies(slice(None))).T, basis])
        base_rank += effects.further_rank
    traces = np.bincount(groups, squared_norms(basis))
    for group in np.flatnonzero(traces > 0.1):  # a smaller trace is near enough to the eigenvalue
        own = basis[:, groups == group]
        gram = own @ own.T if len(own) < own.shape[1] else own.T @ own
        traces[group] = np.linalg.norm(gram @ gram) ** 0.5
    gains = 2 - np.minimum(peaks + traces, 1)
    lost = np.cumsum(
        [np.sum(taken * gains), *(gains @ sums_by(groups, (basis * residuals).T) ** 2)]
    )[base_rank:]
    rss = residuals @ residuals
    return np.asarray(rss / np.maximum(1 - lost / max(rss, 1e-300), 1e-6) / triangle.nobs)


def _on_rows(triangle: Triangle, span: Span) -> tuple[Floats, Floats]:
    block = triangle.rows.times(
        np.vstack([triangle.orthonormalizer(span), triangle.residualizer(span)])
    )
    return block[:-1], block[-1]


def _of_cells(effects: Effects, groups: Ints, residuals: Floats) -> tuple[Floats, Floats]:
    """By group, e'He and a ceiling to H's eigenvalues, for the largest absorbed factor."""
    n_groups, entries = groups.max() + 1, effects.values[:, : effects.n_first]
    cells, codes = pd.factorize(effects.positions[:, 0] * n_groups + groups)
    shares, peaks = np.bincount(cells, squared_norms(entries.T)), np.zeros(n_groups)
    is_inside = (
        np.bincount(codes // n_groups)[codes // n_groups] == 1
    )  # such a level is partialled out
    np.maximum.at(peaks, codes % n_groups, shares * ~is_inside)
    taken = squared_norms(sums_by(cells, entries * residuals[:, None]).T)
    return sums_by(codes % n_groups, taken), peaks

"""Lower bounds on the cross-validated error of the subsets of a model that keep its first columns.

Let H be the diagonal blocks of a subset's hat matrix, one for each row or group. Its residuals e
and its held-out residuals r satisfy e = (I - H)r. For any vector v, the Cauchy-Schwarz inequality
gives

    |r|^2 >= (v'e)^2 / |(I - H)v|^2.

If v is orthogonal to the columns that may be dropped, v'e is the same for every subset. And every
subset's H is at least that of the columns kept, which bounds the denominator.
"""

import numpy as np
import pandas as pd

from .arrays import TINY, Floats, Ints, squared_norms, sums_by
from .effects import Effects
from .leave_one_out import effect_leverages
from .span import Span
from .triangle import Triangle

# A row whose slack, 1 - leverage, is less than this gets no weight in choosing v. Any v is valid.
_LEAST_WEIGHTED_SLACK = 1e-3
# A row with less slack than this is surely not scored. Counting one too many only lowers a bound.
_LEAST_SCORED_SLACK = 1e-10
# |(I - H)v|^2 counts as at least this share of |v|^2, so that rounding cannot inflate a bound.
_LEAST_DENOMINATOR = 1e-6
# Up to this size, the trace of a group's H is a good enough bound on its largest eigenvalue.
_SMALL_TRACE = 0.1


def floors_by_row(triangle: Triangle, span: Span, base_rank: int) -> Floats:
    """Lower bounds on loocv, by the number of the span's vectors kept, from `base_rank` on."""
    basis, residuals = _basis_and_residuals(triangle, span)
    free = basis[base_rank:]
    base_slack = 1 - squared_norms(basis[:base_rank])
    base_slack -= effect_leverages(triangle.design.effects, slice(None))

    # The best v for the base alone comes from a regression on the free columns in which each row
    # is divided by its slack, as leaving it out would do.
    inflation = 1 / np.where(base_slack > _LEAST_WEIGHTED_SLACK, base_slack, np.inf)
    inflated_free = free * inflation
    inflated_residuals = inflation * residuals
    gram = inflated_free @ inflated_free.T
    slopes = np.linalg.lstsq(gram, inflated_free @ inflated_residuals)[0]
    v = inflation * (inflated_residuals - slopes @ inflated_free)
    v -= (free @ v) @ free  # the bound needs orthogonality, however inexact the regression was

    free_leverages = np.cumsum(np.vstack([np.zeros_like(base_slack), free**2]), axis=0)
    slacks = base_slack - free_leverages
    denominators = np.maximum(slacks**2 @ v**2, _LEAST_DENOMINATOR * (v @ v)) + TINY
    n_scored = max(int(np.count_nonzero(base_slack > _LEAST_SCORED_SLACK)), 1)
    return np.asarray((v @ residuals / np.sqrt(denominators)) ** 2 / n_scored)


def floors_by_group(triangle: Triangle, span: Span, base_rank: int, groups: Ints) -> Floats:
    """Lower bounds on group_cv, by the number of the span's vectors kept, from `base_rank` on.

    Here v is the largest model's residuals, so v'e is its RSS. If no eigenvalue of a group's H is
    above L, then in that group |(I - H)v|^2 <= v'v - (2 - L) v'Hv.
    """
    effects = triangle.design.effects
    basis, residuals = _basis_and_residuals(triangle, span)
    if effects and effects.further_rank:
        further = effects.further_basis(effects.dummies(slice(None)))
        basis = np.vstack([further.T, basis])
        base_rank += effects.further_rank

    eigenvalue_bounds = _eigenvalue_bounds(basis, groups)
    factor_forms: Floats = np.zeros(len(eigenvalue_bounds))
    if effects:
        factor_forms, factor_bounds = _largest_factor_parts(effects, groups, residuals)
        eigenvalue_bounds = eigenvalue_bounds + factor_bounds
    multipliers = 2 - np.minimum(eigenvalue_bounds, 1)
    column_forms = sums_by(groups, (basis * residuals).T) ** 2  # v'Hv, by group and basis vector
    reductions = np.cumsum([factor_forms @ multipliers, *(multipliers @ column_forms)])

    rss = residuals @ residuals
    denominators = np.maximum(1 - reductions[base_rank:] / max(rss, TINY), _LEAST_DENOMINATOR)
    return np.asarray(rss / denominators / triangle.nobs)


def _basis_and_residuals(triangle: Triangle, span: Span) -> tuple[Floats, Floats]:
    """The span's orthonormal basis and its residuals, on all the rows."""
    combinations = np.vstack([triangle.orthonormalizer(span), triangle.residualizer(span)])
    on_rows = triangle.rows.times(combinations)
    return on_rows[:-1], on_rows[-1]


def _eigenvalue_bounds(basis: Floats, groups: Ints) -> Floats:
    """By group, an upper bound on the eigenvalues of its block of the basis's hat matrix."""
    bounds = np.bincount(groups, squared_norms(basis)).astype(float)  # the traces
    for group in np.flatnonzero(bounds > _SMALL_TRACE):
        inside = basis[:, groups == group]
        if len(inside) < inside.shape[1]:
            gram = inside @ inside.T
        else:
            gram = inside.T @ inside
        # The fourth root of the sum of the eigenvalues' fourth powers.
        bounds[group] = np.linalg.norm(gram @ gram) ** 0.5
    return bounds


def _largest_factor_parts(effects: Effects, groups: Ints, v: Floats) -> tuple[Floats, Floats]:
    """By group, v'Hv and an upper bound on H's eigenvalues, for the largest absorbed factor.

    Its H has a block for each cell, which is the rows of one level inside one group.
    """
    n_groups = groups.max() + 1
    entries = effects.values[:, : effects.n_first]
    cells, codes = pd.factorize(effects.positions[:, 0] * n_groups + groups)
    level_of_cell, group_of_cell = np.divmod(codes, n_groups)

    traces = np.bincount(cells, squared_norms(entries.T))
    # A level that lies wholly inside one group is partialled out.
    traces[np.bincount(level_of_cell)[level_of_cell] == 1] = 0
    bounds = np.zeros(n_groups)
    np.maximum.at(bounds, group_of_cell, traces)

    forms = squared_norms(sums_by(cells, entries * v[:, None]).T)
    return sums_by(group_of_cell, forms), bounds

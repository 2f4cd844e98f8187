"""Lower bounds on the cross-validated error of many subsets at once.

Let H be the diagonal blocks of a subset's hat matrix, one for each row or group. Its residuals e
and its held-out residuals r satisfy e = (I - H)r. For any vector v, the Cauchy-Schwarz inequality
gives

    |r|^2 >= (v'e)^2 / |(I - H)v|^2.

If v is orthogonal to the columns that may be dropped, v'e is the same for every subset. And every
subset's H is at least that of the columns kept, which bounds the denominator.

The *training* matrix holds the inner products of the columns on the other groups. The *held-out*
matrix holds those of the columns' held-out residuals on the group itself. Fitting a column is a
sweep (Goodnight, 1979): the slopes come from the training matrix, and are applied to both. Each
term in turn is swept out or passed over, which doubles the stack of matrices, and the last entry of
a held-out matrix is the group's loss.

Gram matrices lose digits, so a margin is subtracted and the results serve as lower bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from .arrays import EPS, TINY, Floats, Ints, squared_norms, sums_by
from .effects import Effects
from .leave_one_out import effect_leverages
from .span import Span
from .subsets import TermColumns
from .triangle import Triangle
from .validation import held_out_residuals

# A row whose slack, 1 - leverage, is less than this gets no weight in choosing v. Any v is valid.
_LEAST_WEIGHTED_SLACK = 1e-3
# A row with less slack than this is surely not scored. Counting one too many only lowers a bound.
_LEAST_SCORED_SLACK = 1e-10
# |(I - H)v|^2 counts as at least this share of |v|^2, so that rounding cannot inflate a bound.
_LEAST_DENOMINATOR = 1e-6
# Up to this size, the trace of a group's H is a good enough bound on its largest eigenvalue.
_SMALL_TRACE = 0.1
# With more groups than this, the lower bounds from leverages are tight, and cheaper.
_MOST_GROUPS = 300
# Subsets times groups in one stack: enough to hide Python's overhead, few enough to stay in cache.
_STACK_ENTRIES = 2**16
# The most entries in one kind of Gram matrix over all the groups (16 MB).
_MOST_GRAM_ENTRIES = 2**21
# The columns have length 1. A pivot below the first size is the rounding error of an aliased
# column. One above the second keeps half of its digits. Between them, nothing can be said.
_ALIASED_PIVOT = 1e-13
_TRUSTED_PIVOT = 1e-8
# The margin is this multiple of the rounding error that is expected.
_SWEEP_ERROR_MARGIN = 100
# The two kinds of Gram matrix.
_TRAINING = 0
_HELD_OUT = 1


def loocv_lower_bounds(triangle: Triangle, span: Span, base_rank: int) -> Floats:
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


def group_cv_lower_bounds(triangle: Triangle, span: Span, base_rank: int, groups: Ints) -> Floats:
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


@dataclass(frozen=True)
class GroupSweeps:
    """The Gram matrices of the free terms and the response, with the base projected out."""

    grams: Floats  # by column, column, kind and group; the response is the last column
    columns: list[range]  # of each term
    margin: float  # the most that rounding may add to a total loss
    unit: float  # turns a total loss into group_cv

    @classmethod
    def of(cls, triangle: Triangle, terms: TermColumns, groups: Ints) -> "GroupSweeps | None":
        """The sweeps, or None if they would be too large or too inexact to be of use."""
        free = terms.free_columns
        n_groups = groups.max() + 1
        if n_groups > _MOST_GROUPS or n_groups * len(free) ** 2 > _MOST_GRAM_ENTRIES:
            return None
        residuals, held_out, lengths = _residuals_on_base(triangle, terms, groups)
        if lengths[-1] == 0:  # the base fits the response exactly
            return None

        of_all_rows = residuals @ residuals.T
        grams = np.empty((len(residuals), len(residuals), 2, n_groups))
        for group in range(n_groups):
            is_inside = groups == group
            inside = held_out[:, is_inside]
            # Leaving a group out takes e'(I - H)^-1 e from the residuals' inner products.
            grams[:, :, _TRAINING, group] = of_all_rows - residuals[:, is_inside] @ inside.T
            grams[:, :, _HELD_OUT, group] = inside @ inside.T

        # No pivot of the independent columns is below their least eigenvalue in any group.
        kept = set(triangle.span(terms.whole).kept)
        place_of = {position: j for j, position in enumerate(triangle.locate(free))}
        independent = sorted(j for position, j in place_of.items() if position in kept)
        training = grams[independent][:, independent, _TRAINING].transpose(2, 0, 1)
        least_pivot = np.linalg.eigvalsh(training).min(initial=1)
        if not least_pivot > _TRUSTED_PIVOT:
            return None

        loss_of_base = grams[-1, -1, _HELD_OUT].sum()
        margin = _SWEEP_ERROR_MARGIN * (EPS / least_pivot + triangle.tolerance) * loss_of_base
        ends = np.cumsum([0, *map(len, terms.columns)]).tolist()
        columns = [range(start, stop) for start, stop in pairwise(ends)]
        return cls(grams, columns, margin, lengths[-1] ** 2 / triangle.design.nobs)

    @property
    def max_tail_terms(self) -> int:
        """The most terms whose subsets fit in one stack."""
        n_groups = self.grams.shape[-1]
        mean_width = (len(self.grams) - 1) / len(self.columns)
        n_subsets = _STACK_ENTRIES / n_groups / max(mean_width, 1)
        return int(np.log2(max(n_subsets, 1)))

    def lower_bounds(self, head: Sequence[int], tail: Sequence[int]) -> Floats:
        """Lower bounds on the group_cv of the terms in `head` with each subset of those in `tail`.

        Bit j of a bound's position says whether its subset has `tail[j]`.
        """
        places = [column for term in (*head, *tail) for column in self.columns[term]]
        places.append(-1)
        stack = self.grams[places][:, places, :, None]  # by column, column, kind, subset and group
        stack = _sweep(stack, sum(len(self.columns[term]) for term in head))
        for term in tail:
            width = len(self.columns[term])
            without_term = stack[width:, width:]
            stack = np.concatenate([without_term, _sweep(stack, width)], axis=3)
        losses = stack[0, 0, _HELD_OUT].sum(axis=1)
        return np.asarray(np.fmax(losses - self.margin, 0) * self.unit)  # NaN becomes 0


def _residuals_on_base(
    triangle: Triangle, terms: TermColumns, groups: Ints
) -> tuple[Floats, Floats, Floats]:
    """Regress each free column, and last the response, on the base.

    Returns the residuals and the held-out residuals, both divided by the length of the residuals,
    and those lengths.
    """
    design = triangle.design
    vectors = [*design.matrix(terms.free_columns), design.response]
    residuals = np.empty((len(vectors), design.nobs))
    held_out = np.empty((len(vectors), design.nobs))
    lengths = np.empty(len(vectors))
    for j, vector in enumerate(vectors):
        regression = Triangle.of(replace(design, response=vector), terms.base)
        (chain,) = regression.chains([terms.base], terms.base)
        lengths[j] = np.sqrt(regression.rss(chain)[0])
        divisor = lengths[j] or np.inf  # a column that the base fits exactly becomes zero
        residuals[j] = regression.rows.times(regression.residualizer(chain.span)) / divisor
        held_out[j] = held_out_residuals(regression, [chain], groups)[0] / divisor
    return residuals, held_out, lengths


def _sweep(stack: Floats, count: int) -> Floats:
    """Fit the first `count` columns and remove them. NaN marks a doubt whether one is aliased.

    With training slopes b on column 0, each kind of matrix G becomes
    G[i, j] - b[i] G[0, j] - (G[i, 0] - b[i] G[0, 0]) b[j], whose last term is zero in training.
    """
    for _ in range(count):
        pivots = stack[0, 0, _TRAINING]
        if_untrusted = np.where(pivots < _ALIASED_PIVOT, np.inf, np.nan)
        slopes = stack[0, 1:, _TRAINING] / np.where(pivots > _TRUSTED_PIVOT, pivots, if_untrusted)
        rest = stack[1:, 1:] - slopes[:, None, None] * stack[0, 1:]
        left_over = stack[1:, 0, _HELD_OUT] - slopes * stack[0, 0, _HELD_OUT]
        rest[:, :, _HELD_OUT] -= left_over[:, None] * slopes
        stack = rest
    return stack

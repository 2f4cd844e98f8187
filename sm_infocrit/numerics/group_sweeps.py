"""The group_cv of thousands of subsets at once, from two small Gram matrices for each group.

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

from .arrays import EPS, Floats, Ints
from .subsets import Terms
from .triangle import Triangle
from .validation import held_out_residuals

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


@dataclass(frozen=True)
class GroupSweeps:
    """The Gram matrices of the free terms and the response, with the base projected out."""

    grams: Floats  # by column, column, kind and group; the response is the last column
    columns: list[range]  # of each term
    margin: float  # the most that rounding may add to a total loss
    unit: float  # turns a total loss into group_cv

    @classmethod
    def of(cls, triangle: Triangle, terms: Terms, groups: Ints) -> "GroupSweeps | None":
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
    def n_tail(self) -> int:
        """The most terms whose subsets fit in one stack."""
        n_groups = self.grams.shape[-1]
        mean_width = (len(self.grams) - 1) / len(self.columns)
        n_subsets = _STACK_ENTRIES / n_groups / max(mean_width, 1)
        return int(np.log2(max(n_subsets, 1)))

    def floors(self, head: Sequence[int], tail: Sequence[int]) -> Floats:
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
    triangle: Triangle, terms: Terms, groups: Ints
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

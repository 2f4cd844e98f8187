"""The residuals of every subset of some terms, and the best mixture of residuals.

The subsets are the leaves of a binary tree. At each level, one term is either passed over or
projected out of the later columns and the response, by modified Gram-Schmidt. That costs a few
vector operations for each subset, as in the all-subsets regression of Furnival (1971). The nodes of
a level are stacked, so that NumPy handles them together.

Coefficients follow by back-substitution. That is linear, so it can be applied to weighted sums on
the way back up the tree, and no subset's own coefficients are ever formed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from ..parallel import Advance
from .arrays import TINY, Floats, Ints, slices
from .leave_one_out import ZERO_SLACK, effect_leverages
from .subsets import TermColumns, alias_tolerance
from .triangle import Triangle, block_rows, qr_factor

# A stack with more entries than this (2 MB) is halved, so that the work stays in cache.
_MOST_STACK_ENTRIES = 2**18
# The constant a of `best_mixture`. Scaled prices differ by at most 2, so with a = 4 the unwanted
# term has little pull, and a^2 does not yet swamp the rest of the objective.
_PRICE_OFFSET = 4
# The centre has settled when it moves by no more than rounding. That takes far fewer rounds.
_CENTRE_TOLERANCE = 1e-13
_MOST_CENTRINGS = 50
# SciPy's default of 3 can be too few when the vectors are nearly collinear.
_NNLS_STEPS_PER_WEIGHT = 100
# The best mixture of all subsets is found in pools of about this many residuals (32 MB), but of
# no fewer and no more subsets than these.
_POOL_ENTRIES = 2**22
_POOL_SIZES = (20, 1000)
# A subset joins the pool only if its gain is above rounding error.
_LEAST_GAIN = 1e-10
# A row with less than this of 1 - leverage cannot be predicted from the others.
_LEAST_SLACK = 1e-9


@dataclass(frozen=True)
class SubsetStack:
    """Some subsets of the terms so far. Every array has the subsets along its first axis.

    Attributes
    ----------
    vectors : ndarray
        The later terms' columns and the response, with the subset's own columns projected out.
        Once the subsets are finished, this is a matrix of the response's residuals alone.
    members : ndarray of uint64
        Bit j says whether the subset has term j.
    sizes, ranks : ndarray
        The numbers of terms and of parameters.
    slacks : ndarray
        1 - leverage for each row, if the vectors are on the rows of the data. Otherwise empty.
    """

    vectors: Floats
    members: Any
    sizes: Ints
    ranks: Ints
    slacks: Floats

    @classmethod
    def joined(cls, stacks: Sequence["SubsetStack"]) -> "SubsetStack":
        return cls(
            vectors=np.concatenate([stack.vectors for stack in stacks]),
            members=np.concatenate([stack.members for stack in stacks]),
            sizes=np.concatenate([stack.sizes for stack in stacks]),
            ranks=np.concatenate([stack.ranks for stack in stacks]),
            slacks=np.concatenate([stack.slacks for stack in stacks]),
        )

    def take(self, subsets: Any) -> "SubsetStack":
        """A copy of the subsets at some positions, or of those that a mask marks."""
        return SubsetStack(
            vectors=self.vectors[subsets],
            members=self.members[subsets],
            sizes=self.sizes[subsets],
            ranks=self.ranks[subsets],
            slacks=self.slacks[subsets],
        )

    def errors(self) -> Floats:
        """Of finished subsets: the residuals, each with its row left out if they are on rows."""
        if not self.slacks.shape[1]:
            return self.vectors
        return self.vectors / np.where(self.slacks > _LEAST_SLACK, self.slacks, np.nan)


@dataclass(frozen=True)
class EverySubset:
    """The tree of subsets. Its root is the base alone."""

    terms: TermColumns
    root: SubsetStack
    tolerance: float  # a column with no more than this left of it is aliased
    nobs: int

    @classmethod
    def of(cls, triangle: Triangle, terms: TermColumns, on_rows: bool = False) -> "EverySubset":
        """With vectors in the triangle's coordinates, or else `on_rows` of the data."""
        base = triangle.span(terms.base)
        positions = triangle.locate(terms.free_columns)
        if on_rows:
            rows = triangle.rows
            scales = np.append(triangle.scales[positions], 1)
            vectors = rows.times(np.eye(rows.width)[[*positions, -1]] / scales[:, None])
            basis = rows.times(triangle.orthonormalizer(base))
            vectors -= (vectors @ basis.T) @ basis
            slacks = 1 - np.square(basis).sum(axis=0) - effect_leverages(rows.effects, slice(None))
            slacks[slacks < ZERO_SLACK] = np.inf  # the base fits the row alone
        else:
            columns = np.column_stack([triangle.matrix[:, positions], triangle.response])
            vectors = base.residual(columns).T
            slacks = np.empty(0)
        root = SubsetStack(
            vectors=vectors[None],
            members=np.zeros(1, dtype=np.uint64),
            sizes=np.zeros(1, dtype=int),
            ranks=np.array([triangle.absorbed_rank + base.rank]),
            slacks=slacks[None],
        )
        tolerance = max(alias_tolerance(triangle, terms), triangle.tolerance)
        return cls(terms, root, tolerance, triangle.nobs)

    def fits(self) -> tuple[Any, Ints, Floats]:
        """The `members`, the rank and the RSS of every subset, in an order that is fixed."""
        members = []
        ranks = []
        rss = []
        for stack in self._leaves(self.root, 0):
            members.append(stack.members)
            ranks.append(stack.ranks)
            rss.append(np.einsum("ij,ij->i", stack.vectors, stack.vectors))
        return np.concatenate(members), np.concatenate(ranks), np.concatenate(rss)

    def best_weights(self, ranked: Any, price: float, advance: Advance) -> tuple[Any, Floats]:
        """The `best_mixture` of all subsets at a `price` for each parameter: members and weights.

        It starts from a pool of the first in `ranked`. The subsets along which the objective falls
        most steeply then join the pool, until it falls along none.
        """
        size = int(np.clip(_POOL_ENTRIES // self.root.vectors.shape[-1], *_POOL_SIZES))
        pool = ranked[:size]
        while True:
            stack = self._only(np.union1d(pool, self.root.members))
            stack = stack.take(np.isfinite(stack.errors()).all(axis=1) & (stack.ranks < self.nobs))
            errors = stack.errors()
            weights = best_mixture(errors, price * stack.ranks)
            mixed = weights @ errors

            members, gradients = self._gradients(mixed, price, advance)
            mean_gradient = 2 * mixed @ mixed + price * (weights @ stack.ranks)
            steepest = np.argsort(gradients)[:size]
            helpful = steepest[gradients[steepest] < mean_gradient * (1 - _LEAST_GAIN)]
            joining = np.setdiff1d(members[helpful], stack.members)
            if not len(joining):
                return stack.members, weights
            promising = stack.members[np.argsort(errors @ mixed)[:size]]
            pool = np.concatenate([stack.members[weights > 0], promising, joining])

    def mean_coefficients(self, weights: Floats) -> Floats:
        """The weighted sum over the subsets of the coefficients of the triangle's scaled columns.

        `weights` are in the order of `fits`. A column that a subset lacks has coefficient zero.
        """
        sums, _ = self._weighted_sums(self.root, 0, weights)
        return -sums[0, :-1]

    def _only(self, members: Any) -> SubsetStack:
        """The finished subsets that have these `members`."""
        stack = SubsetStack.joined(list(self._leaves(self.root, 0, wanted=members)))
        return stack.take(np.isin(stack.members, members))

    def _gradients(self, mixed: Floats, price: float, advance: Advance) -> tuple[Any, Floats]:
        """Every subset's members, and the slope of the objective in its weight at some mixture."""
        members = []
        gradients = []
        for stack in self._leaves(self.root, 0):
            slopes = 2 * stack.errors() @ mixed + price * stack.ranks
            members.append(stack.members)
            gradients.append(np.where(stack.ranks < self.nobs, slopes, np.nan))
            advance(len(slopes))
        return np.concatenate(members), np.concatenate(gradients)

    def _leaves(self, stack: SubsetStack, term: int, wanted: Any = None) -> Iterator[SubsetStack]:
        """The finished subsets below a stack in which the terms before `term` are decided."""
        while True:
            if wanted is not None and term < len(self.terms):
                decided_bits = np.uint64((1 << term) - 1)
                stack = stack.take(np.isin(stack.members, wanted & decided_bits))
            if self._is_finished(stack, term):
                yield replace(stack, vectors=stack.vectors[:, -1])
                return
            if _is_too_large(stack):
                for half in self._halves(stack):
                    yield from self._leaves(stack.take(half), term, wanted)
                return
            stack, _, _ = self._branch(stack, term)
            term += 1

    def _weighted_sums(
        self, stack: SubsetStack, term: int, weights: Floats
    ) -> tuple[Floats, Floats]:
        """For each subset, the weighted sum of (-b, 1) over the leaves below it.

        Here b is a leaf's coefficients on the later columns. The leaves are visited as in
        `_leaves`, and take their weights from the front of `weights`. The rest are returned too.
        """
        n_subsets, n_vectors, _ = stack.vectors.shape
        sums = np.zeros((n_subsets, n_vectors))
        if self._is_finished(stack, term):
            sums[:, -1] = weights[:n_subsets]
            return sums, weights[n_subsets:]
        if _is_too_large(stack):
            for half in self._halves(stack):
                sums[half], weights = self._weighted_sums(stack.take(half), term, weights)
            return sums, weights

        children, takers, slopes = self._branch(stack, term)
        below, weights = self._weighted_sums(children, term + 1, weights)
        sums[:, len(slopes) :] = below[:n_subsets]
        with_term = below[n_subsets:]
        for slope in reversed(slopes):
            substituted = -np.einsum("ik,ik->i", slope, with_term)
            with_term = np.column_stack([substituted, with_term])
        sums[takers] += with_term
        return sums, weights

    def _is_finished(self, stack: SubsetStack, term: int) -> bool:
        return term == len(self.terms) or bool((stack.sizes >= self.terms.max_terms).all())

    def _halves(self, stack: SubsetStack) -> list[Ints]:
        """The positions in each half of a stack. Full subsets go together, to finish at once."""
        order = np.argsort(stack.sizes >= self.terms.max_terms, kind="stable")
        middle = (len(order) + 1) // 2
        return [order[:middle], order[middle:]]

    def _branch(self, stack: SubsetStack, term: int) -> tuple[SubsetStack, Ints, list[Floats]]:
        """Decide one term.

        Returns
        -------
        children : Stack
            Every subset without the term, and then with it those that may take it.
        takers : ndarray
            The positions in `stack` of those that may take it.
        slopes : list of ndarray
            For each of the term's columns, the slopes on it of the later vectors, by taker.
        """
        width = len(self.terms.columns[term])
        margin_bits = np.uint64(sum(1 << margin for margin in self.terms.margins[term]))
        has_margins = (stack.members & margin_bits) == margin_bits
        takers = np.flatnonzero(has_margins & (stack.sizes < self.terms.max_terms))

        taken = stack.take(takers)
        vectors = taken.vectors
        ranks = taken.ranks
        slacks = taken.slacks
        slopes = []
        for _ in range(width):
            column = vectors[:, 0]
            vectors = vectors[:, 1:]
            squares = np.einsum("ij,ij->i", column, column)
            adds_rank = squares > self.tolerance**2
            reciprocals = 1 / np.where(adds_rank, squares, np.inf)[:, None]
            slope = np.einsum("ikj,ij->ik", vectors, column) * reciprocals
            vectors -= slope[:, :, None] * column[:, None]
            slopes.append(slope)
            ranks = ranks + adds_rank
            if slacks.shape[1]:
                slacks = slacks - column**2 * reciprocals

        members = taken.members | np.uint64(1 << term)
        with_term = SubsetStack(vectors, members, taken.sizes + 1, ranks, slacks)
        without_term = replace(stack, vectors=stack.vectors[:, width:])
        return SubsetStack.joined([without_term, with_term]), takers, slopes


def _is_too_large(stack: SubsetStack) -> bool:
    return len(stack.vectors) > 1 and stack.vectors.size > _MOST_STACK_ENTRIES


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

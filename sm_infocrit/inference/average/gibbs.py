"""A Gibbs sampler over the terms of a least-squares model, and over their sizes.

A *state* has a number for each term: 0 if it is out, and k if it has its kth size. A sweep draws
each term's number in turn, given the others. The mean of those conditional chances estimates a
term's probability with less noise than a count of the draws does (Gelfand and Smith, 1990).

The fits come from cross-products, which is quick. Where least squares only approximates the
likelihood, a draw is a proposal. With w a model's weight and q its approximation, a change is
accepted with probability min(1, (w / q)_new / (w / q)_old), which makes the sampler exact again
(Hastings, 1970). So the likelihood is fitted only for the changes that are proposed.

References
----------
George and McCulloch (1993), Variable selection via Gibbs sampling.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ...linalg.arrays import TINY, Floats, Ints, squared_norms
from ...linalg.design import union
from ...linalg.triangle import Triangle
from ...search.terms.columns import Subset, TermColumns

# From some states in rows, with their numbers of parameters and their RSS, the logarithms of their
# weights; minus infinity for a model that has none.
LogWeights = Callable[[Ints, Ints, Floats], Floats]

# A column of length 1 is aliased if less than this is left of its square. Rounding in the
# cross-products leaves about a thousandth as much.
_LEAST_SQUARE = 1e-11
# The model's other terms are partialled out once for a run of terms with up to this many columns,
# so that a large model is not factored again for every term.
_RUN_WIDTH = 64


def states_of(terms: TermColumns, subsets: Sequence[Subset]) -> Ints:
    """A row for each subset."""
    states = np.zeros((len(subsets), len(terms)), dtype=np.int64)
    for state, subset in zip(states, subsets, strict=True):
        for term, alternative in terms.held(subset).items():
            state[term] = 1 + terms.alternatives(term).index(alternative)
    return states


def _subset_of(terms: TermColumns, state: Ints) -> Subset:
    held = np.flatnonzero(state).tolist()
    return tuple(sorted(terms.alternatives(term)[state[term] - 1] for term in held))


@dataclass(frozen=True)
class GibbsSampler:
    """The columns have the base partialled out and length 1, and the response comes last."""

    products: Floats
    positions: list[list[list[int]]]  # of the columns, by term and by its number in a state
    terms: TermColumns
    base_rank: int
    base_rss: float

    @classmethod
    def of(cls, triangle: Triangle, terms: TermColumns) -> "GibbsSampler":
        columns = union(terms.columns)
        span = triangle.span(terms.base)
        free = span.residual(triangle.matrix[:, triangle.locate(columns)])
        lengths = np.sqrt(squared_norms(free))
        lengths[lengths < triangle.tolerance] = np.inf  # the base spans the column
        response = span.residual(triangle.response)
        base_rss = max(float(response @ response), TINY)
        matrix = np.column_stack([free / lengths, response / np.sqrt(base_rss)])

        place = {column: position for position, column in enumerate(columns)}
        positions = []
        for term in range(len(terms)):
            sizes = [(), *(terms.columns[one] for one in terms.alternatives(term))]
            positions.append([[place[column] for column in size] for size in sizes])
        base_rank = span.rank + triangle.absorbed_rank
        return cls(matrix.T @ matrix, positions, terms, base_rank, base_rss)

    def sweeps(
        self,
        log_weights: LogWeights,
        start: Ints,
        rng: np.random.Generator,
        exact_log_weight: Callable[[Subset], float] | None = None,
    ) -> Iterator[tuple[Subset, Floats]]:
        """Without end: the subset after a sweep, and each term's chance of being in at its turn.

        Pass `exact_log_weight` if `log_weights` only approximates it.
        """
        runs = [_Run.of(self, terms) for terms in self._runs()]
        dependents = self._dependents()
        state = start.copy()
        while True:
            chances = np.zeros(len(state))
            for run in runs:
                outside = self._columns_outside(run, state)
                rank, products = partial_out(self.products, outside, run.columns)
                for term in run.positions:
                    if not state[term] and not self._may_enter(term, state):
                        continue
                    ranks, shares = run.fits(term, state, products)
                    states = np.repeat(state[None], len(ranks), axis=0)
                    states[:, term] = range(len(ranks))
                    n_params = self.base_rank + rank + ranks
                    logs = log_weights(states, n_params, self.base_rss * shares)
                    if term in self.terms.required or any(state[one] for one in dependents[term]):
                        logs[0] = -np.inf
                    cumulative = _cumulative_chances(logs, state[term])
                    drawn = cumulative.searchsorted(rng.random(), side="right")
                    chances[term] = 1 - cumulative[0]
                    if exact_log_weight:
                        change = [state[term], drawn]
                        if self._is_refused(exact_log_weight, states[change], logs[change], rng):
                            drawn = state[term]
                        chances[term] = drawn > 0  # the exact chance would take more fits
                    state[term] = drawn
            yield _subset_of(self.terms, state), chances

    def _is_refused(
        self,
        exact_log_weight: Callable[[Subset], float],
        states: Ints,
        approximations: Floats,
        rng: np.random.Generator,
    ) -> bool:
        """Hastings' test of a change from the first of two states to the second."""
        if np.array_equal(*states):
            return False
        exact = [exact_log_weight(_subset_of(self.terms, state)) for state in states]
        old, new = exact - approximations
        return not new - old > np.log(rng.random())

    def _runs(self) -> Iterator[list[int]]:
        terms: list[int] = []
        width = 0
        for term, sizes in enumerate(self.positions):
            if width >= _RUN_WIDTH:
                yield terms
                terms = []
                width = 0
            terms.append(term)
            width += len(sizes[-1])
        yield terms

    def _dependents(self) -> list[list[int]]:
        """For each term, the interactions that hold it in the model."""
        dependents: list[list[int]] = [[] for _ in self.terms.margins]
        for term, margins in enumerate(self.terms.margins):
            for margin in margins:
                dependents[margin].append(term)
        return dependents

    def _may_enter(self, term: int, state: Ints) -> bool:
        has_margins = all(state[margin] for margin in self.terms.margins[term])
        return has_margins and int(np.count_nonzero(state)) < self.terms.max_terms

    def _columns_outside(self, run: "_Run", state: Ints) -> list[int]:
        columns = []
        for term in state.nonzero()[0].tolist():
            if term not in run.positions:
                columns += self.positions[term][state[term]]
        return columns


@dataclass(frozen=True)
class _Run:
    """Some consecutive terms. Each list of columns ends with the response."""

    columns: list[int]  # among the sampler's
    positions: dict[int, list[list[int]]]  # by term and size, among `columns`
    spans: dict[int, list[int]]  # by term, those of all its sizes

    @classmethod
    def of(cls, sampler: GibbsSampler, terms: list[int]) -> "_Run":
        columns = sorted({c for term in terms for size in sampler.positions[term] for c in size})
        positions = {}
        spans = {}
        for term in terms:
            sizes = [np.searchsorted(columns, size).tolist() for size in sampler.positions[term]]
            positions[term] = sizes
            spans[term] = [*(column for size in sizes for column in size), -1]
        return cls([*columns, -1], positions, spans)

    def fits(self, term: int, state: Ints, products: Floats) -> tuple[Ints, Floats]:
        """For each size of a term, with the run's other terms in: the rank and the share of RSS."""
        numbers = state.tolist()
        others = []
        for other, sizes in self.positions.items():
            if other != term:
                others += sizes[numbers[other]]
        rank, products = partial_out(products, others, self.spans[term])

        ranks = []
        shares = []
        start = 0
        for size in self.positions[term]:
            added, left = partial_out(products, range(start, start + len(size)), [-1])
            ranks.append(rank + added)
            shares.append(max(left[0, 0], _LEAST_SQUARE))
            start += len(size)
        return np.array(ranks), np.array(shares)


def partial_out(products: Floats, held: Sequence[int], wanted: Sequence[int]) -> tuple[int, Floats]:
    """The rank of the `held` columns, and the cross-products of the residuals of the `wanted`.

    This is the Schur complement, by a Cholesky factor with pivoting that skips aliased columns.
    """
    of_wanted = products.take(wanted, axis=0)
    remainder = of_wanted.take(wanted, axis=1)
    if not held:
        return 0, remainder
    columns = np.array(held)
    square = products.take(columns, axis=0).take(columns, axis=1)
    factor, pivots, rank, _ = lapack.dpstrf(square, tol=_LEAST_SQUARE)
    if not rank or factor[0, 0] ** 2 < _LEAST_SQUARE:  # LAPACK does not test the first pivot
        return 0, remainder
    crossed = of_wanted.take(columns[pivots[:rank] - 1], axis=1)
    explained, _ = lapack.dtrtrs(factor[:rank, :rank], crossed.T, trans=1)
    return rank, remainder - explained.T @ explained


def _cumulative_chances(log_weights: Floats, current: int) -> Floats:
    """If no size has any weight, the term keeps its `current` one."""
    largest = log_weights.max()
    if largest == -np.inf:
        return (np.arange(len(log_weights)) >= current).astype(float)
    cumulative = np.exp(log_weights - largest).cumsum()
    return np.asarray(cumulative / cumulative[-1])

"""The subsets of terms that a search may visit, and the exact search for the best."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...linalg.arrays import EPS, TINY, Floats
from ...linalg.design import CONSTANT, Columns, Design, refuse_too_wide, union
from ...linalg.span import Span
from ...linalg.triangle import Rows, Triangle
from ...parallel import Advance

# A model, as the alternative that it takes of each of its free terms.
Subset = tuple[int, ...]
# A term, and the alternative to give it; None to leave it out.
Change = tuple[int, int | None]
# Some columns as others, the sources, times a matrix with a column for each.
Combination = tuple[Columns, Floats]
# With up to this many columns, one search in plain Python is over before numba could start.
_MOST_INTERPRETED_COLUMNS = 10
# The operations between returns to Python for progress and Ctrl-C: a fraction of a second's worth.
_INTERPRETED_BUDGET = 3 * 10**5
_COMPILED_BUDGET = 10**8
# Each term raises the cost by this share, so that among equal fits the one with fewer terms wins.
_TIE_BREAK = 1e-12
# No pivot above this is taken for zero. It is the tolerance of R's `lm`.
_LARGEST_ALIAS_TOLERANCE = 1e-7
# From this many rows, the normal equations save enough time over QR to be worth trying.
_FEWEST_ROWS_FOR_CHOLESKY = 10_000
# They leave a relative error of up to EPS times their condition number, so this keeps nine digits.
_LARGEST_CONDITION = 1e7


@dataclass(frozen=True)
class TermColumns:
    """The free terms of a search, and the subsets of them that are allowed.

    A model leaves a term out or takes one of its *alternatives*, which are its sizes. A plain term
    has one. Alternative j < len(terms) is term j at its smallest size, and the others follow.

    Attributes
    ----------
    base : tuple
        The columns that every model has.
    columns : list of tuple
        The columns of each alternative.
    margins : list of frozenset
        For each term, the terms that it needs at some size, as `a:b` needs `a` and `b`. They come
        before it.
    max_terms : int
        The most terms in a subset, with the required ones.
    larger : dict
        For a term with several sizes, its alternatives after the first, in rising order.
    required : frozenset
        The terms that every model has at some size.
    interactions : frozenset
        The terms of several factors.
    combinations : dict
        For some alternatives, how their columns follow from those of a larger one.
    """

    base: Columns
    columns: list[Columns]
    margins: list[frozenset[int]]
    max_terms: int
    larger: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    required: frozenset[int] = frozenset()
    interactions: frozenset[int] = frozenset()
    combinations: Mapping[int, Combination] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.margins)

    @property
    def has_sizes(self) -> bool:
        """Whether there is more to choose than which terms are in."""
        return bool(self.larger or self.required)

    def alternatives(self, term: int) -> tuple[int, ...]:
        """A term's alternatives, from the smallest size to the largest."""
        return (term, *self.larger.get(term, ()))

    def term_of(self, alternative: int) -> int:
        return self._terms_of_larger.get(alternative, alternative)

    @cached_property
    def _terms_of_larger(self) -> dict[int, int]:
        return {one: term for term, alternatives in self.larger.items() for one in alternatives}

    def held(self, subset: Iterable[int]) -> dict[int, int]:
        """A subset's alternative for each of its terms."""
        return {self.term_of(alternative): alternative for alternative in subset}

    @property
    def smallest(self) -> Subset:
        return tuple(sorted(self.required))

    @property
    def largest(self) -> Subset:
        """Every term at its largest size, whatever `max_terms` is."""
        return tuple(self.alternatives(term)[-1] for term in range(len(self)))

    @property
    def free_columns(self) -> Columns:
        """The columns of all the alternatives, in order."""
        return tuple(column for columns in self.columns for column in columns)

    @property
    def whole(self) -> Columns:
        """The columns of the base and of all the alternatives."""
        return (*self.base, *self.free_columns)

    def columns_of(self, subset: Iterable[int]) -> Columns:
        """The columns of the base and of a subset."""
        return (*self.base, *(column for one in subset for column in self.columns[one]))

    @property
    def n_searched(self) -> dict[str, Any]:
        """How many terms may be left out, named as in `Statistics`."""
        return {
            "n_searched": len(self) - len(self.required),
            "n_interactions_searched": len(self.interactions - self.required),
        }

    def counts(self, subsets: Sequence[Subset]) -> dict[str, Any]:
        """The numbers of terms that the extended criteria pay for, named as in `Statistics`."""
        chosen: Sequence[Any] = subsets
        if self.has_sizes:
            chosen = [self.held(subset).keys() - self.required for subset in subsets]
        n_interactions = [len(self.interactions.intersection(terms)) for terms in chosen]
        return self.n_searched | {
            "n_terms": np.array([len(terms) for terms in chosen], dtype=int),
            "n_interactions": np.array(n_interactions, dtype=int),
        }

    def counts_after(
        self, subset: Subset, terms: Sequence[int], steps: Sequence[int]
    ) -> dict[str, Any]:
        """`counts` after each of some terms is added (a step of 1), resized (0) or dropped (-1)."""
        counts = self.counts([subset])
        are_interactions = np.array([term in self.interactions for term in terms])
        counts["n_terms"] = counts["n_terms"] + steps
        counts["n_interactions"] = counts["n_interactions"] + are_interactions * steps
        return counts

    def allows(self, subset: Subset) -> bool:
        held = self.held(subset).keys()
        if len(subset) > min(len(held), self.max_terms) or not self.required <= held:
            return False
        return all(self.margins[term] <= held for term in held)

    def addable(self, subset: Subset) -> list[int]:
        """The alternatives of the terms outside a subset whose margins are all in it."""
        held = self.held(subset).keys()
        outside = (term for term in range(len(self)) if term not in held)
        ready = (term for term in outside if self.margins[term] <= held)
        return [alternative for term in ready for alternative in self.alternatives(term)]

    def droppable(self, subset: Subset) -> list[int]:
        """The members of a subset that are neither required nor margins of its other terms."""
        held = self.held(subset)
        needed = self.required.union(*(self.margins[term] for term in held))
        return [alternative for term, alternative in held.items() if term not in needed]

    def resizings(self, subset: Subset) -> list[Change]:
        """Every other size for each term of a subset."""
        changes: list[Change] = []
        for term, present in self.held(subset).items():
            changes += [(term, other) for other in self.alternatives(term) if other != present]
        return changes

    def changes(self, subset: Subset) -> list[Change]:
        """Every allowed change of one term."""
        changes: list[Change] = [(self.term_of(one), None) for one in self.droppable(subset)]
        changes += self.resizings(subset)
        if len(subset) < self.max_terms:
            changes += [(self.term_of(one), one) for one in self.addable(subset)]
        return changes

    def changed(self, subset: Subset, term: int, alternative: int | None) -> Subset:
        """The subset after a change, in rising order."""
        alternatives = self.alternatives(term)
        members = [one for one in subset if one not in alternatives]
        if alternative is not None:
            members.append(alternative)
        return tuple(sorted(members))

    def choices(self, subset: Subset, term: int) -> list[Subset]:
        """The allowed subsets that differ from this in one term at most: out, then each size."""
        every = (self.changed(subset, term, one) for one in (None, *self.alternatives(term)))
        return list(filter(self.allows, every))

    def count(self, most: int) -> int:
        """The number of allowed subsets. Counting stops at some number above `most`.

        Only subsets of the terms that are margins or have sizes are listed. Given one of those,
        each other term is barred or optional, and the choices among the optional ones are binomial.
        """
        listed = self.required.union(self.larger, *self.margins)
        others = [term for term in range(len(self)) if term not in listed]
        total = 0
        for terms in self._sets_of_terms((), sorted(listed)):
            n_sizings = math.prod(len(self.alternatives(term)) for term in terms)
            n_optional = sum(self.margins[term].issubset(terms) for term in others)
            most_added = min(n_optional, self.max_terms - len(terms))
            n_additions = sum(math.comb(n_optional, count) for count in range(most_added + 1))
            total += n_sizings * n_additions
            if total > most:
                break
        return total

    def subsets(self) -> Iterator[Subset]:
        """Every allowed subset, depth first, so that neighbours are often nested."""
        for terms in self._sets_of_terms((), range(len(self))):
            for subset in itertools.product(*map(self.alternatives, terms)):
                yield tuple(sorted(subset))

    def _sets_of_terms(self, start: Subset, candidates: Sequence[int]) -> Iterator[Subset]:
        """The allowed sets of terms that add some of `candidates`, or none, to `start`."""
        n_lacking = len(self.required.difference(start))
        if not n_lacking:
            yield start
        for position, term in enumerate(candidates):
            if term in self.required:
                yield from self._sets_of_terms((*start, term), candidates[position + 1 :])
                return  # every later set would lack it
            if len(start) + n_lacking >= self.max_terms:
                if not n_lacking:
                    return
            elif self.margins[term].issubset(start):
                yield from self._sets_of_terms((*start, term), candidates[position + 1 :])


def triangle_of(design: Design, terms: TermColumns) -> Triangle:
    """The triangle of every alternative. The rows are read only for columns that need them.

    If X = ZC, and R is a factor of Z, then RC is a factor of X.
    """
    if not terms.combinations or design.effects:
        return Triangle.of(design, terms.whole)
    built = [columns for one, columns in enumerate(terms.columns) if one not in terms.combinations]
    sources = union([[CONSTANT], terms.base, *built])
    refuse_too_wide(len(sources))
    factor = _factor(Rows(design, sources))

    positions = {column: position for position, column in enumerate(sources)}
    columns = list(sources)
    parts = [factor[:, :-1]]
    for alternative, (larger, coefficients) in terms.combinations.items():
        columns += terms.columns[alternative]
        located = [positions[column] for column in larger]
        parts.append(factor[:, located] @ coefficients)
    factor = np.hstack([*parts, factor[:, -1:]])
    return Triangle.of_factor(design, Rows(design, columns), tuple(columns), factor)


def _factor(rows: Rows) -> Floats:
    """A factor of the rows, by Cholesky's method where that is quicker and as accurate."""
    if rows.nobs < _FEWEST_ROWS_FOR_CHOLESKY:
        return rows.triangle()
    no_rows: Floats = np.zeros((rows.width, rows.width))
    with np.errstate(all="ignore"):
        gram = rows.reduce(_inner_products, np.add, no_rows, "gram")
        lengths = np.sqrt(gram.diagonal())
        gram = gram / lengths / lengths[:, None]
    if not np.isfinite(gram).all() or lengths.min() < np.sqrt(TINY) / EPS:
        return rows.triangle()
    eigenvalues = np.linalg.eigvalsh(gram)
    if eigenvalues[0] * _LARGEST_CONDITION < eigenvalues[-1]:
        return rows.triangle()
    return np.asarray(np.linalg.cholesky(gram).T * lengths)


def _inner_products(block: Floats, rows: slice) -> Floats:
    return block @ block.T


class BestSubsets:
    """Finds the `n_best` cheapest subsets, or with `n_best=None` the cheapest of each size.

    It is set up once, and may be called for many responses. If it will be, `repeated` says so,
    since compiling then pays even for a small search.
    """

    def __init__(
        self, triangle: Triangle, terms: TermColumns, n_best: int | None, repeated: bool
    ) -> None:
        from . import kernel

        self._kernel = kernel
        self._terms = terms
        self._n_best = n_best
        self._tolerance = alias_tolerance(triangle, terms)
        self._widths = np.array([len(columns) for columns in terms.columns], dtype=np.int64)
        self._needs = np.zeros((len(terms), len(terms)), dtype=bool)
        for term, margins in enumerate(terms.margins):
            self._needs[term, list(margins)] = True

        # The QR decomposition of the free columns, with the base projected out.
        self._base = triangle.span(terms.base)
        self._base_rank = triangle.absorbed_rank + self._base.rank
        free = triangle.matrix[:, triangle.locate(terms.free_columns)]
        self._basis, self._factor = np.linalg.qr(self._base.residual(free))
        n_rows, n_columns = self._factor.shape
        self._stack, self._scratch = kernel.allocate(len(terms), n_rows + 1, n_columns + 1)

        self._search = kernel.search
        self._budget = _INTERPRETED_BUDGET
        is_worth_compiling = repeated or n_columns > _MOST_INTERPRETED_COLUMNS
        if is_worth_compiling and kernel.compiled_search is not None:
            self._search = kernel.compiled_search
            self._budget = _COMPILED_BUDGET

    def __call__(
        self,
        response: Floats,
        cost: tuple[Floats, Floats, Floats],
        rss_floor: float,
        advance: Advance,
    ) -> list[Subset]:
        """The best subsets for a response in the triangle's coordinates, by a `linear_cost`."""
        kernel = self._kernel
        n_terms = len(self._terms)
        slopes, intercepts, factors = cost
        # The compiled kernel checks no indexes, so the costs reach any rank that it could find.
        ranks = self._base_rank + np.arange(self._factor.shape[1] + 1)
        ranks = np.minimum(ranks, len(slopes) - 1)
        task = kernel.Task(
            widths=self._widths,
            needs=self._needs,
            slopes=slopes[ranks],
            intercepts=intercepts[ranks],
            factors=kernel.size_factors(factors * (1 + _TIE_BREAK * np.arange(n_terms + 1))),
            rss_floor=max(float(rss_floor), TINY),
            tolerance=self._tolerance,
            max_terms=self._terms.max_terms,
            by_size=self._n_best is None,
        )
        n_models = self._n_best
        if n_models is None:
            n_models = self._terms.max_terms + 1
        found = kernel.Found(np.full(n_models, np.inf), np.zeros((n_models, n_terms), dtype=bool))

        self._set_root(response)
        depth = 0
        while depth >= 0:
            depth, n_opened = self._search(
                task, self._stack, found, self._scratch, depth, self._budget
            )
            advance(n_opened)
        members = found.members[np.isfinite(found.costs)]
        return [tuple(np.flatnonzero(has_term).tolist()) for has_term in members]

    def _set_root(self, response: Floats) -> None:
        """Put on the stack the node in which every term is free."""
        response = self._base.residual(response)
        coordinates = response @ self._basis
        root = self._stack.triangles[0]
        root[:] = 0
        root[:-1, :-1] = self._factor
        root[:-1, -1] = coordinates
        root[-1, -1] = np.linalg.norm(response - self._basis @ coordinates)
        n_terms = len(self._terms)
        self._stack.free[0, :n_terms] = range(n_terms)
        self._stack.n_free[0] = n_terms
        self._stack.next_child[0] = n_terms


def alias_tolerance(triangle: Triangle, terms: TermColumns) -> float:
    """One size of pivot that tells aliased columns from real ones, in any subset and order.

    It is the geometric mean of the most that rounding leaves of an aliased column and the least
    that a real column has.
    """
    # Unlike `triangle.span`, this counts a column that two terms share as aliased.
    span = Span.of(triangle.matrix, triangle.locate(terms.whole), triangle.tolerance)
    if not span.aliased:
        return 0.0
    coefficients = span.coefficients(span.matrix[:, span.aliased])
    most_of_aliased = span.tolerance * (1 + np.abs(coefficients).sum(axis=0).max())
    least_of_real = 1 / span.magnification[-1]
    return float(min(_LARGEST_ALIAS_TOLERANCE, np.sqrt(most_of_aliased * least_of_real)))

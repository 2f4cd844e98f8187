"""The subsets of terms that a search may visit, and the exact search for the best."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..parallel import Advance
from .arrays import TINY, Floats
from .design import Columns
from .span import Span
from .triangle import Triangle

# The positions of some free terms, in rising order.
Subset = tuple[int, ...]
# With up to this many columns, one search in plain Python is over before numba could start.
_MOST_INTERPRETED_COLUMNS = 10
# The operations between returns to Python for progress and Ctrl-C: a fraction of a second's worth.
_INTERPRETED_BUDGET = 3 * 10**5
_COMPILED_BUDGET = 10**8
# Each term raises the cost by this share, so that among equal fits the one with fewer terms wins.
_TIE_BREAK = 1e-12
# No pivot above this is taken for zero. It is the tolerance of R's `lm`.
_LARGEST_ALIAS_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Terms:
    """The terms of a search. A subset is allowed if it has the margins of each of its terms.

    Attributes
    ----------
    base : tuple
        The columns that every model has.
    columns : list of tuple
        The columns of each free term.
    margins : list of frozenset
        For each term, the terms that it needs, as `a:b` needs `a` and `b`. They come before it.
    max_terms : int
        The most free terms in a subset.
    """

    base: Columns
    columns: list[Columns]
    margins: list[frozenset[int]]
    max_terms: int

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def free_columns(self) -> Columns:
        """The columns of all the free terms, in order."""
        return tuple(column for columns in self.columns for column in columns)

    @property
    def whole(self) -> Columns:
        """The columns of the model with every term."""
        return (*self.base, *self.free_columns)

    def model(self, subset: Iterable[int]) -> Columns:
        """The columns of the base and of a subset's terms."""
        return (*self.base, *(column for term in subset for column in self.columns[term]))

    def addable(self, subset: Subset) -> list[int]:
        """The terms outside a subset whose margins are all in it."""
        held = set(subset)
        outside = (term for term in range(len(self)) if term not in held)
        return [term for term in outside if self.margins[term] <= held]

    def droppable(self, subset: Subset) -> list[int]:
        """The terms of a subset that are not margins of its other terms."""
        needed = {margin for term in subset for margin in self.margins[term]}
        return [term for term in subset if term not in needed]

    def count(self, most: int) -> int:
        """The number of allowed subsets. Counting stops at some number above `most`.

        Only subsets of the terms that are margins are listed. Given one of those, each other term
        is either barred or optional, and the choices among the optional ones are binomial.
        """
        needed = {margin for margins in self.margins for margin in margins}
        others = [term for term in range(len(self)) if term not in needed]
        total = 0
        for subset in self._extensions((), sorted(needed)):
            n_optional = sum(self.margins[term].issubset(subset) for term in others)
            most_added = min(n_optional, self.max_terms - len(subset))
            total += sum(math.comb(n_optional, n_added) for n_added in range(most_added + 1))
            if total > most:
                break
        return total

    def subsets(self) -> Iterator[Subset]:
        """Every allowed subset, depth first, so that neighbours are often nested."""
        return self._extensions((), range(len(self)))

    def _extensions(self, start: Subset, candidates: Sequence[int]) -> Iterator[Subset]:
        """`start`, and every allowed subset that adds some of `candidates` to it."""
        yield start
        if len(start) < self.max_terms:
            for position, term in enumerate(candidates):
                if self.margins[term].issubset(start):
                    yield from self._extensions((*start, term), candidates[position + 1 :])


class BestSubsets:
    """Finds the `n_best` cheapest subsets, or with `n_best=None` the cheapest of each size.

    It is set up once, and may be called for many responses. If it will be, `repeated` says so,
    since compiling then pays even for a small search.
    """

    def __init__(
        self, triangle: Triangle, terms: Terms, n_best: int | None, repeated: bool
    ) -> None:
        from . import subset_kernel as kernel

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


def alias_tolerance(triangle: Triangle, terms: Terms) -> float:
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

"""The exact search: what the kernel needs, set up once for any number of responses."""

import numpy as np

from ..progress import Advance
from .arrays import Floats
from .span import Span
from .subsets import Subset, Terms
from .triangle import Triangle

_MOST_INTERPRETED = 10
_TIE = 1e-12  # relative cost of a term, so that among equal fits the one with fewer terms wins


class BestSubsets:
    """The `n_best` cheapest subsets, or with `n_best=None` the cheapest of each size."""

    def __init__(
        self, triangle: Triangle, terms: Terms, n_best: int | None, repeated: bool
    ) -> None:
        from . import subset_kernel as kernel  # loads numba

        self._kernel, self._terms, self._n_best = kernel, terms, n_best
        self._base = triangle.span(terms.base)
        self._base_rank = triangle.absorbed_rank + self._base.rank
        columns = triangle.locate(terms.whole[len(terms.base) :])
        self._basis, self._triangle = np.linalg.qr(self._base.residual(triangle.matrix[:, columns]))
        is_quick = (
            len(columns) <= _MOST_INTERPRETED and not repeated
        )  # over sooner than numba could start
        self._search = (
            kernel.search if is_quick or kernel.compiled_search is None else kernel.compiled_search
        )
        self._tolerance = alias_tolerance(triangle, terms)
        self._widths = np.array([len(columns) for columns in terms.columns], dtype=np.int64)
        self._needs = np.zeros((len(terms), len(terms)), dtype=bool)
        for term, margins in enumerate(terms.margins):
            self._needs[term, list(margins)] = True

        depth, shape = len(terms) + 1, (len(self._triangle) + 1, len(columns) + 1)
        length = max(depth, shape[1]) + 1
        self._scratch = kernel.Scratch(
            np.zeros(shape),
            np.zeros((shape[0], shape[0])),
            np.zeros((4, length)),
            np.zeros((4, length), dtype=np.int64),
        )
        self._stack = kernel.Stack(
            triangles=np.zeros((depth, *shape)),
            **{name: np.zeros((depth, depth), dtype=np.int64) for name in ("free", "ranks")},
            **{name: np.zeros((depth, depth)) for name in ("gains", "shares")},
            pairs=np.zeros((depth, depth, depth)),
            **{
                name: np.zeros(depth, dtype=np.int64)
                for name in ("n_free", "fixed_rank", "n_fixed", "next_child", "path")
            },
            **{name: np.zeros(depth) for name in ("debt", "rss")},
        )

    def __call__(
        self,
        response: Floats,
        cost: tuple[Floats, Floats, Floats],
        rss_floor: float,
        advance: Advance,
    ) -> list[Subset]:
        """Search for a response in the triangle's coordinates, by a `linear_cost`."""
        kernel, stack, n_terms = self._kernel, self._stack, len(self._terms)
        response = self._base.residual(response)
        coordinates = response @ self._basis
        root = stack.triangles[0]
        root[:] = 0
        root[:-1, :-1], root[:-1, -1] = self._triangle, coordinates
        root[-1, -1] = np.linalg.norm(response - self._basis @ coordinates)
        # The compiled kernel checks no indexes, so the costs reach the largest rank that it could find.
        ranks = np.minimum(self._base_rank + np.arange(root.shape[1]), len(cost[0]) - 1)
        slopes, intercepts = cost[0][ranks], cost[1][ranks]
        factors = cost[2] * (1 + _TIE * np.arange(n_terms + 1))
        task = kernel.Task(
            self._widths,
            self._needs,
            slopes,
            intercepts,
            np.array([factors, np.minimum.accumulate(factors[::-1])[::-1]]),
            max(float(rss_floor), 1e-300),
            self._tolerance,
            self._terms.max_terms,
            self._n_best is None,
        )
        places = self._terms.max_terms + 1 if self._n_best is None else self._n_best
        found = kernel.Found(np.full(places, np.inf), np.zeros((places, n_terms), dtype=bool))
        stack.free[0, :n_terms] = range(n_terms)
        stack.n_free[0] = stack.next_child[0] = n_terms
        depth, budget = 0, 3 * 10**5 if self._search is kernel.search else 10**8
        while depth >= 0:
            depth, n_opened = self._search(task, stack, found, self._scratch, depth, budget)
            advance(n_opened)
        return [
            tuple(np.flatnonzero(members).tolist())
            for members in found.members[np.isfinite(found.costs)]
        ]


def alias_tolerance(triangle: Triangle, terms: Terms) -> float:
    """A pivot size between what rounding leaves of an aliased column and the least that a real column has."""
    span = Span.of(
        triangle.matrix, triangle.locate(terms.whole), triangle.tolerance
    )  # a shared column counts twice
    if not span.aliased:
        return 0.0
    coefficients = span.coefficients(span.matrix[:, span.aliased])
    noise = span.tolerance * (1 + np.abs(coefficients).sum(axis=0).max())
    return float(min(1e-7, np.sqrt(noise / span.magnification[-1])))

"""Greedy search with the choices of R's `step`, by updating one orthonormal basis."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .arrays import Floats, Ints, squared_norms
from .criteria import least
from .family import FactoredProblem
from .span import Span
from .terms import Subset, Terms

# The loss of each of some subsets, given their ranks and their RSS within the factor's coordinates.
Loss = Callable[[Sequence[Subset], Ints, Floats], Floats]


def walk(factor: FactoredProblem, terms: Terms, method: str, response: Floats, loss: Loss) -> Iterator[Subset]:
    """The models visited. Above `max_terms` it drops terms whether or not that helps."""
    columns = [factor.locate(term) for term in terms.columns]
    subset: Subset = () if method == "forward" else tuple(range(len(terms)))
    span, visited = factor.span(terms.model(subset)), set()
    while True:
        yield subset
        visited.add(frozenset(subset))
        drops = terms.droppable(subset) if method != "forward" else []
        adds = terms.addable(subset) if method != "backward" and len(subset) < terms.max_terms else []
        adds = [term for term in adds if frozenset((*subset, term)) not in visited]
        moves = [
            subset,
            *(tuple(t for t in subset if t != term) for term in drops),
            *((*subset, term) for term in adds),
        ]
        ranks, rss = _evaluate(span, response, [columns[term] for term in drops], [columns[term] for term in adds])
        idle = np.flatnonzero(ranks[1 : len(drops) + 1] == span.rank)
        if len(idle):
            move = int(idle[-1]) + 1  # as in R, a term that adds no rank goes first
        else:
            losses = np.array(loss(moves, ranks, rss))
            losses[1:][ranks[1:] == span.rank] = np.nan
            losses[[frozenset(model) in visited and model is not subset for model in moves]] = np.nan
            too_large = len(subset) > terms.max_terms
            if too_large:
                losses[0] = np.nan
            move = int(least(losses[:, None], ranks)[0])
            if move < 0 and drops:  # nothing nearby has a value, and smaller models are the way to one
                move = 1 + int(rss[1 : len(drops) + 1].argmin())
            if move <= 0:
                return
        subset = moves[move]
        span = span.minus(columns[drops[move - 1]]) if move <= len(drops) else span.plus(columns[subset[-1]])


def _evaluate(span: Span, response: Floats, drops: list[list[int]], adds: list[list[int]]) -> tuple[Ints, Floats]:
    """Rank and RSS of the model as it is, without each of `drops`, and with each of `adds`."""
    coordinates, residual = response @ span.basis, span.residual(response)
    rss = float(residual @ residual)
    results = [(span.rank, rss)]

    def updated(other: Span) -> tuple[int, float]:
        return other.rank, float(np.square(other.residual(response)).sum())

    rows = {column: row for row, column in enumerate(span.kept)}
    gains = (span.inverse @ coordinates) ** 2 / squared_norms(span.inverse.T)
    for columns in drops:
        if span.aliased or not columns:
            results.append(updated(span.minus(columns)))
        elif len(columns) == 1:
            results.append((span.rank - 1, rss + gains[rows[columns[0]]]))
        else:
            own_directions = np.linalg.qr(span.inverse[[rows[column] for column in columns]].T)[0]
            results.append((span.rank - len(columns), rss + np.square(coordinates @ own_directions).sum()))

    singles = span.matrix[:, [columns[0] for columns in adds if len(columns) == 1]]
    rests = span.residual(span.residual(singles))
    lengths = squared_norms(rests)
    independent = np.sqrt(lengths) > span.tolerance * (1 + np.abs(span.coefficients(singles)).sum(axis=0))
    slopes = residual @ rests / np.where(independent, lengths, np.inf)
    single_results = zip(span.rank + independent, squared_norms(residual[:, None] - rests * slopes), strict=True)
    results += [next(single_results) if len(columns) == 1 else updated(span.plus(columns)) for columns in adds]
    ranks, sums = zip(*results, strict=True)
    return np.array(ranks), np.array(sums)

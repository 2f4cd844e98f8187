"""The rank and RSS of a model with one term more or one less, by updating one orthonormal basis."""

import numpy as np

from .arrays import Floats, Ints, squared_norms
from .span import Span


def after_moves(span: Span, response: Floats, drops: list[list[int]], adds: list[list[int]]) -> tuple[Ints, Floats]:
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

"""A model with one term more or one less, by updating one orthonormal basis."""

import numpy as np

from .arrays import Floats, Ints, squared_norms
from .leave_group_out import group_batches, inflate
from .leave_one_out import FRAGILE_SLACK
from .span import Span
from .triangle import Triangle


def after_moves(
    span: Span, response: Floats, drops: list[list[int]], adds: list[list[int]]
) -> tuple[Ints, Floats]:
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
            results.append(
                (span.rank - len(columns), rss + np.square(coordinates @ own_directions).sum())
            )

    singles = span.matrix[:, [columns[0] for columns in adds if len(columns) == 1]]
    rests = span.residual(span.residual(singles))
    lengths = squared_norms(rests)
    independent = np.sqrt(lengths) > span.tolerance * (
        1 + np.abs(span.coefficients(singles)).sum(axis=0)
    )
    slopes = residual @ rests / np.where(independent, lengths, np.inf)
    single_results = zip(
        span.rank + independent, squared_norms(residual[:, None] - rests * slopes), strict=True
    )
    results += [
        next(single_results) if len(columns) == 1 else updated(span.plus(columns))
        for columns in adds
    ]
    ranks, sums = zip(*results, strict=True)
    return np.array(ranks), np.array(sums)


def validated_after_moves(
    triangle: Triangle, span: Span, groups: Ints, drops: list[list[int]], adds: list[list[int]]
) -> Floats:
    """The sum of squared held-out residuals of the same models; NaN where one needs a fit of its own."""
    to_basis, rows = (
        triangle.orthonormalizer(span),
        {column: row for row, column in enumerate(span.kept)},
    )
    coordinates, changes = (
        triangle.response @ span.basis,
        [],
    )  # each a sign, directions and the response along them
    for columns in drops:
        own = np.linalg.qr(
            span.inverse[[] if span.aliased else [rows[column] for column in columns]].T
        )[0]
        changes.append((-1, own.T @ to_basis, coordinates @ own))
    for wider in map(span.plus, adds):
        along = triangle.response @ wider.basis[:, span.rank :]
        changes.append((1, triangle.orthonormalizer(wider)[span.rank :], along))
    widths, sums = np.array([len(along) for *_, along in changes]), np.zeros(len(changes) + 1)
    signs, starts = np.array([sign for sign, *_ in changes]), np.cumsum(widths) - widths
    combinations = np.vstack(
        [to_basis, *(own for _, own, _ in changes), triangle.residualizer(span)]
    )
    for batch in group_batches(triangle, groups, len(combinations)):
        first, later = np.split(batch.columns(combinations), [len(batch.further) + span.rank])
        inflated, alone, lost = inflate(first, later, 1e-10, FRAGILE_SLACK)
        sums[0] += (
            np.nan if lost.any() else np.square(batch.restored(inflated[-1:], alone)[0]).sum()
        )
        for width in np.unique(widths):
            moves = np.flatnonzero(widths == width)
            places = np.column_stack(
                [starts[moves, None] + np.arange(width), np.full(len(moves), -1)]
            )
            own, sign, along = (
                inflated[places],
                signs[moves, None],
                np.array([changes[m][2] for m in moves.tolist()]),
            )
            for j in range(width):
                overlaps = (
                    np.einsum("mkgs,mgs->mkg", own[:, j:], later[places[:, j]]) * sign[:, :, None]
                )
                pivots, steps = 1 - overlaps[:, :1], sign * along[:, j, None]
                overlaps[:, -1] -= steps
                own[:, j + 1 :] += (overlaps[:, 1:] / np.where(pivots > 1e-4, pivots, np.nan))[
                    ..., None
                ] * own[:, j, None]
            sums[1 + moves] += np.square(batch.restored(own[:, -1], alone)[0]).sum(axis=(1, 2))
    sums[1 : 1 + len(drops) * bool(span.aliased)] = np.nan
    return sums + 0 * sums[0]

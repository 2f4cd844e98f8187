"""The exact Gaussian likelihood of regressions with AR(1) errors, with no n by n matrix.

A row that comes g steps after the last is whitened as
(z - rho^g z') sqrt((1 - rho^2) / (1 - rho^2g)), so the Gram matrix at any rho is a combination of a
few that are summed once. They are kept in an orthonormal basis, where even a rho near 1 leaves them
well conditioned.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import signal
from scipy.optimize.elementwise import find_minimum

from .arrays import Floats, Ints, RowIndex, slices
from .chronology import Chronology
from .design import Column, Columns, Design, Fill
from .span import Span
from .triangle import Triangle

_GRID = np.linspace(-5, 7, 25)  # of atanh(rho)


def predecessors(chronology: Chronology) -> tuple[Ints, Floats]:
    """Each row's predecessor and the steps since; itself and infinity for a unit's first row."""
    earlier, gaps = np.arange(len(chronology.ticks)), np.full(len(chronology.ticks), np.inf)
    for later, before, distances in chronology.pairs(np.inf):
        earlier[later], gaps[later] = before, distances
        break
    return earlier, gaps


def decay(rho: Floats | float, gaps: Floats) -> tuple[Floats, Floats]:
    """The share of an error left after each gap, and the factor that standardizes what is new."""
    carried = np.where(np.isinf(gaps), 0, rho ** np.where(np.isinf(gaps), 0, gaps))
    return carried, np.sqrt((1 - np.square(rho)) / (1 - carried**2))


@dataclass(frozen=True)
class Profile:
    triangle: Triangle
    axes: (
        Floats  # orthonormal, in the triangle's coordinates, spanning every column and the response
    )
    grams: Floats  # by gap: of the rows, of their products with their predecessors, and of those
    gaps: Floats
    counts: Ints

    @classmethod
    def of(cls, design: Design, columns: Sequence[Column]) -> "Profile":
        assert design.chronology
        triangle = Triangle.of(design, columns)
        span = triangle.span(columns)
        axes, to_axes, rest = (
            span.basis,
            triangle.orthonormalizer(span),
            span.residual(triangle.response),
        )
        if rest @ rest > triangle.rss_floor(np.inf):
            axes = np.column_stack([axes, rest / np.linalg.norm(rest)])
            to_axes = np.vstack([to_axes, triangle.residualizer(span) / np.linalg.norm(rest)])
        earlier, each = predecessors(design.chronology)
        gaps, classes, counts = np.unique(each, return_inverse=True, return_counts=True)
        grams = np.zeros((len(gaps), 3, len(to_axes), len(to_axes)))
        for gram, rows in zip(
            grams, np.split(np.argsort(classes, kind="stable"), np.cumsum(counts)[:-1]), strict=True
        ):
            for part in slices(len(rows), 4096):
                own, before = (
                    to_axes @ triangle.rows.take(r) for r in (rows[part], earlier[rows[part]])
                )
                gram += [own @ own.T, own @ before.T + before @ own.T, before @ before.T]
        return cls(triangle, axes, grams, gaps, counts)

    def maximise(self, models: Sequence[Columns]) -> tuple[Ints, Floats, Floats, Floats]:
        """Each model's rank, rho, whitened RSS, and log determinant of the errors' correlation."""
        size = max(
            1, 2**21 // (max(len(_GRID), 3 * len(self.gaps)) * (max(map(len, models)) + 1) ** 2)
        )
        parts = [
            self._maximise([self.triangle.span(model) for model in models[part]])
            for part in slices(len(models), size)
        ]
        ranks, *rest = np.concatenate(parts, axis=1)
        return (ranks.astype(int), *rest)

    def _maximise(self, spans: Sequence[Span]) -> Floats:
        triangle, width = self.triangle, max(span.rank for span in spans) + 1
        maps, padding, sums = (
            np.zeros((len(spans), width, self.axes.shape[1])),
            np.ones((len(spans), width)),
            [],
        )
        for own, pads, span in zip(maps, padding, spans, strict=True):
            residual = span.residual(triangle.response)
            sums.append(
                residual
                @ residual
                * (residual @ residual > triangle.rss_floor(triangle.response_norm))
            )
            own[: span.rank], pads[: span.rank] = span.basis.T @ self.axes, 0
            own[-1], pads[-1] = (
                (residual @ self.axes / np.sqrt(sums[-1]), 0) if sums[-1] else (0, 1)
            )
        grams = (
            maps[:, None]
            @ self.grams.reshape(-1, *self.grams.shape[2:])
            @ maps.transpose(0, 2, 1)[:, None]
        )
        grams, diagonal = grams.reshape(len(spans), -1, width * width), np.arange(width)

        def shares_and_log_dets(angles: Floats, models: Ints) -> tuple[Floats, Floats]:
            """`angles` has a row for each model."""
            carried, scales = decay(np.tanh(angles)[..., None], self.gaps)
            weights = np.stack([scales**2, -carried * scales**2, (carried * scales) ** 2], axis=-1)
            whitened = (weights.reshape(*angles.shape, -1) @ grams[models]).reshape(
                *angles.shape, width, width
            )
            whitened[..., diagonal, diagonal] += padding[models, None] + 1e-14
            return np.linalg.cholesky(whitened)[..., -1, -1] ** 2, -2 * np.log(scales) @ self.counts

        def loss(angles: Floats, models: Ints) -> Floats:
            shares, log_dets = shares_and_log_dets(angles.reshape(len(models), -1), models)
            return (triangle.nobs * np.log(shares) + log_dets).reshape(angles.shape)

        models = np.arange(len(spans))
        best = loss(np.tile(_GRID, (len(spans), 1)), models).argmin(axis=1)
        middle = np.clip(best, 1, len(_GRID) - 2)
        found = find_minimum(
            loss,
            [_GRID[middle + step] for step in (-1, 0, 1)],
            args=(models,),
            tolerances={"xatol": 1e-6},
        )
        angles = np.where(best == middle, found.x, _GRID[best]) * (np.array(sums) > 0)
        shares, log_dets = shares_and_log_dets(np.nan_to_num(angles)[:, None], models)
        return np.array(
            [[span.rank for span in spans], np.tanh(angles), shares[:, 0] * sums, log_dets[:, 0]]
        )


@dataclass(frozen=True)
class Whitener:
    """Makes AR(1) errors independent: `own` times each row, less `before` times its `earlier`."""

    own: Floats
    before: Floats
    earlier: Ints

    @classmethod
    def of(cls, design: Design, rho: float) -> "Whitener":
        assert design.chronology
        earlier, gaps = predecessors(design.chronology)
        (carried, scales), roots = (
            decay(rho, gaps),
            np.ones(design.nobs) if design.weights is None else np.sqrt(design.weights),
        )
        return cls(scales * roots, scales * carried * roots[earlier], earlier)

    def whitened(self, design: Design, rho: float) -> Design:
        def filler(columns: Sequence[Column]) -> Fill:
            fill = design.filler(columns)

            def fill_whitened(rows: RowIndex, out: Floats) -> None:
                before = np.empty((len(columns), out.shape[1]))
                fill(rows, out)
                fill(self.earlier[rows], before)
                out[: len(columns)] = (
                    out[: len(columns)] * self.own[rows] - before * self.before[rows]
                )

            return fill_whitened

        response = design.response * self.own - design.response[self.earlier] * self.before
        return replace(
            design, filler=filler, response=response, weights=None, centred=False, rho=rho
        )


def draw_errors(chronology: Chronology, rho: float, rng: np.random.Generator) -> Floats:
    """Stationary, with innovations of variance 1."""
    order, (carried, scales) = chronology.order(), decay(rho, predecessors(chronology)[1])
    carried, errors = carried[order], rng.standard_normal(len(order)) / scales[order]
    starts = np.flatnonzero(
        (carried != rho) | (np.arange(len(order)) == 0)
    )  # of the stretches without a gap
    for start, stop in zip(starts, [*starts[1:], len(order)], strict=True):
        errors[start] += carried[start] * errors[start - 1]
        errors[start:stop] = signal.lfilter([1], [1, -rho], errors[start:stop])
    return errors[np.argsort(order)]

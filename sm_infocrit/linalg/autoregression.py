"""Regression with AR(1) errors: whitening the rows, and the likelihood profiled over rho.

A row z that comes g steps after its predecessor z' is whitened as

    s (z - c z'),  where c = rho^g and s = sqrt((1 - rho^2) / (1 - c^2)).

A unit's first row has an infinite gap, and so c = 0. The whitened rows' Gram matrix is then

    the sum over the gaps of s^2 (Z'Z - c (Z'P + P'Z) + c^2 P'P),

where Z has the rows with that gap and P their predecessors. Those three matrices are summed once,
so a value of rho costs no pass over the rows. They are kept in an orthonormal basis, where even a
rho near 1 leaves them well conditioned.

References
----------
Beach and MacKinnon (1978), A maximum likelihood procedure for regression with autocorrelated
errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
from scipy import signal, sparse
from scipy.optimize.elementwise import find_minimum

from .arrays import Floats, Ints, RowIndex, slices
from .chronology import Chronology
from .design import Column, Columns, Design, Fill, Linearisation
from .span import Span
from .triangle import Triangle

_GRID = np.linspace(-5, 7, 25)  # of atanh(rho), on which the maximum is bracketed
_TOLERANCE = 1e-6  # in atanh(rho)
_JITTER = 1e-14  # on a Gram matrix's diagonal, so that rounding cannot fail Cholesky's method
_BLOCK_ROWS = 4096
_BATCH_ENTRIES = 2**21  # in the Gram matrices of the models that are maximised together


def predecessors(chronology: Chronology) -> tuple[Ints, Floats]:
    """Each row's predecessor and the steps since; itself and infinity for a unit's first row."""
    earlier = np.arange(len(chronology.ticks))
    gaps = np.full(len(earlier), np.inf)
    for later, before, distances in islice(chronology.pairs(np.inf), 1):  # the nearest pairs
        earlier[later] = before
        gaps[later] = distances
    return earlier, gaps


def decay(rho: Floats | float, gaps: Floats) -> tuple[Floats, Floats]:
    """The c and the s of each gap."""
    is_first = np.isinf(gaps)
    carried = np.where(is_first, 0, rho ** np.where(is_first, 0, gaps))
    return carried, np.sqrt((1 - np.square(rho)) / (1 - carried**2))


@dataclass(frozen=True)
class Profile:
    """What the likelihood of any model on some columns needs, at any rho.

    Attributes
    ----------
    triangle : Triangle
        Of the rows as they are.
    axes : ndarray
        An orthonormal basis of all the columns and the response, in the triangle's coordinates.
    grams : ndarray
        For each gap, Z'Z, Z'P + P'Z and P'P in that basis.
    gaps, counts : ndarray
        The distinct gaps, and the number of rows with each.
    """

    triangle: Triangle
    axes: Floats
    grams: Floats
    gaps: Floats
    counts: Ints

    @classmethod
    def of(cls, design: Design, columns: Sequence[Column]) -> "Profile":
        assert design.chronology
        triangle = Triangle.of(design, columns)
        span = triangle.span(columns)
        axes = span.basis
        to_axes = triangle.orthonormalizer(span)
        residual = span.residual(triangle.response)
        length = np.linalg.norm(residual)
        if length**2 > triangle.rss_floor(np.inf):
            axes = np.column_stack([axes, residual / length])
            to_axes = np.vstack([to_axes, triangle.residualizer(span) / length])

        earlier, gap_of_row = predecessors(design.chronology)
        gaps, counts = np.unique(gap_of_row, return_counts=True)
        rows_by_gap = np.split(np.argsort(gap_of_row, kind="stable"), np.cumsum(counts)[:-1])
        grams = np.zeros((len(gaps), 3, len(to_axes), len(to_axes)))
        for gram, rows in zip(grams, rows_by_gap, strict=True):
            for part in slices(len(rows), _BLOCK_ROWS):
                now = to_axes @ triangle.rows.take(rows[part])
                before = to_axes @ triangle.rows.take(earlier[rows[part]])
                gram += [now @ now.T, now @ before.T + before @ now.T, before @ before.T]
        return cls(triangle, axes, grams, gaps, counts)

    def maximise(self, models: Sequence[Columns]) -> tuple[Ints, Floats, Floats, Floats]:
        """Each model's rank, rho, whitened RSS, and log determinant of the errors' correlation."""
        entries_each = max(len(_GRID), 3 * len(self.gaps)) * (max(map(len, models)) + 1) ** 2
        parts = slices(len(models), max(_BATCH_ENTRIES // entries_each, 1))
        ranks, rhos, rss, log_dets = np.hstack([self._maximise(models[part]) for part in parts])
        return ranks.astype(int), rhos, rss, log_dets

    def _maximise(self, models: Sequence[Columns]) -> Floats:
        """All at once: on a grid, and then between the neighbours of each model's best point."""
        spans = [self.triangle.span(model) for model in models]
        bases, plain_rss = self._bases(spans)
        width = bases.shape[1]
        grams = np.array([basis @ self.grams @ basis.T for basis in bases]).reshape(
            len(bases), -1, width**2
        )
        is_padding = np.all(bases == 0, axis=2)
        padding = (_JITTER + is_padding[:, None, :, None]) * np.eye(width)

        def shares_and_log_dets(angles: Floats, members: Ints) -> tuple[Floats, Floats]:
            """The whitened RSS over the plain one. `angles` has a row for each model."""
            carried, scales = decay(np.tanh(angles)[..., None], self.gaps)
            weights = np.stack([scales**2, -carried * scales**2, (carried * scales) ** 2], axis=-1)
            whitened = weights.reshape(*angles.shape, -1) @ grams[members]
            factors = np.linalg.cholesky(
                whitened.reshape(*angles.shape, width, width) + padding[members]
            )
            return factors[..., -1, -1] ** 2, -2 * np.log(scales) @ self.counts

        def loss(angles: Floats, members: Ints) -> Floats:
            """-2 llf, less a constant."""
            shares, log_dets = shares_and_log_dets(angles.reshape(len(members), -1), members)
            return (self.triangle.nobs * np.log(shares) + log_dets).reshape(angles.shape)

        everyone = np.arange(len(spans))
        best = loss(np.tile(_GRID, (len(spans), 1)), everyone).argmin(axis=1)
        middle = np.clip(best, 1, len(_GRID) - 2)
        bracket = [_GRID[middle - 1], _GRID[middle], _GRID[middle + 1]]
        found = find_minimum(loss, bracket, args=(everyone,), tolerances={"xatol": _TOLERANCE})
        angles = np.where(best == middle, found.x, _GRID[best])
        angles[plain_rss == 0] = 0  # an exact fit has no errors to be correlated
        shares, log_dets = shares_and_log_dets(np.nan_to_num(angles)[:, None], everyone)
        ranks = [span.rank for span in spans]
        return np.array([ranks, np.tanh(angles), shares[:, 0] * plain_rss, log_dets[:, 0]])

    def _bases(self, spans: Sequence[Span]) -> tuple[Floats, Floats]:
        """For each model, its basis and last its scaled residual, in the `axes`; and its plain RSS.

        Rows of zeros bring all to one size. With the residual last, the last pivot of Cholesky's
        method is what the whitened columns leave of it.
        """
        triangle = self.triangle
        bases = np.zeros((len(spans), max(span.rank for span in spans) + 1, self.axes.shape[1]))
        rss = np.zeros(len(spans))
        for j, span in enumerate(spans):
            bases[j, : span.rank] = span.basis.T @ self.axes
            residual = span.residual(triangle.response)
            if residual @ residual > triangle.rss_floor(triangle.response_norm):
                rss[j] = residual @ residual
                bases[j, -1] = residual @ self.axes / np.sqrt(rss[j])
        return bases, rss


@dataclass(frozen=True)
class Whitener:
    """Makes AR(1) errors independent: `now` times each row, less `before` times its `earlier`."""

    now: Floats
    before: Floats
    earlier: Ints

    @classmethod
    def of(cls, design: Design, rho: float) -> "Whitener":
        assert design.chronology
        earlier, gaps = predecessors(design.chronology)
        carried, scales = decay(rho, gaps)
        roots = np.sqrt(design.precisions)
        return cls(scales * roots, scales * carried * roots[earlier], earlier)

    def whitened(self, design: Design, rho: float) -> Design:
        """The design whose plain least-squares fit is the generalised one."""

        def filler(columns: Sequence[Column]) -> Fill:
            fill = design.filler(columns)

            def fill_whitened(rows: RowIndex, out: Floats) -> None:
                before = np.empty((len(columns), out.shape[1]))
                fill(rows, out)
                fill(self.earlier[rows], before)
                out[: len(columns)] *= self.now[rows]
                out[: len(columns)] -= before * self.before[rows]

            return fill_whitened

        response = design.response * self.now - design.response[self.earlier] * self.before
        return replace(
            design,
            filler=filler,
            response=response,
            weights=None,
            centred=False,
            linearisation=Linearisation(rho),
        )

    def as_matrix(self) -> sparse.csc_array:
        rows = np.arange(len(self.now))
        earlier = sparse.csc_array((self.before, (rows, self.earlier)), (len(rows), len(rows)))
        return sparse.csc_array(sparse.diags_array(self.now) - earlier)


def draw_errors(chronology: Chronology, rho: float, rng: np.random.Generator) -> Floats:
    """Stationary AR(1) errors, with innovations of variance 1."""
    order = chronology.order()
    carried, scales = decay(rho, predecessors(chronology)[1][order])
    errors = rng.standard_normal(len(order)) / scales
    # One filter serves each stretch of rows without a gap.
    starts = np.union1d(0, np.flatnonzero(carried != rho))
    for start, stop in pairwise([*starts, len(order)]):
        errors[start] += carried[start] * errors[start - 1]
        errors[start:stop] = signal.lfilter([1], [1, -rho], errors[start:stop])
    return errors[np.argsort(order)]

"""Least squares on a spline and some other columns, in time linear in the rows and the knots.

On rows sorted by x a spline is a low polynomial between knots, so its Gram matrix is banded and comes from a few sums
for each interval. That squares the condition number, so a fit that would lose digits is declined.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.interpolate import BSpline

from .arrays import EPS, Floats, Ints, slices, squared_norms
from .rows import Rows, qr_factor
from .splines import Spline, clamped

_BLOCK_ENTRIES = 2**16
_LARGEST_ERROR = 1e-9


@dataclass(frozen=True)
class BandedFit:
    rank: int
    rss: float
    loocv: float
    std_error: float  # of that


@dataclass(frozen=True)
class _Block:
    """Some sorted rows, and the intervals that they are in."""

    values: Floats  # of the other columns and the response, weighted
    intervals: Ints
    counts: Ints
    powers: Floats  # of x as scaled to (-1, 1) in its interval, up to the degree, weighted

    def spread(self, by_interval: Floats) -> Floats:
        return np.repeat(by_interval[..., self.intervals], self.counts, axis=-1)

    def sums(self, by_row: Floats) -> Floats:
        return np.add.reduceat(by_row, np.cumsum(self.counts) - self.counts, axis=-1)

    def residuals(self, polynomials: Floats) -> Floats:
        """Of the values, about polynomials that are given by power, column and interval."""
        for power, coefficients in zip(self.powers, polynomials, strict=True):
            self.values[:] -= self.spread(coefficients) * power
        return self.values


def fit_banded(spline: Spline, x: Floats, rows: Rows) -> BandedFit | None:
    """`x` and `rows` are sorted by x, and the spline spans the constant. None if a QR factor is needed."""
    edges, order = np.unique(spline.knots), spline.degree + 1
    if x[0] < edges[0] or x[-1] > edges[-1]:
        return None
    active, pieces = _pieces(spline, edges)
    moments, products = (
        np.zeros((2 * order - 1, len(active))),
        np.zeros((order, rows.width, len(active))),
    )
    squares = np.zeros(rows.width)
    for block in _blocks(x, rows, edges, order):
        squares += squared_norms(block.values.T)
        moments[:, block.intervals] += [block.sums(own) for own in _products(block.powers)]
        products[:, :, block.intervals] += [
            block.sums(block.values * power) for power in block.powers
        ]
    degrees, width = np.add.outer(range(order), range(order)), active.max() + 1
    gram, right, masses = np.zeros((width, width)), np.zeros((width, rows.width)), np.zeros(width)
    cells = active[:, :, None], active[:, None, :]
    np.add.at(gram, cells, pieces.transpose(0, 2, 1) @ moments.T[:, degrees] @ pieces)
    np.add.at(right, active, np.einsum("ipa,pci->iac", pieces, products))
    np.add.at(masses, active, moments[0, :, None])
    try:
        factor = linalg.cholesky_banded(
            [np.pad(gram.diagonal(j), (0, j)) for j in range(order)], lower=True
        )
    except ValueError:  # singular, or not finite
        return None
    inverse = linalg.cho_solve_banded((factor, True), np.eye(width), check_finite=False)
    error = EPS * (masses * inverse.diagonal()).max()
    if not error < _LARGEST_ERROR:
        return None
    if spline.is_natural:
        ends = spline.derivatives(2)
        ends = ends / np.linalg.norm(ends, axis=0)
        inverse -= inverse @ ends @ np.linalg.solve(ends.T @ inverse @ ends, ends.T @ inverse)
    polynomials = np.einsum("ipa,iac->pci", pieces, (inverse @ right)[active])
    others = qr_factor(
        (block.residuals(polynomials) for block in _blocks(x, rows, edges, order)), rows.width
    )
    if not (np.abs(others.diagonal()) > max(error / _LARGEST_ERROR, 1e-5) * np.sqrt(squares)).all():
        return None
    leverages, to_basis = np.zeros_like(moments), np.linalg.inv(others).T
    np.add.at(
        leverages, degrees, (pieces @ inverse[cells] @ pieces.transpose(0, 2, 1)).transpose(1, 2, 0)
    )
    sums, rss = np.zeros(2), float(others[-1, -1] ** 2)
    for block in _blocks(x, rows, edges, order):
        basis = to_basis @ block.residuals(polynomials)
        slack = 1 - squared_norms(basis[:-1])
        for own, coefficients in zip(_products(block.powers), leverages, strict=True):
            slack -= own * block.spread(coefficients)
        if not slack.min() > max(1e6 * error, 1e-7):
            return None
        losses = (basis[-1] / slack) ** 2
        sums += losses.sum(), losses @ losses
    mean, square = sums / len(x)
    spread = np.sqrt(max(square - mean**2, 0) / (len(x) - 1))
    return BandedFit(
        int(width) - 2 * spline.is_natural + rows.width - 1, rss, rss * mean, rss * spread
    )


def _pieces(spline: Spline, edges: Floats) -> tuple[Ints, Floats]:
    """Each interval's B-splines; and their coefficients, by interval, power and B-spline."""
    unit = 2 ** np.ceil(np.log2(np.ptp(edges)))  # exact, and keeps the derivatives in range
    knots, edges, order = (
        clamped(spline.knots, spline.degree) / unit,
        edges / unit,
        spline.degree + 1,
    )
    active = np.searchsorted(knots, edges[:-1], "right")[:, None] - order + np.arange(order)
    # B-splines that are `order` apart never overlap, so one function holds them all.
    combs = BSpline(knots, np.eye(order)[np.arange(len(knots) - order) % order], spline.degree)
    middles, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges)[:, None] / 2
    pieces = np.stack(
        [combs(middles, power) * halves**power / math.factorial(power) for power in range(order)], 1
    )
    return active, np.take_along_axis(pieces, active[:, None, :] % order, axis=2)


def _blocks(x: Floats, rows: Rows, edges: Floats, order: int) -> Iterator[_Block]:
    middles, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
    for part in slices(len(x), max(_BLOCK_ENTRIES // (rows.width + order), 1024)):
        own = x[part]
        counts = np.diff(np.searchsorted(own, edges[1:-1]), prepend=0, append=len(own))
        powers, scaled = (
            np.empty((order, len(own))),
            (own - middles.repeat(counts)) / halves.repeat(counts),
        )
        powers[0] = 1 if rows.root_weights is None else rows.root_weights[part]
        for power in range(1, order):
            np.multiply(powers[power - 1], scaled, out=powers[power])
        yield _Block(rows.take(part), np.flatnonzero(counts), counts[counts > 0], powers)


def _products(powers: Floats) -> Iterator[Floats]:
    """The weights times each power up to twice the degree."""
    return (
        powers[degree // 2] * powers[(degree + 1) // 2] for degree in range(2 * len(powers) - 1)
    )

"""B-splines, and least squares by their band structure.

Between two knots, only degree + 1 of the B-splines B are not zero, and each is a polynomial. So B'B
is banded, and follows from the sums of powers of x in each interval (de Boor, 1978). With the rows
sorted by x, the fit takes three passes:

1. Sum B'B and B'[Z | y], where Z is the other columns, and solve the normal equations.
2. Factor the residuals of [Z | y] on the spline. By the Frisch-Waugh-Lovell theorem, that gives the
   RSS of the whole model.
3. Add each row's leverages from the spline and from Z, for the leave-one-out errors.

Normal equations square the condition number, so a fit that would lose digits is declined.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.interpolate import BSpline

from .arrays import EPS, Floats, Ints, slices, squared_norms
from .triangle import Rows, qr_factor

# A block has about this many entries (512 kB), to stay in cache, but enough rows to hide overhead.
_BLOCK_ENTRIES = 2**16
_LEAST_BLOCK_ROWS = 1024
# The largest relative error that the normal equations may leave in a result.
_LARGEST_ERROR = 1e-9
# A column with less than this share of its length left is nearly aliased, which QR must judge.
_LEAST_SHARE_LEFT = 1e-5
# A row's 1 - leverage must be this many times its error, so as to keep six digits. It must
# also be well clear of the rounding in the subtraction.
_LEAST_IN_ERRORS = 1e6
_LEAST_ONE_MINUS_H = 1e-7
# Comparing x with each of this many knots is quicker than a binary search, whose branches mislead.
_MOST_KNOTS_TO_COUNT = 64


@dataclass(frozen=True)
class Spline:
    """A space of piecewise polynomials, the constant among them."""

    knots: Floats  # each boundary once, and the inner knots between
    degree: int
    is_natural: bool = False  # no curvature at the boundaries

    def derivatives(self, order: int) -> Floats:
        """The derivative of this order of each B-spline, with a column for each boundary."""
        knots = clamped(self.knots, self.degree)
        count = len(knots) - self.degree - 1
        # It is zero for all but the first and the last order + 1 B-splines.
        outer = np.unique(np.arange(-order - 1, order + 1) % count)
        coefficients = np.equal.outer(np.arange(count), outer).astype(float)
        outer_splines = BSpline(knots, coefficients, self.degree)
        derivatives = np.zeros((count, 2))
        derivatives[outer] = outer_splines(self.knots[[0, -1]], order).T
        return derivatives


def clamped(knots: Floats, degree: int) -> Floats:
    """SciPy's knot vector, which has each boundary degree + 1 times.

    Inner knots on a boundary are left out, since their B-splines are zero.
    """
    lower = knots[0]
    upper = knots[-1]
    inner = knots[(lower < knots) & (knots < upper)]
    return np.concatenate([np.full(degree + 1, lower), inner, np.full(degree + 1, upper)])


def b_splines(knots: Floats, degree: int, x: Floats) -> Floats:
    """Every B-spline at `x`, one in each row.

    `knots` has each boundary once. Past the boundaries, the end polynomials continue.
    """
    columns = np.zeros((len(knots) - 1 + degree, len(x)))
    edges = clamped(knots, degree)
    intervals = _intervals_of(x, edges[degree + 1 : -degree - 1])
    # Each inner knot on the lower boundary has a B-spline of zeros, and those come first.
    n_empty = np.count_nonzero(knots == knots[0]) - 1
    places = (intervals + n_empty) * len(x) + np.arange(len(x))
    for offset, values in enumerate(_nonzero_b_splines(edges, degree, x, intervals)):
        columns.ravel()[offset * len(x) :][places] = values
    return columns


def _intervals_of(x: Floats, inner_knots: Floats) -> Ints:
    """How many of the knots are at or below each x."""
    if len(inner_knots) > _MOST_KNOTS_TO_COUNT:
        return np.searchsorted(inner_knots, x, "right")
    is_past = (x >= inner_knots[:, None]).view(np.uint8)
    return np.asarray(is_past.sum(axis=0, dtype=np.uint8), dtype=np.intp)


def _nonzero_b_splines(edges: Floats, degree: int, x: Floats, intervals: Ints) -> list[Floats]:
    """The degree + 1 B-splines that are not zero at each x, by de Boor's recurrence."""
    to_below = [x - edges[degree - j :].take(intervals) for j in range(degree)]
    to_above = [edges[degree + 1 + j :].take(intervals) - x for j in range(degree)]
    values: list[Floats] = [np.ones(len(x))]
    for order in range(1, degree + 1):
        carried: Floats | float = 0.0
        for j in range(order):
            below = to_below[order - 1 - j]
            share = values[j] / (to_above[j] + below)
            values[j] = carried + to_above[j] * share
            carried = below * share
        values.append(np.asarray(carried))
    return values


@dataclass(frozen=True)
class _SortedBlock:
    """Some rows in order of x, and the intervals between knots that they are in."""

    values: Floats  # the other columns and the response, weighted
    intervals: Ints  # those that have any of the rows
    counts: Ints  # the rows in each of those
    powers: Floats  # t^0 to t^degree, weighted, where t is x scaled to (-1, 1) in its interval

    def spread(self, by_interval: Floats) -> Floats:
        """Give each row the value of its interval."""
        return np.repeat(by_interval[..., self.intervals], self.counts, axis=-1)

    def sums(self, by_row: Floats) -> Floats:
        """Sum over the rows of each interval."""
        starts = np.cumsum(self.counts) - self.counts
        return np.add.reduceat(by_row, starts, axis=-1)

    def power_products(self) -> Iterator[Floats]:
        """The weights times each power of t up to twice the degree."""
        for power in range(2 * len(self.powers) - 1):
            half = power // 2
            yield self.powers[half] * self.powers[power - half]

    def residuals(self, polynomials: Floats) -> Floats:
        """Subtract polynomials, given by power, column and interval, from the values in place."""
        for power, coefficients in zip(self.powers, polynomials, strict=True):
            self.values[:] -= self.spread(coefficients) * power
        return self.values


def fit_banded(spline: Spline, x: Floats, rows: Rows) -> tuple[int, float, float, float] | None:
    """Fit the spline and the columns of `rows`, or return None if only QR would be accurate.

    `x` and `rows` are sorted by x. The spline spans the constant, so `rows` does not have it.
    In the subscripts, i is an interval, p a power, a one of its B-splines, and c a column.
    """
    edges = np.unique(spline.knots)
    order = spline.degree + 1
    if x[0] < edges[0] or x[-1] > edges[-1]:
        return None
    active, pieces = _polynomial_pieces(spline, edges)
    n_splines = int(active.max()) + 1
    active_pairs = (active[:, :, None], active[:, None, :])
    power_of_product = np.add.outer(range(order), range(order))

    # First pass: regress each column on the spline.
    moments, products, squares = _interval_sums(x, rows, edges, order)
    gram = np.zeros((n_splines, n_splines))
    interval_grams = pieces.transpose(0, 2, 1) @ moments.T[:, power_of_product] @ pieces
    np.add.at(gram, active_pairs, interval_grams)
    right_sides = np.zeros((n_splines, rows.width))
    np.add.at(right_sides, active, np.einsum("ipa,pci->iac", pieces, products))
    inverse = _banded_inverse(gram, order)
    if inverse is None:
        return None

    # An entry of B'B has a rounding error of EPS times the weight of the rows under its B-spline.
    weights_under = np.zeros(n_splines)
    np.add.at(weights_under, active, moments[0, :, None])
    error = EPS * (weights_under * inverse.diagonal()).max()
    if not error < _LARGEST_ERROR:
        return None
    rank = n_splines + rows.width - 1
    if spline.is_natural:
        inverse = _restricted_inverse(inverse, spline.derivatives(2))
        rank -= 2
    fitted = np.einsum("ipa,iac->pci", pieces, (inverse @ right_sides)[active])

    # Second pass: factor the residuals.
    blocks = _sorted_blocks(x, rows, edges, order)
    factor = qr_factor((block.residuals(fitted) for block in blocks), rows.width)
    least_share = max(error / _LARGEST_ERROR, _LEAST_SHARE_LEFT)
    if not (np.abs(factor.diagonal()) > least_share * np.sqrt(squares)).all():
        return None
    rss = float(factor[-1, -1] ** 2)

    # Third pass. The spline's leverage b'(B'B)^-1 b is a polynomial in each interval.
    leverages = np.zeros_like(moments)
    interval_forms = pieces @ inverse[active_pairs] @ pieces.transpose(0, 2, 1)
    np.add.at(leverages, power_of_product, interval_forms.transpose(1, 2, 0))
    least_one_minus_h = max(_LEAST_IN_ERRORS * error, _LEAST_ONE_MINUS_H)
    blocks = _sorted_blocks(x, rows, edges, order)
    loss_sums = _loss_sums(blocks, fitted, factor, leverages, least_one_minus_h)
    if loss_sums is None:
        return None
    mean, mean_square = loss_sums / len(x)
    std_error = np.sqrt(max(mean_square - mean**2, 0) / (len(x) - 1))
    return rank, rss, rss * mean, rss * std_error


def _polynomial_pieces(spline: Spline, edges: Floats) -> tuple[Ints, Floats]:
    """The B-splines that are not zero in each interval, and their polynomials in t.

    The coefficients are by interval, power and B-spline. They are Taylor's, about the middle.
    """
    order = spline.degree + 1
    # Dividing by a power of 2 is exact, and keeps the derivatives in range.
    unit = 2 ** np.ceil(np.log2(np.ptp(edges)))
    knots = clamped(spline.knots, spline.degree) / unit
    edges = edges / unit
    first_active = np.searchsorted(knots, edges[:-1], "right") - order
    active = first_active[:, None] + np.arange(order)

    # B-splines that are `order` apart never overlap, so `order` sums of them hold them all.
    n_splines = len(knots) - order
    sums = BSpline(knots, np.eye(order)[np.arange(n_splines) % order], spline.degree)
    middles = (edges[1:] + edges[:-1]) / 2
    half_widths = np.diff(edges)[:, None] / 2
    pieces = np.empty((len(middles), order, order))
    for power in range(order):
        pieces[:, power] = sums(middles, power) * half_widths**power / math.factorial(power)
    return active, np.take_along_axis(pieces, active[:, None, :] % order, axis=2)


def _sorted_blocks(x: Floats, rows: Rows, edges: Floats, order: int) -> Iterator[_SortedBlock]:
    middles = (edges[1:] + edges[:-1]) / 2
    half_widths = np.diff(edges) / 2
    n_rows = max(_BLOCK_ENTRIES // (rows.width + order), _LEAST_BLOCK_ROWS)
    for part in slices(len(x), n_rows):
        block_x = x[part]
        counts = np.diff(np.searchsorted(block_x, edges[1:-1]), prepend=0, append=len(block_x))
        t = (block_x - middles.repeat(counts)) / half_widths.repeat(counts)
        powers = np.empty((order, len(t)))
        powers[0] = 1 if rows.root_weights is None else rows.root_weights[part]
        for power in range(1, order):
            np.multiply(powers[power - 1], t, out=powers[power])
        yield _SortedBlock(rows.take(part), np.flatnonzero(counts), counts[counts > 0], powers)


def _interval_sums(
    x: Floats, rows: Rows, edges: Floats, order: int
) -> tuple[Floats, Floats, Floats]:
    """Weighted sums by interval of t^p and of t^p times each column; and the columns' squares."""
    n_intervals = len(edges) - 1
    moments = np.zeros((2 * order - 1, n_intervals))
    products = np.zeros((order, rows.width, n_intervals))
    squares = np.zeros(rows.width)
    for block in _sorted_blocks(x, rows, edges, order):
        intervals = block.intervals
        moments[:, intervals] += [block.sums(power) for power in block.power_products()]
        products[:, :, intervals] += [block.sums(block.values * power) for power in block.powers]
        squares += squared_norms(block.values.T)
    return moments, products, squares


def _banded_inverse(gram: Floats, n_bands: int) -> Floats | None:
    """The inverse by Cholesky's method, or None if the matrix is singular or not finite."""
    bands = [np.pad(gram.diagonal(offset), (0, offset)) for offset in range(n_bands)]
    try:
        factor = linalg.cholesky_banded(bands, lower=True)
    except ValueError:
        return None
    return linalg.cho_solve_banded((factor, True), np.eye(len(gram)), check_finite=False)


def _restricted_inverse(inverse: Floats, constraints: Floats) -> Floats:
    """What takes the place of V = (B'B)^-1 under constraints C'b = 0: V - VC (C'VC)^-1 C'V."""
    constraints = constraints / np.linalg.norm(constraints, axis=0)
    left = constraints.T @ inverse
    return inverse - inverse @ constraints @ np.linalg.solve(left @ constraints, left)


def _loss_sums(
    blocks: Iterable[_SortedBlock],
    fitted: Floats,
    factor: Floats,
    leverages: Floats,
    least_one_minus_h: float,
) -> Floats | None:
    """The sums of the leave-one-out losses and of their squares, with the RSS as the unit.

    None if any row's 1 - h is not above `least_one_minus_h`.
    """
    to_basis = np.linalg.inv(factor).T
    sums = np.zeros(2)
    for block in blocks:
        # An orthonormal basis for the other columns, and last the residuals scaled to length 1.
        basis = to_basis @ block.residuals(fitted)
        one_minus_h = 1 - squared_norms(basis[:-1])
        for power, coefficients in zip(block.power_products(), leverages, strict=True):
            one_minus_h -= power * block.spread(coefficients)
        if not one_minus_h.min() > least_one_minus_h:
            return None
        losses = (basis[-1] / one_minus_h) ** 2
        sums += [losses.sum(), losses @ losses]
    return sums

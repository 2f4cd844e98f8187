"""B-splines on knots that may repeat (de Boor, A Practical Guide to Splines, 1978)."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

from .arrays import Floats
from .design import Columns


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


@dataclass(frozen=True)
class SplineModel:
    """A model as a spline in x and its other columns."""

    spline: Spline
    x: Floats
    others: Columns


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
    if len(x):
        nonzero = BSpline.design_matrix(x, clamped(knots, degree), degree, extrapolate=True).T
        # Each inner knot on the lower boundary has a B-spline of zeros, and those come first.
        first = np.count_nonzero(knots == knots[0]) - 1
        nonzero.toarray(out=columns[first : first + nonzero.shape[0]])
    return columns

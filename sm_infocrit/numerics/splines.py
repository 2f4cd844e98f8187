"""B-splines on knots that may repeat."""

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
        """Of each B-spline, at the two boundaries. Only the first and last few have any."""
        knots = clamped(self.knots, self.degree)
        count = len(knots) - self.degree - 1
        outer, derivatives = (
            np.unique(np.arange(-order - 1, order + 1) % count),
            np.zeros((count, 2)),
        )
        coefficients = np.equal.outer(np.arange(count), outer) * 1.0
        derivatives[outer] = BSpline(knots, coefficients, self.degree)(self.knots[[0, -1]], order).T
        return derivatives


@dataclass(frozen=True)
class SplineModel:
    """A model as a spline in x and its other columns."""

    spline: Spline
    x: Floats
    others: Columns


def clamped(knots: Floats, degree: int) -> Floats:
    """SciPy's knot vector. Inner knots on a boundary are left out, since their B-splines are zero."""
    inner = knots[(knots[0] < knots) & (knots < knots[-1])]
    return np.concatenate([[knots[0]] * (degree + 1), inner, [knots[-1]] * (degree + 1)])


def b_splines(knots: Floats, degree: int, x: Floats) -> Floats:
    """Every B-spline at `x`, one in each row. `knots` has each boundary once, and the end pieces go on past them."""
    columns = np.zeros((len(knots) - 1 + degree, len(x)))
    if len(x):
        active = BSpline.design_matrix(x, clamped(knots, degree), degree, extrapolate=True).T
        first = np.count_nonzero(knots == knots[0]) - 1
        active.toarray(out=columns[first : first + active.shape[0]])
    return columns

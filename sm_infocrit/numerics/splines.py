"""B-splines on knots that may repeat."""

import numpy as np
from scipy.interpolate import BSpline

from .arrays import Floats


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

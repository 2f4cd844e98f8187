"""`ns`: natural cubic splines, which go on as lines beyond their boundaries."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from ...data.values import Axis
from ...linalg.arrays import Bools, Floats
from ...linalg.splines import Spline, b_splines, clamped
from .basis import Basis, stands_for, stateless
from .bs import place_knots

_X = "The x of ns"


@dataclass(frozen=True)
class NaturalSplines(Basis):
    knots: Floats  # from the lower boundary to the upper, with the inner knots strictly between
    kind: str = field(default="numbers", hash=False)  # or the kind of times, as an `Axis` has it

    name = "ns"
    size = "df"
    default_sizes = range(1, 13)

    @classmethod
    def learn(cls, arguments: dict[str, Any], rows: Bools | None) -> "NaturalSplines":
        if arguments.get("df") is None and arguments.get("knots") is None:
            arguments = arguments | {"df": 1}
        axis = Axis(Axis.of(arguments["x"], _X).kind, 0)
        if axis.kind != "numbers":
            times = [name for name in arguments if name != "df" and arguments[name] is not None]
            arguments = arguments | {name: axis.measure(arguments[name], _X) for name in times}
        knots = place_knots("ns", arguments, rows, 1)
        # As in R 4.3 and later, a knot that ties put on a boundary moves an eighth of the way to
        # the next.
        distinct = np.unique(knots)
        inner = knots[1:-1]
        inner[inner == distinct[0]] = distinct[0] + (distinct[1] - distinct[0]) / 8
        inner[inner == distinct[-1]] = distinct[-1] - (distinct[-1] - distinct[-2]) / 8
        return cls(knots, axis.kind)

    @property
    def width(self) -> int:
        return len(self.knots) - 1

    def inputs(self, arguments: dict[str, Any]) -> Floats:
        return Axis(self.kind, 0).measure(arguments["x"], _X)[:, None]

    def columns(self, inputs: Floats) -> Floats:
        x = inputs[:, 0]
        inside = np.clip(x, self.knots[0], self.knots[-1])
        splines = b_splines(self.knots, 3, inside)
        beyond = x - inside
        if beyond.any():
            slopes = self.spline.derivatives(1)
            splines[:2] += np.outer(slopes[:2, 0], np.minimum(beyond, 0))
            splines[-2:] += np.outer(slopes[-2:, 1], np.maximum(beyond, 0))
        ends, mixtures = _without_curvature(tuple(self.knots.tolist()))
        splines[-len(mixtures) :] = mixtures @ splines[ends]
        return splines[3:]

    def spans(self, other: "NaturalSplines") -> bool:
        """Whether these columns and the constant span the other's, and no knots are tied."""
        knots = self.knots.tolist()
        others = other.knots.tolist()
        has_ties = len(set(knots)) < len(knots) or len(set(others)) < len(others)
        has_same_ends = knots[0] == others[0] and knots[-1] == others[-1]
        return has_same_ends and not has_ties and set(others) <= set(knots)

    def interpolate(self, values: Floats) -> Floats:
        """The coefficients, the constant's first, of the splines with these values at the knots."""
        at_knots = np.vstack([np.ones(len(self.knots)), self.columns(self.knots[:, None])])
        return np.asarray(np.linalg.solve(at_knots.T, values))

    def roughness(self, power: float) -> Floats:
        """The matrix D for which |Db|^2 is the roughness of the spline with coefficients b.

        That is the integral of its squared second derivative, with each interval between knots
        weighted by its width to some `power`. That lets a curve bend more where the rows are dense.
        At 3, each interval counts as if the knots were evenly spaced.
        """
        places = (self.knots - self.knots[0]) / np.ptp(self.knots)
        values = self.columns(self.knots[:, None]).T
        widths = np.diff(places)
        # The second derivative is a broken line, zero at the ends (Green and Silverman, 1994).
        bends = np.diff(np.diff(values, axis=0) / widths[:, None], axis=0)
        curvatures = np.linalg.solve(_integrals_of_products(widths), bends)
        weighted = _integrals_of_products(widths ** (1 + power))
        return np.linalg.cholesky(weighted).T @ curvatures

    def at_zero(self) -> Floats | None:
        if self.kind != "numbers":
            return np.full(self.width, np.nan)
        if not self.knots[0] < 0 <= self.knots[-1]:
            return None
        return self.columns(np.zeros((1, 1)))[:, 0]

    @property
    def spline(self) -> Spline:
        return Spline(self.knots, 3, True)


def _integrals_of_products(widths: Floats) -> Floats:
    """The Gram matrix of the broken lines that are 1 at one inner knot and 0 at the others."""
    beside = np.diag(widths[1:-1], 1) / 6
    return np.diag(widths[:-1] + widths[1:]) / 3 + beside + beside.T


@lru_cache(maxsize=1024)  # every block of rows needs it
def _without_curvature(knots: tuple[float, ...]) -> tuple[list[int], Floats]:
    """The B-splines that bend at a boundary, and their mixtures that do not, as R has them.

    R leaves out the first B-spline, for the intercept, and completes the QR decomposition of the
    others' second derivatives at the two boundaries.
    """
    edges = clamped(np.array(knots), 3)
    above_lower = (edges - knots[0]) / (knots[-1] - knots[0])
    below_upper = (knots[-1] - edges) / (knots[-1] - knots[0])
    count = len(edges) - 4
    curvatures = np.zeros((count, 2))
    curvatures[:3, 0] = _curvatures(above_lower[4], above_lower[5])
    curvatures[-3:, 1] = _curvatures(below_upper[-5], below_upper[-6])[::-1]
    ends = sorted({1, 2, count - 3, count - 2, count - 1})
    return ends, np.linalg.qr(curvatures[ends], "complete")[0].T[2:]


def _curvatures(first: float, second: float) -> list[float]:
    """At a boundary, a sixth of the second derivatives of the three B-splines nearest to it.

    `first` and `second` are the distances from the boundary to the next two knots.
    """
    return [1 / first**2, -1 / first**2 - 1 / (first * second), 1 / (first * second)]


@stands_for(NaturalSplines)
def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Floats:
    """R's natural cubic splines as a formula term, learnt at the fit and reused by `predict`.

    Parameters
    ----------
    x : array_like
        Numbers, dates, durations or periods. A missing value gives a missing row.
    df : int, optional
        The number of columns, from 1 (a line) to 1,000. The inner knots are then at quantiles of x.
    knots : array_like, optional
        The inner knots, in place of `df`.
    lower_bound, upper_bound : float, optional
        Beyond these the spline is a line. By default the range of x.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> from sm_infocrit import datasets, ns
    >>> smf.ols("y ~ ns(x, 4)", datasets.load_curve()).fit().params.size
    5
    """
    raise stateless("ns")

"""`ns`: natural cubic splines, which go on as lines beyond their boundaries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.values import as_numbers
from ...linalg.arrays import Bools, Floats
from ...linalg.splines import Spline, b_splines
from .basis import Basis, stands_for, stateless
from .bs import place_knots


@dataclass(frozen=True)
class NaturalSplines(Basis):
    knots: Floats  # from the lower boundary to the upper, with the inner knots strictly between

    name, size = "ns", "df"

    @classmethod
    def learn(cls, arguments: dict[str, Any], rows: Bools | None) -> "NaturalSplines":
        has_size = arguments.get("df") is not None or arguments.get("knots") is not None
        knots = place_knots("ns", arguments if has_size else arguments | {"df": 1}, rows, 1)
        distinct = np.unique(knots)
        # As in R 4.3 and later, a knot that ties put on a boundary moves an eighth of the way to
        # the next.
        inner = np.where(
            knots[1:-1] == distinct[0], distinct[0] + (distinct[1] - distinct[0]) / 8, knots[1:-1]
        )
        inner = np.where(
            inner == distinct[-1], distinct[-1] - (distinct[-1] - distinct[-2]) / 8, inner
        )
        return cls(np.concatenate([knots[:1], inner, knots[-1:]]))

    @property
    def width(self) -> int:
        return len(self.knots) - 1

    def inputs(self, arguments: dict[str, Any]) -> Floats:
        return as_numbers(arguments["x"], "The x of ns")[:, None]

    def columns(self, inputs: Floats) -> Floats:
        x, ends = inputs[:, 0], self.knots[[0, -1]]
        inside = np.clip(x, *ends)
        splines, slopes = b_splines(self.knots, 3, inside), self.spline.derivatives(1)
        splines[:2] += np.outer(slopes[:2, 0], np.minimum(x - inside, 0))
        splines[-2:] += np.outer(slopes[-2:, 1], np.maximum(x - inside, 0))
        # R's basis: the two Householder reflections that isolate the curvature at the ends, applied
        # to the rest.
        packed, factors = np.linalg.qr(self.spline.derivatives(2)[1:], "raw")
        splines = splines[1:]
        for j, (row, factor) in enumerate(zip(packed, factors, strict=True)):
            mirror = np.concatenate([[1], row[j + 1 :]])
            splines[j:] -= np.outer(factor * mirror, mirror @ splines[j:])
        return splines[2:]

    def at_zero(self) -> Floats | None:
        return self.columns(np.zeros((1, 1)))[:, 0] if self.knots[0] < 0 <= self.knots[-1] else None

    @property
    def spline(self) -> Spline:
        return Spline(self.knots, 3, True)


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
        Numbers. A missing value gives a missing row.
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

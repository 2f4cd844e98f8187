"""`bs`: patsy's B-splines, also for missing values, ties at a boundary and new x outside."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy

from ...arguments import whole_number
from ...data.values import as_numbers, refuse_infinite
from ...linalg.arrays import Bools, Floats
from ...linalg.splines import Spline, b_splines
from .basis import Basis, stands_for, stateless

MAX_DF = 1000
_MAX_DEGREE = 20  # far above use, where 3 is the rule


@dataclass(frozen=True)
class BSplines(Basis):
    knots: Floats  # from the lower boundary to the upper, each once, with the inner knots between
    degree: int
    has_intercept: bool

    name = "bs"
    size = "df"
    default_sizes = range(3, 13)

    @classmethod
    def learn(cls, arguments: dict[str, Any], rows: Bools | None) -> "BSplines":
        degree = whole_number(arguments.get("degree", 3), "The degree of bs", 0, _MAX_DEGREE)
        has_intercept = bool(arguments.get("include_intercept"))
        knots = place_knots("bs", arguments, rows, degree + has_intercept)
        return cls(knots, degree, has_intercept)

    @property
    def width(self) -> int:
        return len(self.knots) - 2 + self.degree + self.has_intercept

    def inputs(self, arguments: dict[str, Any]) -> Floats:
        x = as_numbers(arguments["x"], "The x of bs")
        if (x < self.knots[0]).any() or (x > self.knots[-1]).any():
            warnings.warn(
                f"Some x are outside the range of bs, {self.knots[0]:g} to {self.knots[-1]:g}. Its "
                "end pieces are extended there, which soon becomes unreliable; ns goes on as a "
                "line.",
                ExtrapolationWarning,
                stacklevel=2,
            )
        return x[:, None]

    def columns(self, inputs: Floats) -> Floats:
        splines = b_splines(self.knots, self.degree, inputs[:, 0])
        return splines if self.has_intercept else splines[1:]

    @property
    def spline(self) -> Spline:
        return Spline(self.knots, self.degree)

    def at_zero(self) -> Floats | None:
        return self.columns(np.zeros((1, 1)))[:, 0] if self.knots[0] < 0 <= self.knots[-1] else None


class ExtrapolationWarning(RuntimeWarning):
    """A spline is used outside the range that it was fitted on."""


def place_knots(name: str, arguments: dict[str, Any], rows: Bools | None, least_df: int) -> Floats:
    """The boundaries and the inner knots. `least_df` is the spline's width without inner knots."""
    x = as_numbers(arguments["x"], f"The x of {name}")
    if rows is not None:
        x = x[rows]
    x = np.sort(x)
    x = x[: np.searchsorted(x, np.nan)]  # missing values sort last
    refuse_infinite(x, f"The x of {name}")
    if not len(x):
        raise ValueError(f"The x of {name} is missing in all rows. Check the column.")

    low = arguments.get("lower_bound")
    if low is None:
        low = x[0]
    high = arguments.get("upper_bound")
    if high is None:
        high = x[-1]
    if not low < high:
        raise ValueError(
            f"{name} needs an x that varies between its bounds, but they are {low:g} and {high:g}."
        )

    df = arguments.get("df")
    inner: Any = arguments.get("knots")
    if df is None and inner is None:
        raise ValueError(f"{name} needs df= or knots=.")
    if df is not None:
        n_inner = _n_inner_knots(name, df, least_df)
        if inner is None:
            inside = x[np.searchsorted(x, low) : np.searchsorted(x, high, "right")]
            inner = _even_quantiles(inside, n_inner)
        elif np.size(inner) != n_inner:
            raise ValueError(
                f"df={df} implies {n_inner} knots, but {np.size(inner)} are given. Give one or the "
                "other."
            )
    knots = np.concatenate([[low], np.sort(np.ravel(inner)), [high]]).astype(float)
    if not (np.diff(knots) >= 0).all():
        raise ValueError(f"The knots of {name} must lie between its bounds, {low:g} and {high:g}.")
    return knots


def _n_inner_knots(name: str, df: Any, least_df: int) -> int:
    if df == int(df):
        df = int(df)
    n_inner = whole_number(df, f"df of {name}", 0, MAX_DF) - least_df
    if n_inner < 0:
        raise ValueError(f"df={df} is too small for this {name}; it must be at least {least_df}.")
    return n_inner


def _even_quantiles(ordered: Floats, count: int) -> Floats:
    """R's default quantiles at 1 / (count + 1), 2 / (count + 1), ..., exact where they are data."""
    below, remainder = np.divmod(np.arange(1, count + 1) * (len(ordered) - 1), count + 1)
    above = below + (remainder > 0)
    return ordered[below] + remainder / (count + 1) * (ordered[above] - ordered[below])


@stands_for(BSplines, patsy.bs)
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Floats:
    """R's B-splines as a formula term, learnt at the fit and reused by `predict`.

    Selections always use this one. In your own `smf.ols`, import it by this bare name to replace
    patsy's, which fails on missing values and new x outside the range, and fits badly where x is
    top-coded.

    Parameters
    ----------
    x : array_like
        Numbers. A missing value gives a missing row; one outside the bounds is extrapolated, with a
        warning.
    df : int, optional
        The number of columns, up to 1,000. The inner knots are then at quantiles of x.
    knots : array_like, optional
        The inner knots, in place of `df`.
    degree : int, default 3
    include_intercept : bool, default False
        Keep the first B-spline, so that the columns span the constant.
    lower_bound, upper_bound : float, optional
        By default the range of x.

    Returns
    -------
    ndarray

    Notes
    -----
    With knots t, B[i, 0] is 1 on [t[i], t[i+1]) and 0 elsewhere, and B[i, k] is
    w[i, k] B[i, k-1] + (1 - w[i+1, k]) B[i+1, k-1], where w[i, k] = (x - t[i]) / (t[i+k] - t[i]).
    Each bound counts as `degree` + 1 knots.

    References
    ----------
    de Boor (1978), A Practical Guide to Splines.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> from sm_infocrit import bs, datasets
    >>> smf.ols("y ~ bs(x, df=5)", datasets.load_curve()).fit().params.size
    6
    """
    raise stateless("bs")

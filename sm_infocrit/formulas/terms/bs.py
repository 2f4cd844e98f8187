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


@dataclass(frozen=True)
class BSplines(Basis):
    knots: Floats  # from the lower boundary to the upper, each once, with the inner knots between
    degree: int
    has_intercept: bool

    name, size = "bs", "df"

    @classmethod
    def learn(cls, arguments: dict[str, Any], rows: Bools | None) -> "BSplines":
        degree = whole_number(arguments.get("degree", 3), "The degree of bs", 0, 20)
        has_intercept = bool(arguments.get("include_intercept"))
        return cls(
            place_knots("bs", arguments, rows, degree + has_intercept), degree, has_intercept
        )

    @property
    def width(self) -> int:
        return len(self.knots) - 2 + self.degree + self.has_intercept

    def inputs(self, arguments: dict[str, Any]) -> Floats:
        x = as_numbers(arguments["x"], "The x of bs")
        if (
            np.fmin.reduce(x, initial=np.inf) < self.knots[0]
            or np.fmax.reduce(x, initial=-np.inf) > self.knots[-1]
        ):
            warnings.warn(
                f"Some x are outside the range of bs, {self.knots[0]:g} to {self.knots[-1]:g}. Its "
                "end pieces are extended there, which soon becomes unreliable; ns goes on as a "
                "line.",
                ExtrapolationWarning,
                stacklevel=2,
            )
        return x[:, None]

    def columns(self, inputs: Floats) -> Floats:
        return b_splines(self.knots, self.degree, inputs[:, 0])[1 - self.has_intercept :]

    @property
    def spline(self) -> Spline:
        return Spline(self.knots, self.degree)

    def at_zero(self) -> Floats | None:
        return self.columns(np.zeros((1, 1)))[:, 0] if self.knots[0] < 0 <= self.knots[-1] else None


class ExtrapolationWarning(RuntimeWarning):
    """A spline is used outside the range that it was fitted on."""


def place_knots(name: str, arguments: dict[str, Any], rows: Bools | None, least_df: int) -> Floats:
    """The boundaries and the inner knots, which `df` puts at quantiles of x, as R does."""
    x = as_numbers(arguments["x"], f"The x of {name}")
    x = np.sort(x if rows is None else x[rows])
    x = x[: np.searchsorted(x, np.nan)]
    refuse_infinite(x, f"The x of {name}")
    if not len(x):
        raise ValueError(f"The x of {name} is missing in all rows. Check the column.")
    df, inner, low, high = (
        arguments.get(key) for key in ("df", "knots", "lower_bound", "upper_bound")
    )
    low, high = x[0] if low is None else low, x[-1] if high is None else high
    if not low < high:
        raise ValueError(
            f"{name} needs an x that varies between its bounds, but they are {low:g} and {high:g}."
        )
    if df is not None:
        count = (
            whole_number(int(df) if df == int(df) else df, f"df of {name}", 0, MAX_DF) - least_df
        )
        if count < 0:
            raise ValueError(
                f"df={df} is too small for this {name}; it must be at least {least_df}."
            )
        if inner is None:
            x = x[np.searchsorted(x, low) : np.searchsorted(x, high, "right")]
            below, share = np.divmod(np.arange(1, count + 1) * (len(x) - 1), count + 1)
            inner = x[below] + share / (count + 1) * (x[below + (share > 0)] - x[below])
        elif np.size(inner) != count:
            raise ValueError(
                f"df={df} implies {count} knots, but {np.size(inner)} are given. Give one or the "
                "other."
            )
    elif inner is None:
        raise ValueError(f"{name} needs df= or knots=.")
    knots = np.concatenate([[low], np.sort(np.ravel(inner)), [high]]).astype(float)
    if not (np.diff(knots) >= 0).all():
        raise ValueError(f"The knots of {name} must lie between its bounds, {low:g} and {high:g}.")
    return knots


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

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> from sm_infocrit import bs, datasets
    >>> smf.ols("y ~ bs(x, df=5)", datasets.load_curve()).fit().params.size
    6
    """
    raise stateless("bs")

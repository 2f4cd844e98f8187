"""`poly` for formulas and `PolynomialBasis` for arrays."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import whole_number
from ..data.axis import Axis
from ..data.values import as_column, refuse_infinite
from ..numerics.arrays import Bools, Floats
from ..numerics.polynomial import NewtonBasis
from .engine import require_patsy

MAX_DEGREE = 100
_X = "The x of a polynomial"


def checked_degree(degree: Any) -> int:
    return whole_number(degree, "The degree of a polynomial", 0, MAX_DEGREE)


def too_few_distinct(what: str, degree: int, n_distinct: int) -> ValueError:
    remedy = f"Use a degree of at most {n_distinct - 1}." if n_distinct > 1 else "Use a variable that varies."
    return ValueError(
        f"{what} needs {degree + 1} distinct values for degree {degree}, but the rows fitted have {n_distinct}. "
        f"{remedy}"
    )


def refuse_raw_times(axis: Axis) -> None:
    if axis.kind != "numbers":
        raise ValueError(f"raw=True needs numbers, not {axis.kind}. Leave it out and call raw_coefficients on the fit.")


class PolynomialBasis:
    """R's orthonormal polynomials, learnt from `x` and then callable on any values.

    Parameters
    ----------
    x : array_like
        Numbers, dates, durations or periods. Missing values are ignored.
    degree : int
        From 0 to 100, and below the number of distinct values.

    See Also
    --------
    poly : The same inside a formula.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> basis = ic.PolynomialBasis([1, 2, 3, 4, 5], 2)
    >>> basis([1, 6]).round(4)
    array([[-0.6325,  0.5345],
           [ 0.9487,  1.8708]])
    """

    def __init__(self, x: Any, degree: int) -> None:
        self.degree = checked_degree(degree)
        self._axis = Axis.of(x, _X)
        numbers = self._axis.measure(x, _X)
        refuse_infinite(numbers, _X)
        numbers = numbers[~np.isnan(numbers)]
        if not len(numbers):
            raise ValueError(f"{_X} is missing in all rows. Check the column.")
        self._newton = NewtonBasis.learn(numbers, self.degree)
        if self._newton.degree < self.degree:
            raise too_few_distinct(_X, self.degree, self._newton.degree + 1)
        self._orthonormalizer = self._newton.orthonormalizer(numbers)

    def __call__(self, x: Any) -> Floats:
        """Evaluate the basis: a row for each value of `x`, NaN where it is missing, and `degree` columns."""
        numbers = self._axis.measure(x, _X)
        return (self._orthonormalizer[1:].T @ self._newton(numbers)).T + self._orthonormalizer[0]

    def __repr__(self) -> str:
        return f"<PolynomialBasis of degree {self.degree} in {self._axis.kind}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self._axis), **vars(self._newton), "orthonormalizer": self._orthonormalizer}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._axis = Axis(state["kind"], state["origin"])
        self._newton = NewtonBasis(state["points"], state["scales"])
        self._orthonormalizer, self.degree = state["orthonormalizer"], self._newton.degree


class Poly:
    """patsy's stateful-transform protocol for `poly`."""

    def __init__(self, rows: Bools | None = None) -> None:
        self.basis: PolynomialBasis | None = None  # None for raw powers
        self._rows = rows  # learn from these alone
        self._chunks: list[Any] = []

    def memorize_chunk(self, x: Any, degree: int, raw: bool = False) -> None:
        self.degree, self.raw = checked_degree(degree), raw
        self._chunks.append(as_column(x, _X))

    def memorize_finish(self) -> None:
        x = self._chunks[0] if len(self._chunks) == 1 else pd.concat(self._chunks)
        if self.raw:
            refuse_raw_times(Axis.of(x, _X))
        else:
            self.basis = PolynomialBasis(x if self._rows is None else x[self._rows], self.degree)
        self._rows, self._chunks = None, []

    def transform(self, x: Any, degree: int, raw: bool = False) -> Floats:
        if self.basis is None:
            return Axis("numbers", 0).measure(x, _X)[:, None] ** np.arange(1, self.degree + 1)
        return self.basis(x)

    def powers(self, center: Any) -> Floats:
        """Column j holds the coefficients of the term's column j in rising powers of x - `center`; dates in days."""
        axis = self.basis._axis if self.basis else Axis("numbers", 0)
        if axis.kind.startswith(("dates", "periods")) and isinstance(center, Real):
            raise ValueError(f"The polynomial is in {axis.kind}, so center must be one too, such as the first.")
        if axis.kind.startswith("dates") and isinstance(center, str):
            center = pd.Timestamp(center)
        if axis.kind == "durations" and center == 0:
            center = pd.Timedelta(0)
        position = axis.measure([center], "center")[0]
        if not np.isfinite(position):
            raise ValueError(f"center must be finite, not {center!r}.")
        if self.basis is None:
            return NewtonBasis(np.zeros(self.degree), np.ones(self.degree)).powers(position)[:, 1:]
        unit = 86400.0 if axis.kind.startswith(("dates", "durations")) else 1.0
        newton = NewtonBasis(self.basis._newton.points / unit, self.basis._newton.scales / unit)
        return newton.powers(position / unit) @ self.basis._orthonormalizer


def poly(x: Any, degree: int, raw: bool = False) -> Floats:
    """R's orthonormal polynomials as a formula term, learnt at the fit and reused by `predict`.

    Import it by this bare name. patsy keeps no state for a dotted call such as ``ic.poly(x, 2)``, nor outside
    a formula, so both raise; use `PolynomialBasis` there.

    Parameters
    ----------
    x : array_like
        Numbers, dates, durations or periods. A missing value gives a missing row.
    degree : int
        From 0 (no columns) to 100, and below the number of distinct values.
    raw : bool, default False
        Plain powers of x, which statsmodels fits badly when x is far from zero.

    Returns
    -------
    ndarray
        `degree` columns.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> from sm_infocrit import datasets, poly
    >>> fit = smf.ols("y ~ poly(x, 3)", datasets.load_curve()).fit()
    >>> round(float(fit.ssr / fit.nobs), 7)
    0.0001715
    """
    require_patsy()
    raise ValueError(
        "poly keeps its state only inside a formula and under its bare name, so this call would predict from a "
        "different basis. Write `from sm_infocrit import poly` and 'y ~ poly(x, 2)', or for arrays use "
        "sm_infocrit.PolynomialBasis(x, degree)."
    )


poly.__patsy_stateful_transform__ = Poly  # type: ignore[attr-defined]

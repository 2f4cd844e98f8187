"""`poly` for formulas and `PolynomialBasis` for arrays."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ...arguments import whole_number
from ...data.values import Axis, refuse_infinite
from ...linalg.arrays import Bools, Floats
from ...linalg.design import MAX_COLUMNS
from ...linalg.polynomial import NewtonBasis
from .basis import Basis, learn_whole, stands_for, stateless

MAX_DEGREE = 100
_X = "The x of a polynomial"
_SECONDS_A_DAY = 86400.0

# The forms of the columns. With a constant, all have the same span.
_NEWTON = "newton"  # quick and stable, for searching
_ORTHONORMAL = "orthonormal"  # R's
_POWERS = "powers"  # for raw=True
_NEWTON_TIMES_X = "newton times x"  # stable, and spans the powers also without a constant


@dataclass(frozen=True)
class Polynomials(Basis):
    """The products of polynomials in some variables, up to a total degree.

    Each tuple has an entry for each variable.
    """

    axes: tuple[tuple[str, int], ...]  # the kind and origin of an `Axis`
    degree: int
    raw: bool
    form: str = _NEWTON
    newtons: tuple[tuple[Floats, Floats], ...] = ()  # the points and scales of a `NewtonBasis`
    orthonormalizers: tuple[Floats, ...] = ()  # from the constant and Newton's columns to R's

    name = "poly"
    size = "degree"
    default_sizes = range(1, 16)
    nests = True
    polynomial = True

    @classmethod
    def bind(cls, positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """As in R, the last argument but `raw` is the degree, unless that is named."""
        rest = list(positional)
        named = dict(keywords)
        if len(rest) > 2 and _is_truth_value(rest[-1]):
            named["raw"] = rest.pop()
        if "degree" not in named and len(rest) > 1:
            named["degree"] = rest.pop()
        if "degree" not in named:
            raise TypeError("poly needs a degree, as in poly(x, 2) or poly(a, b, degree=2).")
        return {"others": ()} | super().bind(rest, named)

    @classmethod
    def variables(cls, arguments: dict[str, Any]) -> list[Any]:
        return [arguments["x"], *arguments.get("others", ())]

    @classmethod
    def learn(cls, arguments: dict[str, Any], rows: Bools | None) -> "Polynomials":
        raw = bool(arguments.get("raw"))
        axes = []
        for x in cls.variables(arguments):
            axis = Axis.of(x, _name(x))
            if raw and axis.kind != "numbers":
                raise ValueError(
                    f"raw=True needs numbers, not {axis.kind}. Leave it out and call "
                    "raw_coefficients on the fit."
                )
            axes.append((axis.kind, axis.origin))
        basis = cls(tuple(axes), cls.cover([arguments["degree"]]), raw)
        if basis.width > MAX_COLUMNS:
            raise ValueError(
                f"It has {basis.width:,} columns; the limit is {MAX_COLUMNS:,}. Lower the degree."
            )
        return basis

    def inputs(self, arguments: dict[str, Any]) -> Floats:
        inputs = [
            Axis(*axis).measure(x, _name(x))
            for axis, x in zip(self.axes, self.variables(arguments), strict=True)
        ]
        if len(inputs) == 1:
            return inputs[0][:, None]  # without a copy
        return np.column_stack(inputs)

    def settle(self, inputs: Floats) -> "Polynomials":
        """Learn Newton's basis, up to the degree that the distinct values allow."""
        refuse_infinite(inputs, _X)
        learnt = [NewtonBasis.learn(x, self.degree) for x in inputs.T]
        degree = min(newton.degree for newton in learnt)
        newtons = tuple((newton.points[:degree], newton.scales[:degree]) for newton in learnt)
        return replace(self, degree=degree, newtons=newtons)

    def reported(self, inputs: Floats, span_only: bool = False) -> "Polynomials":
        if self.raw and span_only and len(self.axes) == 1:
            return replace(self, form=_NEWTON_TIMES_X)
        if self.raw:
            return replace(self, form=_POWERS)
        if self.form == _ORTHONORMAL:
            return self
        matrices = [
            NewtonBasis(*newton).orthonormalizer(x)
            for newton, x in zip(self.newtons, inputs.T, strict=True)
        ]
        return replace(self, form=_ORTHONORMAL, orthonormalizers=tuple(matrices))

    @property
    def is_same_on_any_rows(self) -> bool:
        return self.form != _ORTHONORMAL

    @property
    def width(self) -> int:
        return math.comb(self.degree + len(self.axes), self.degree) - 1

    def columns(self, inputs: Floats) -> Floats:
        if len(self.axes) == 1:
            return self._columns_of_one(0, inputs[:, 0])
        exponents = np.reshape(self._exponents, (-1, len(self.axes)))
        columns = np.ones((self.width, len(inputs)))
        for variable, x in enumerate(inputs.T):
            degrees = exponents[:, variable]
            is_used = degrees > 0
            columns[is_used] *= self._columns_of_one(variable, x)[degrees[is_used] - 1]
        return columns

    def _columns_of_one(self, variable: int, x: Floats) -> Floats:
        """Degrees 1 and up in one variable."""
        _, origin = self.axes[variable]
        if self.form == _POWERS:
            return np.power(x + origin, np.arange(1, self.degree + 1)[:, None])
        columns = NewtonBasis(*self.newtons[variable])(x)
        if self.form == _ORTHONORMAL:
            matrix = self.orthonormalizers[variable]
            return matrix[1:].T @ columns + matrix[0, :, None]
        if self.form == _NEWTON_TIMES_X:
            one_degree_lower = np.vstack([np.ones(len(x)), columns])[:-1]
            return one_degree_lower * (x + origin)
        return columns

    @property
    def _exponents(self) -> list[tuple[int, ...]]:
        """For each column, its degree in each variable."""
        return _exponents(len(self.axes), self.degree)[1:]

    # Lower degrees.

    @classmethod
    def cover(cls, sizes: Sequence[Any]) -> int:
        return max(
            whole_number(size, "The degree of a polynomial", 0, MAX_DEGREE) for size in sizes
        )

    def allows(self, size: Any) -> bool:
        return bool(size <= self.degree)

    def positions(self, size: Any, code: str) -> Sequence[int]:
        if not self.allows(size):
            remedy = f"Use a degree of at most {self.degree}."
            if self.degree == 0:
                remedy = "Use a variable that varies."
            raise ValueError(
                f"{code} needs {size + 1} distinct values for degree {size}, but the rows fitted "
                f"have {self.degree + 1}. {remedy}"
            )
        if len(self.axes) == 1:
            return range(size)
        return [j for j, degrees in enumerate(self._exponents) if sum(degrees) <= size]

    def part(self, size: Any) -> "Polynomials":
        newtons = tuple((points[:size], scales[:size]) for points, scales in self.newtons)
        matrices = tuple(matrix[: size + 1, :size] for matrix in self.orthonormalizers)
        return Polynomials(self.axes, size, self.raw, self.form, newtons, matrices)

    # The columns as plain powers.

    def powers(self, centers: Sequence[Any]) -> tuple[Floats, list[tuple[int, ...]]]:
        exponents = np.array([(0,) * len(self.axes), *self._exponents])
        matrix = np.ones((self.width + 1, self.width + 1))
        for variable, center in enumerate(centers):
            degrees = exponents[:, variable]
            matrix *= self._powers_of_one(variable, center)[np.ix_(degrees, degrees)]
        return matrix[:, 1:], self._exponents

    def at_zero(self) -> Floats:
        if any(_has_no_zero(kind) for kind, _ in self.axes):
            return np.full(self.width, np.nan)
        coefficients, _ = self.powers([0] * len(self.axes))
        return coefficients[0]

    def _powers_of_one(self, variable: int, center: Any) -> Floats:
        """Column j holds degree j in rising powers of x - `center`; dates count in days."""
        if self.raw:
            plain_powers = NewtonBasis(np.zeros(self.degree), np.ones(self.degree))
            return plain_powers.powers(_position(center, Axis("numbers", 0)))
        axis = Axis(*self.axes[variable])
        unit = _SECONDS_A_DAY if axis.kind.startswith(("dates", "durations")) else 1.0
        points, scales = self.newtons[variable]
        powers = NewtonBasis(points / unit, scales / unit).powers(_position(center, axis) / unit)
        return np.column_stack([powers[:, 0], powers @ self.orthonormalizers[variable]])


def _position(center: Any, axis: Axis) -> float:
    """Where a user's `center` lies on an axis."""
    if _has_no_zero(axis.kind) and isinstance(center, Real):
        raise ValueError(
            f"The polynomial is in {axis.kind}, so center must be one too, such as the first."
        )
    if axis.kind.startswith("dates") and isinstance(center, str):
        center = pd.Timestamp(center)
    if axis.kind == "durations" and center == 0:
        center = pd.Timedelta(0)
    position = float(axis.measure([center], "center")[0])
    if not np.isfinite(position):
        raise ValueError(f"center must be finite, not {center!r}.")
    return position


def _has_no_zero(kind: str) -> bool:
    return kind.startswith(("dates", "periods"))


def _is_truth_value(argument: Any) -> bool:
    if isinstance(argument, ast.Constant):
        argument = argument.value
    return isinstance(argument, bool | np.bool_)


def _name(x: Any) -> str:
    return str(getattr(x, "name", None) or _X)


@lru_cache(maxsize=256)
def _exponents(n_variables: int, degree: int) -> list[tuple[int, ...]]:
    """The exponents that sum to at most `degree`, in R's order: the first varies fastest."""
    if not n_variables:
        return [()]
    exponents = []
    for last in range(degree + 1):
        for rest in _exponents(n_variables - 1, degree - last):
            exponents.append((*rest, last))
    return exponents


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
        self._basis: Any = learn_whole(Polynomials, {"x": x, "degree": degree})

    @property
    def degree(self) -> int:
        return int(self._basis.degree)

    def __call__(self, x: Any) -> Floats:
        """Evaluate the basis: `degree` columns, and a row for each `x`, NaN where missing."""
        return np.asarray(self._basis({"x": x}))

    def __repr__(self) -> str:
        kind, _ = self._basis.axes[0]
        return f"<PolynomialBasis of degree {self.degree} in {kind}>"

    def __getstate__(self) -> dict[str, Any]:
        kind, origin = self._basis.axes[0]
        points, scales = self._basis.newtons[0]
        return {
            "kind": kind,
            "origin": origin,
            "points": points,
            "scales": scales,
            "orthonormalizer": self._basis.orthonormalizers[0],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._basis = stored_polynomials(state)


def stored_polynomials(state: dict[str, Any]) -> Polynomials:
    """The orthonormal polynomials in one variable that a `PolynomialBasis` stored."""
    return Polynomials(
        axes=((state["kind"], state["origin"]),),
        degree=len(state["points"]),
        raw=False,
        form=_ORTHONORMAL,
        newtons=((state["points"], state["scales"]),),
        orthonormalizers=(state["orthonormalizer"],),
    )


@stands_for(Polynomials)
def poly(x: Any, *others: Any, degree: int | None = None, raw: bool = False) -> Floats:
    """R's orthonormal polynomials as a formula term, learnt at the fit and reused by `predict`.

    Import it by this bare name. patsy keeps no state for a dotted call such as ``ic.poly(x, 2)``,
    nor outside a formula, so both raise; use `PolynomialBasis` there.

    Parameters
    ----------
    x : array_like
        Numbers, dates, durations or periods. A missing value gives a missing row.
    *others : array_like
        More variables, which give all the products up to the total degree: ``poly(a, b,
        degree=2)``.
    degree : int
        From 0 (no columns) to 100, and below the number of distinct values. As the last argument it
        needs no name.
    raw : bool, default False
        Plain powers of x, which statsmodels fits badly when x is far from zero.

    Returns
    -------
    ndarray
        For one variable, `degree` columns.

    Notes
    -----
    Column j is the polynomial p_j of degree j for which the sum of p_j(x_i) p_k(x_i) over the rows
    is 1 if j = k and 0 otherwise, with p_0 constant. This is Gram-Schmidt on 1, x, x**2, ..., but
    it is computed from a Newton basis, which keeps its digits at high degrees.

    References
    ----------
    Chambers and Hastie (1992), Statistical Models in S.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> from sm_infocrit import datasets, poly
    >>> fit = smf.ols("y ~ poly(x, 3)", datasets.load_curve()).fit()
    >>> round(float(fit.ssr / fit.nobs), 7)
    0.0001715
    """
    raise stateless("poly", ", or for arrays use sm_infocrit.PolynomialBasis(x, degree)")

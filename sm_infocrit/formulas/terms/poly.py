"""`poly` for formulas and `PolynomialBasis` for arrays."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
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


@dataclass(frozen=True)
class Polynomials(Basis):
    """Each tuple has an entry for each variable."""

    axes: tuple[tuple[str, int], ...]
    degree: int
    raw: bool
    form: str = (
        "newton"  # which is quick and stable; or "orthonormal", "powers", or "newton times x"
    )
    newtons: tuple[tuple[Floats, Floats], ...] = ()
    orthonormalizers: tuple[Floats, ...] = ()

    name, size, nests, default_sizes, polynomial = "poly", "degree", True, range(1, 16), True

    @classmethod
    def bind(cls, positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """As in R, the last argument but `raw` is the degree, unless that is named."""
        rest, named = list(positional), dict(keywords)
        last = rest[-1] if rest else None
        if len(rest) > 2 and isinstance(
            last.value if isinstance(last, ast.Constant) else last, bool | np.bool_
        ):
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
        axes, raw = (
            [Axis.of(x, _name(x)) for x in cls.variables(arguments)],
            bool(arguments.get("raw")),
        )
        if raw and (times := [axis.kind for axis in axes if axis.kind != "numbers"]):
            raise ValueError(
                f"raw=True needs numbers, not {times[0]}. Leave it out and call raw_coefficients "
                "on the fit."
            )
        basis = cls(tuple(map(astuple, axes)), cls.cover([arguments["degree"]]), raw)
        if basis.width > MAX_COLUMNS:
            raise ValueError(
                f"It has {basis.width:,} columns; the limit is {MAX_COLUMNS:,}. Lower the degree."
            )
        return basis

    @classmethod
    def cover(cls, sizes: Sequence[Any]) -> int:
        return max(
            whole_number(size, "The degree of a polynomial", 0, MAX_DEGREE) for size in sizes
        )

    def inputs(self, arguments: dict[str, Any]) -> Floats:
        inputs = [
            Axis(*axis).measure(x, _name(x))
            for axis, x in zip(self.axes, self.variables(arguments), strict=True)
        ]
        return inputs[0][:, None] if len(inputs) == 1 else np.column_stack(inputs)

    def settle(self, inputs: Floats) -> "Polynomials":
        refuse_infinite(inputs, _X)
        newtons = [NewtonBasis.learn(x, self.degree) for x in inputs.T]
        most = min(newton.degree for newton in newtons)
        return replace(
            self, degree=most, newtons=tuple((n.points[:most], n.scales[:most]) for n in newtons)
        )

    def allows(self, size: Any) -> bool:
        return bool(size <= self.degree)

    def positions(self, size: Any, code: str) -> Sequence[int]:
        if not self.allows(size):
            remedy = (
                f"Use a degree of at most {self.degree}."
                if self.degree
                else "Use a variable that varies."
            )
            raise ValueError(
                f"{code} needs {size + 1} distinct values for degree {size}, but the rows fitted "
                f"have {self.degree + 1}. {remedy}"
            )
        return (
            range(size)
            if len(self.axes) == 1
            else [j for j, own in enumerate(self._exponents) if sum(own) <= size]
        )

    def part(self, size: Any) -> "Polynomials":
        newtons = tuple((points[:size], scales[:size]) for points, scales in self.newtons)
        cut = tuple(matrix[: size + 1, :size] for matrix in self.orthonormalizers)
        return Polynomials(self.axes, size, self.raw, self.form, newtons, cut)

    def reported(self, inputs: Floats, span_only: bool = False) -> "Polynomials":
        if self.raw:
            return replace(
                self, form="newton times x" if span_only and len(self.axes) == 1 else "powers"
            )
        if self.form == "orthonormal":
            return self
        matrices = (
            NewtonBasis(*newton).orthonormalizer(x)
            for newton, x in zip(self.newtons, inputs.T, strict=True)
        )
        return replace(self, form="orthonormal", orthonormalizers=tuple(matrices))

    @property
    def is_same_on_any_rows(self) -> bool:
        return self.form != "orthonormal"

    @property
    def width(self) -> int:
        return math.comb(self.degree + len(self.axes), self.degree) - 1

    def columns(self, inputs: Floats) -> Floats:
        parts = [self._of_one(variable, x) for variable, x in enumerate(inputs.T)]
        if len(parts) == 1:
            return parts[0]
        columns = np.ones((self.width, len(inputs)))
        for part, powers in zip(
            parts, np.reshape(self._exponents, (-1, len(parts))).T, strict=True
        ):
            columns[powers > 0] *= part[powers[powers > 0] - 1]
        return columns

    def powers(self, centers: Sequence[Any]) -> tuple[Floats, list[tuple[int, ...]]]:
        exponents = np.array([(0,) * len(self.axes), *self._exponents])
        matrix = np.ones((self.width + 1, self.width + 1))
        for variable, (center, own) in enumerate(zip(centers, exponents.T, strict=True)):
            matrix *= self._powers_of_one(variable, center)[np.ix_(own, own)]
        return matrix[:, 1:], self._exponents

    def at_zero(self) -> Floats:
        if any(kind.startswith(("dates", "periods")) for kind, _ in self.axes):
            return np.full(self.width, np.nan)
        return self.powers([0] * len(self.axes))[0][0]

    @property
    def _exponents(self) -> list[tuple[int, ...]]:
        return _exponents(len(self.axes), self.degree)[1:]

    def _of_one(self, variable: int, x: Floats) -> Floats:
        origin = self.axes[variable][1]
        if self.form == "powers":
            return np.power(x + origin, np.arange(1, self.degree + 1)[:, None])
        columns = NewtonBasis(*self.newtons[variable])(x)
        if self.form == "orthonormal":
            matrix = self.orthonormalizers[variable]
            return matrix[1:].T @ columns + matrix[0, :, None]
        return (
            columns
            if self.form == "newton"
            else np.vstack([np.ones(len(x)), columns])[:-1] * (x + origin)
        )

    def _powers_of_one(self, variable: int, center: Any) -> Floats:
        """Column j holds degree j in rising powers of x - `center`; dates count in days."""
        axis = Axis("numbers", 0) if self.raw else Axis(*self.axes[variable])
        if axis.kind.startswith(("dates", "periods")) and isinstance(center, Real):
            raise ValueError(
                f"The polynomial is in {axis.kind}, so center must be one too, such as the first."
            )
        if axis.kind.startswith("dates") and isinstance(center, str):
            center = pd.Timestamp(center)
        if axis.kind == "durations" and center == 0:
            center = pd.Timedelta(0)
        position = axis.measure([center], "center")[0]
        if not np.isfinite(position):
            raise ValueError(f"center must be finite, not {center!r}.")
        if self.raw:
            return NewtonBasis(np.zeros(self.degree), np.ones(self.degree)).powers(position)
        unit = 86400.0 if axis.kind.startswith(("dates", "durations")) else 1.0
        powers = NewtonBasis(*(part / unit for part in self.newtons[variable])).powers(
            position / unit
        )
        return np.column_stack([powers[:, 0], powers @ self.orthonormalizers[variable]])


def _name(x: Any) -> str:
    return str(getattr(x, "name", None) or _X)


@lru_cache(maxsize=256)
def _exponents(n_variables: int, degree: int) -> list[tuple[int, ...]]:
    """Those that sum to at most `degree`, in R's order: the first varies fastest."""
    if not n_variables:
        return [()]
    return [
        (*rest, last)
        for last in range(degree + 1)
        for rest in _exponents(n_variables - 1, degree - last)
    ]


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
        return f"<PolynomialBasis of degree {self.degree} in {self._basis.axes[0][0]}>"

    def __getstate__(self) -> dict[str, Any]:
        ((kind, origin),), ((points, scales),) = self._basis.axes, self._basis.newtons
        (matrix,) = self._basis.orthonormalizers
        return {
            "kind": kind,
            "origin": origin,
            "points": points,
            "scales": scales,
            "orthonormalizer": matrix,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._basis = stored_polynomials(state)


def stored_polynomials(state: dict[str, Any]) -> Polynomials:
    axes, newtons = ((state["kind"], state["origin"]),), ((state["points"], state["scales"]),)
    return Polynomials(
        axes, len(state["points"]), False, "orthonormal", newtons, (state["orthonormalizer"],)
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

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> from sm_infocrit import datasets, poly
    >>> fit = smf.ols("y ~ poly(x, 3)", datasets.load_curve()).fit()
    >>> round(float(fit.ssr / fit.nobs), 7)
    0.0001715
    """
    raise stateless("poly", ", or for arrays use sm_infocrit.PolynomialBasis(x, degree)")

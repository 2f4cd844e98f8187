"""Evaluated factors as sources of columns: numbers, levels, or a polynomial built block by block."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.contrasts import code_contrast_matrix
from patsy.util import SortAnythingKey

from ..data.axis import Axis
from ..data.values import as_column, as_numbers, refuse_disguised_numbers, refuse_infinite
from ..numerics.arrays import Bools, Floats, Ints, RowIndex
from ..numerics.polynomial import NewtonBasis
from .factor import CategoricalBox, Factor
from .polynomial import refuse_raw_times


class Source:
    """Made on all rows, then restricted to the sample. `block(rows)[j]` is column j on some rows of that."""

    def __init__(self, factor: Factor, value: Any) -> None:
        data = value.data if isinstance(value, CategoricalBox) else value
        if np.ndim(data) == 0:
            raise ValueError(
                f"{factor.code} is not a column of the data, and does not hold one value a row. Check the name."
            )
        self.factor = factor
        self.index = data.index if isinstance(data, pd.Series | pd.DataFrame) else None
        self.values = self._read(value)

    def _read(self, value: Any) -> Any:
        raise NotImplementedError

    def block(self, rows: RowIndex) -> Any:
        raise NotImplementedError

    def missing(self) -> Bools:
        missing = np.isnan(self.values)
        return missing if missing.ndim == 1 else missing.any(axis=1)

    def restrict(self, rows: Bools | slice) -> None:
        self.values = self.values[rows]
        refuse_infinite(self.values, self.factor.code)

    def reread(self, value: Any) -> None:
        """Hold the factor's value on other data, keeping what was learnt."""
        self.values = self._read(value)


class Numbers(Source):
    def _read(self, value: Any) -> Floats:
        if np.ndim(value) == 1:
            return as_numbers(value, self.factor.code)[:, None]
        matrix = np.asarray(
            value.apply(as_numbers, what=self.factor.code) if isinstance(value, pd.DataFrame) else value
        )
        if matrix.ndim > 2 or matrix.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.factor.code} must give a column or a matrix of numbers, not {matrix.dtype} of shape "
                f"{matrix.shape}."
            )
        return np.asarray(matrix, dtype=float)

    def block(self, rows: RowIndex) -> Floats:
        return self.values[rows].T


class Polynomial(Source):
    """`poly` of the factor. The Newton columns serve as they are where the model holds the term's margin."""

    def __init__(self, factor: Factor, value: Any, degree: int, raw: bool) -> None:
        self._axis = Axis.of(value, factor.code)
        if raw:
            refuse_raw_times(self._axis)
        super().__init__(factor, value)
        self.degree, self.raw, self.has_margin = degree, raw, True

    def _read(self, value: Any) -> Floats:
        return self._axis.measure(value, self.factor.code)

    def missing(self) -> Bools:
        return super().missing() & (self.degree > 0)

    def restrict(self, rows: Bools | slice) -> None:
        super().restrict(rows)
        self.newton = NewtonBasis.learn(self.values, self.degree)
        if not self.has_margin and not self.raw:
            self._orthonormalizer = self.newton.orthonormalizer(self.values)

    def block(self, rows: RowIndex) -> Floats:
        x = self.values[rows]
        columns = self.newton(x)
        if self.has_margin:
            return columns
        if self.raw:
            return np.vstack([np.ones(len(x)), columns]) * (x + self._axis.origin)
        return self._orthonormalizer[1:].T @ columns + self._orthonormalizer[0, :, None]


class Levels(Source):
    """Its columns are the dummies of the levels in the sample."""

    def __init__(self, factor: Factor, value: Any) -> None:
        self.contrast: Any = getattr(value, "contrast", None)
        self._declared = value.levels if isinstance(value, CategoricalBox) else None
        super().__init__(factor, value)

    def _read(self, value: Any) -> Ints:
        factor = self.factor
        if factor.levels is None and self._declared is not None:
            factor.levels = tuple(self._declared)
        if factor.levels is not None:
            return factor.level_codes(value)
        column = as_column(value.data if isinstance(value, CategoricalBox) else value, factor.code)
        if isinstance(column.dtype, pd.CategoricalDtype):
            factor.levels = tuple(column.cat.categories)
            return column.cat.codes.to_numpy(np.int64)
        try:
            codes, found = pd.factorize(column)
        except TypeError as error:
            raise TypeError(f"{factor.code} must hold a number or a label in each row; it has an {error}.") from None
        if not isinstance(value, CategoricalBox) and ".astype(" not in factor.code:
            if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
                raise ValueError(
                    f"{factor.code} holds times, which would become a dummy each. Write poly({factor.code}, 1) for a "
                    f"trend, or C({factor.code}) for the dummies."
                )
            refuse_disguised_numbers(found, np.bincount(codes[codes >= 0]), factor.code)
        levels = list(found)
        order = sorted(range(len(levels)), key=lambda code: SortAnythingKey(levels[code]))
        factor.levels = tuple(levels[code] for code in order)
        return np.append(np.argsort(order), -1).astype(np.int64)[codes]

    @property
    def levels(self) -> tuple[Any, ...]:
        assert self.factor.levels is not None
        return self.factor.levels

    def missing(self) -> Bools:
        return self.values < 0

    def restrict(self, rows: Bools | slice) -> None:
        self.values = self.values[rows]
        is_matrix = isinstance(self.contrast, patsy.ContrastMatrix) or np.ndim(self.contrast) > 0
        if self._declared is None and not is_matrix:
            levels, used = self.levels, np.bincount(self.values, minlength=len(self.levels)) > 0
            self.factor.levels, self.factor.unfitted_levels = (
                tuple(compress(levels, used)),
                tuple(compress(levels, ~used)),
            )
            self.values = (np.cumsum(used) - 1)[self.values]

    def coding(self, full: bool) -> patsy.ContrastMatrix:
        try:
            return code_contrast_matrix(full, self.levels, self.contrast, default=patsy.Treatment)
        except patsy.PatsyError as error:
            raise ValueError(f"{self.factor.code} cannot be coded on the rows fitted: {error.message}.") from error

    def block(self, rows: RowIndex) -> "_Dummies":
        return _Dummies(self.values[rows], np.arange(len(self.levels)))


class _Dummies:
    def __init__(self, codes: Ints, levels: Ints) -> None:
        self._codes, self._levels = codes, levels

    def __getitem__(self, levels: int | slice) -> Bools:
        return np.equal.outer(self._levels[levels], self._codes)


class Contrasts:
    """The columns of a factor under a coding other than the default."""

    def __init__(self, levels: Levels, full: bool) -> None:
        self.levels, self.matrix = levels, levels.coding(full).matrix

    def block(self, rows: RowIndex) -> Floats:
        return self.matrix[self.levels.values[rows]].T


def source_of(factor: Factor, value: Any) -> Source:
    if isinstance(value, CategoricalBox):
        return Levels(factor, value)
    if np.ndim(value) == 1:
        column = as_column(value, factor.code)
        if column.dtype.kind not in "iufc":
            return Levels(factor, value)
    return Numbers(factor, value)

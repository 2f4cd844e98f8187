"""A formula's factor with what it has learnt: numbers, levels, or the basis of a term.

`read` gives its values on any variables, one entry a row. `block(values)[j]` is its column j on some complete rows.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..arguments import listing
from ..data.values import as_column, as_numbers, refuse_disguised_numbers
from ..data.variables import Variables
from ..internals import CategoricalBox, SortAnythingKey, code_contrast_matrix
from ..numerics.arrays import Bools, Floats, Ints
from ..terms.basis import Basis
from .expression import Evaluation, Expression

_COMPLETE_CONTRASTS = (patsy.Treatment, patsy.Sum, patsy.Poly, patsy.Helmert, patsy.Diff)


@dataclass(frozen=True, eq=False)
class Factor:
    expression: Expression

    @property
    def code(self) -> str:
        return self.expression.code

    def read(self, variables: Variables, known: Mapping[str, Any] | None = None) -> Any:
        evaluation = self.expression.evaluation(variables, known=known)
        with evaluation.explaining_errors():
            value = self._evaluate(evaluation)
        return self._values(value)

    def _evaluate(self, evaluation: Evaluation) -> Any:
        return evaluation.value(self.expression.syntax.root)

    def _values(self, value: Any) -> Any:
        return value

    def missing(self, values: Any) -> Bools:
        return np.isnan(values[:, 0]) if values.shape[1] == 1 else np.isnan(values).any(axis=1)

    def settle(self, values: Any, rows: Bools | slice) -> tuple["Factor", Any]:
        """The factor once the rows fitted are known, and its values on all rows."""
        return self, values

    def block(self, values: Any) -> Any:
        return values.T


@dataclass(frozen=True, eq=False)
class Numbers(Factor):
    width: int

    def _values(self, value: Any) -> Floats:
        return _as_matrix(value, self.code)


@dataclass(frozen=True, eq=False)
class Given(Numbers):
    """Columns that are in the data as a matrix, under the factor's code."""

    column_names: tuple[str, ...]

    def read(self, variables: Variables, known: Mapping[str, Any] | None = None) -> Any:
        return variables.columns[self.code]


@dataclass(frozen=True, eq=False)
class Expansion(Factor):
    """A factor that is a call of a term. Its values are the term's inputs, so its columns are built block by block."""

    basis: Basis

    @property
    def width(self) -> int:
        return self.basis.width

    def _evaluate(self, evaluation: Evaluation) -> Any:
        call = self.expression.syntax.root
        assert isinstance(call, ast.Call)
        return self.basis.inputs(evaluation.arguments(call, type(self.basis)))

    def missing(self, values: Any) -> Bools:
        return super().missing(values) & (self.width > 0)

    def settle(self, values: Any, rows: Bools | slice) -> tuple["Factor", Any]:
        return replace(self, basis=self.basis.settle(values[rows])), values

    def block(self, values: Any) -> Any:
        return self.basis.columns(values)


@dataclass(frozen=True, eq=False)
class Levels(Factor):
    """Its values are positions among the levels, and its columns their dummies."""

    levels: pd.Index
    unfitted: pd.Index  # in the data but not in the rows fitted: predicted as missing
    contrast: Any = None
    is_declared: bool = False  # the formula lists the levels, or codes them by a matrix

    def _values(self, value: Any) -> Ints:
        codes, found = _factorize(value, self.code)
        return np.append(_positions(self.levels, found), -1)[codes]

    def new_levels(self, value: Any) -> pd.Index:
        """The labels in what the factor's code gave that are not among its levels."""
        found = _factorize(value, self.code)[1]
        return found[_positions(self.levels, found) < 0]

    def describe_new_levels(self, variables: Variables) -> list[str]:
        """A sentence that names the new levels in some data, if it has any."""
        try:
            new = self.new_levels(self._evaluate(self.expression.evaluation(variables)))
        except (NameError, ValueError):  # a forecast's data lacks the lagged response
            return []
        if new.empty:
            return []
        return [
            f"{self.code} has levels that no row fitted has, so the prediction is NaN for "
            f"{_quoted(new)}. The levels fitted are {_quoted(self.levels)}."
        ]

    def missing(self, values: Any) -> Bools:
        return values < 0

    def settle(self, values: Any, rows: Bools | slice) -> tuple["Factor", Any]:
        used = np.bincount(values[rows], minlength=len(self.levels)) > 0
        if self.is_declared or used.all():
            return self, values
        codes = np.append(np.where(used, np.cumsum(used) - 1, -1), -1)[values]
        return replace(self, levels=self.levels[used], unfitted=self.levels[~used]), codes

    def block(self, values: Any) -> "_Dummies":
        return _Dummies(values, np.arange(len(self.levels)))

    def coding(self, full: bool) -> patsy.ContrastMatrix:
        try:
            return code_contrast_matrix(
                full, self.levels.tolist(), self.contrast, default=patsy.Treatment
            )
        except patsy.PatsyError as error:
            raise ValueError(
                f"{self.code} cannot be coded on the rows fitted: {error.message}."
            ) from error

    @property
    def is_complete(self) -> bool:
        """Whether its columns are known to give each level its own mean, wherever patsy counts on that."""
        contrast = self.contrast
        return (
            contrast is None
            or (contrast if isinstance(contrast, type) else type(contrast)) in _COMPLETE_CONTRASTS
        )


@dataclass(frozen=True)
class _Dummies:
    codes: Ints
    levels: Ints

    def __getitem__(self, levels: int | slice) -> Bools:
        return np.equal.outer(self.levels[levels], self.codes)


def learn_factor(
    expression: Expression, variables: Variables, rows: Bools | None = None, size: Any = None
) -> tuple[Factor, Any]:
    """The factor as learnt from `rows`, and its values on all rows. `size` replaces a term's own."""
    evaluation, root = expression.evaluation(variables, rows), expression.syntax.root
    with evaluation.explaining_errors():
        if isinstance(root, ast.Call) and (kind := expression.basis_of(root)):
            arguments = evaluation.arguments(root, kind) | (
                {} if size is None else {kind.size: size}
            )
            basis = kind.learn(arguments, rows)
            value = basis.inputs(arguments)
        else:
            basis, value = None, evaluation.value(root)
    expression = replace(expression, learnt=evaluation.learnt)
    data = value.data if isinstance(value, CategoricalBox) else value
    _refuse_other_rows(data, expression.code, variables)
    if basis:
        return Expansion(expression, basis), value
    if (
        data is value
        and np.ndim(value) == 2
        and np.shape(value)[1] == 1
        and np.asarray(value).dtype == bool
    ):
        value = np.asarray(value).ravel()
    if isinstance(value, CategoricalBox) or (
        np.ndim(value) == 1 and as_column(value, "").dtype.kind not in "iufc"
    ):
        return _learn_levels(expression, value)
    matrix = _as_matrix(value, expression.code)
    return Numbers(expression, matrix.shape[1]), matrix


def read_response(
    expression: Expression,
    variables: Variables,
    rows: Bools | None = None,
    takes_labels: bool = False,
) -> tuple[Floats, Any]:
    """Truth values count as 0 and 1. If it `takes_labels`, so do two of those, and the second comes back too."""
    evaluation, code = expression.evaluation(variables, rows), expression.code
    with evaluation.explaining_errors():
        value = evaluation.value(expression.syntax.root)
    is_boxed = isinstance(value, CategoricalBox)
    _refuse_other_rows(value.data if is_boxed else value, code, variables)
    column = (
        as_column(value, code).dropna()
        if np.ndim(value) == 1 and takes_labels
        else pd.Series([], dtype=float)
    )
    if takes_labels and (
        is_boxed or (column.dtype.kind == "O" and pd.api.types.infer_dtype(column) != "boolean")
    ):
        factor, codes = _learn_levels(expression, value if is_boxed else patsy.builtins.C(value))
        used = np.unique(codes[codes >= 0])
        if len(used) != 2:
            raise ValueError(
                f"{code} must have two labels, but has {listing(map(repr, factor.levels[used][:50]))}. Compare it with "
                "one."
            )
        return np.where(codes < 0, np.nan, codes == used[1])[:, None], factor.levels[used].tolist()[
            1
        ]
    if is_boxed:
        raise ValueError(
            f"The response {code} is categorical. It must be numbers, or two labels with family='binomial'."
        )
    matrix = _as_matrix(value, code)
    if matrix.shape[1] != 1:
        raise ValueError(
            f"The response {code} has several columns. Select for one at a time, or write 'successes + failures ~ ...'."
        )
    return matrix, None


def _refuse_other_rows(data: Any, code: str, variables: Variables) -> None:
    if np.ndim(data) == 0:
        raise ValueError(
            f"{code} is not a column of the data, and does not hold one value a row. Check the name."
        )
    if len(data) != len(variables):
        raise ValueError(
            f"{code} has length {len(data):,}, but the data has {len(variables):,} rows. If it was meant as a column "
            "of the data, check the name."
        )
    is_labelled = isinstance(data, pd.Series | pd.DataFrame) and not data.index.equals(
        pd.RangeIndex(len(data))
    )
    if is_labelled and not data.index.equals(variables.index):
        raise different_index(code)


def different_index(name: Any) -> ValueError:
    return ValueError(
        f"{name} has a different index from the rest of the data, so it is unclear which rows belong together. Put "
        "them in one DataFrame."
    )


def _as_matrix(value: Any, code: str) -> Floats:
    if np.ndim(value) < 2:
        return as_numbers(value, code)[:, None]
    matrix = np.asarray(
        value.apply(as_numbers, what=code) if isinstance(value, pd.DataFrame) else value
    )
    if matrix.ndim > 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{code} must give a column or a matrix of numbers, not {matrix.dtype} of shape {matrix.shape}."
        )
    return np.asarray(matrix, dtype=float)


def _learn_levels(expression: Expression, value: Any) -> tuple[Levels, Ints]:
    code, is_boxed, none = expression.code, isinstance(value, CategoricalBox), _labels([])
    contrast: Any = value.contrast if is_boxed else None
    is_matrix = isinstance(contrast, patsy.ContrastMatrix) or np.ndim(contrast) > 0
    if is_boxed and value.levels is not None:
        factor = Levels(expression, _labels(value.levels), none, contrast, True)
        new = factor.new_levels(value)
        if len(new):
            raise ValueError(
                f"{code} has values that are not among its levels: {_quoted(new)}. "
                f"The levels are {_quoted(factor.levels)}."
            )
        return factor, factor._values(value)
    column = as_column(value.data if is_boxed else value, code)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = _labels(column.cat.categories)
        return Levels(expression, levels, none, contrast, is_matrix), column.cat.codes.to_numpy(
            np.int64
        )
    try:
        codes, found = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"{code} must hold a number or a label in each row; it has an {error}."
        ) from None
    if not is_boxed and "astype" not in expression.syntax.words:
        if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
            raise ValueError(
                f"{code} holds times, which would become a dummy each. Write poly({code}, 1) for a trend, or "
                f"C({code}) for the dummies."
            )
        refuse_disguised_numbers(found, np.bincount(codes[codes >= 0]), code)
    found = _labels(found)
    is_mixed = found.inferred_type.startswith("mixed")
    order = (
        sorted(range(len(found)), key=lambda j: SortAnythingKey(found[j]))
        if is_mixed
        else found.argsort()
    )
    return Levels(expression, found[order], none, contrast, is_matrix), np.append(
        np.argsort(order), -1
    )[codes]


def _unboxed(value: Any) -> Any:
    """The data in what patsy's `C` returns."""
    if isinstance(value, CategoricalBox):
        return value.data
    return value


def _factorize(value: Any, code: str) -> tuple[Ints, pd.Index]:
    codes, found = pd.factorize(as_column(_unboxed(value), code))
    return codes, _labels(found)


def _quoted(labels: pd.Index) -> str:
    return listing(map(repr, labels.tolist()))


def _labels(levels: Any) -> pd.Index:
    is_plain = isinstance(levels, pd.Index) and isinstance(levels.dtype, np.dtype)
    return levels if is_plain else pd.Index(list(levels), dtype=object, tupleize_cols=False)


def _positions(levels: pd.Index, found: pd.Index) -> Ints:
    """Labels match as Python's values do, so 1, 1.0 and True are one."""
    if levels.dtype == found.dtype != object:
        return levels.get_indexer(found)
    positions = {level: position for position, level in enumerate(levels.tolist())}
    return np.array([positions.get(level, -1) for level in found.tolist()], dtype=np.int64)

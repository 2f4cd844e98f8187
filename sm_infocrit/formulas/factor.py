"""The factors of a formula: what each learns at the fit, and its values on new rows.

A factor is one piece of code between a formula's operators. It gives numbers (`Numbers`), levels
(`Levels`), or the inputs of a term such as `poly` (`Expansion`). Its values have one entry a row,
and become columns of the design only block by block.

Code that is known to work row by row, or to shift rows, is trusted on new rows and in folds. Any
other code must pass one check: a row alone must get the value that it has among the others.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..arguments import listing
from ..data.values import as_column, as_numbers, is_time, refuse_disguised_numbers
from ..data.variables import Variables, has_rows, private_copy
from ..internals import CategoricalBox, SortAnythingKey, code_contrast_matrix
from ..linalg.arrays import Bools, Floats, Ints
from ..parallel import ignoring
from .expression import Evaluation, Expression
from .terms.basis import Basis

_COMPLETE_CONTRASTS = (patsy.Treatment, patsy.Sum, patsy.Poly, patsy.Helmert, patsy.Diff)
# Relative to a factor's largest value. One row and many may take different routes through BLAS.
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Factor:
    """One piece of code between a formula's operators."""

    expression: Expression

    @property
    def code(self) -> str:
        return self.expression.code

    def read(self, variables: Variables, known: Mapping[str, Any] | None = None) -> Any:
        """Its values on any variables. `known` holds values that stand for pieces of the code."""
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
        """For some complete rows of a numeric factor's values: its columns, one in each row."""
        return values.T


@dataclass(frozen=True, eq=False)
class Numbers(Factor):
    """A numeric factor, whose values are its columns."""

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
    """A call of a term. Its values are the term's inputs, which become columns block by block."""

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
    """A categorical factor. Its values are positions among the levels, or -1 if missing."""

    levels: pd.Index
    contrast: Any = None
    is_declared: bool = False  # the formula lists the levels, or codes them by a matrix

    def _values(self, value: Any) -> Ints:
        codes, found = _factorize(value, self.code)
        return _recoded(codes, _positions(self.levels, found))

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
        is_used = np.bincount(values[rows], minlength=len(self.levels)) > 0
        if self.is_declared or is_used.all():
            return self, values
        positions = np.where(is_used, np.cumsum(is_used) - 1, -1)
        settled = replace(self, levels=self.levels[is_used])
        return settled, _recoded(values, positions)

    def coding(self, full: bool) -> patsy.ContrastMatrix:
        """Its contrasts, with a column for every level if `full`."""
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
        """Whether its contrasts, with a constant, are known to give each level its own mean."""
        if self.contrast is None:
            return True
        if isinstance(self.contrast, type):
            return self.contrast in _COMPLETE_CONTRASTS
        return type(self.contrast) in _COMPLETE_CONTRASTS


def learn_factor(
    expression: Expression, variables: Variables, rows: Bools | None = None, size: Any = None
) -> tuple[Factor, Any]:
    """The factor as learnt from `rows`, and its values on all. `size` replaces a term's own."""
    evaluation = expression.evaluation(variables, rows)
    root = expression.syntax.root
    basis_class = expression.basis_of(root)
    basis = None
    with evaluation.explaining_errors():
        if basis_class and isinstance(root, ast.Call):
            arguments = evaluation.arguments(root, basis_class)
            if size is not None:
                arguments = arguments | {basis_class.size: size}
            basis = basis_class.learn(arguments, rows)
            value = basis.inputs(arguments)
        else:
            value = evaluation.value(root)
    expression = replace(expression, learnt=evaluation.learnt)
    _require_one_value_a_row(_unboxed(value), expression.code, variables)

    if basis:
        return Expansion(expression, basis), value
    if isinstance(value, CategoricalBox):
        return _learn_levels(expression, value)
    if np.ndim(value) == 2 and np.shape(value)[1] == 1 and np.asarray(value).dtype == bool:
        value = np.asarray(value).ravel()
    if np.ndim(value) == 1 and as_column(value, expression.code).dtype.kind not in "iufc":
        return _learn_levels(expression, value)
    matrix = _as_matrix(value, expression.code)
    return Numbers(expression, matrix.shape[1]), matrix


def read_response(
    expression: Expression,
    variables: Variables,
    rows: Bools | None = None,
    takes_labels: bool = False,
) -> tuple[Floats, Any]:
    """The response as a column, and the label that counts as 1 if it has labels.

    Truth values count as 0 and 1. If it `takes_labels`, so do the first and second of two labels.
    """
    code = expression.code
    evaluation = expression.evaluation(variables, rows)
    with evaluation.explaining_errors():
        value = evaluation.value(expression.syntax.root)
    _require_one_value_a_row(_unboxed(value), code, variables)

    if _holds_labels(value, code):
        if takes_labels:
            return _binary_response(expression, value)
        labels = _factorize(value, code)[1]
        if len(labels) == 2:
            raise ValueError(
                f"The response {code} has two labels, {_quoted(labels)}. To model the chance of "
                'one, pass family="binomial". For least squares, make it numeric, as in '
                f"I({code} == {labels.tolist()[1]!r})."
            )
    if isinstance(value, CategoricalBox):
        raise ValueError(
            f"The response {code} is categorical. It must be numbers, or two labels with "
            'family="binomial".'
        )
    matrix = _as_matrix(value, code)
    if matrix.shape[1] != 1:
        raise ValueError(
            f"The response {code} has several columns. Select for one at a time, or write "
            "'successes + failures ~ ...'."
        )
    return matrix, None


def _holds_labels(value: Any, code: str) -> bool:
    """Whether it is text or categories, and not numbers or truth values."""
    if isinstance(value, CategoricalBox):
        return True
    if np.ndim(value) != 1:
        return False
    column = as_column(value, code)
    return column.dtype.kind == "O" and pd.api.types.infer_dtype(column.dropna()) != "boolean"


def _binary_response(expression: Expression, value: Any) -> tuple[Floats, Any]:
    if not isinstance(value, CategoricalBox):
        value = patsy.builtins.C(value)
    factor, codes = _learn_levels(expression, value)
    used = np.unique(codes[codes >= 0])
    labels = factor.levels[used]
    if len(labels) != 2:
        raise ValueError(
            f"{expression.code} must have two labels, but has {_quoted(labels)}. Compare it with "
            "one."
        )
    response = np.where(codes < 0, np.nan, codes == used[1])
    return response[:, None], labels.tolist()[1]


def _require_one_value_a_row(data: Any, code: str, variables: Variables) -> None:
    if np.ndim(data) == 0:
        raise ValueError(
            f"{code} is not a column of the data, and does not hold one value a row. Check the "
            "name."
        )
    if len(data) != len(variables):
        raise ValueError(
            f"{code} has length {len(data):,}, but the data has {len(variables):,} rows. If it was "
            "meant as a column of the data, check the name."
        )
    if isinstance(data, pd.Series | pd.DataFrame):
        is_aligned = data.index.equals(variables.index)
        if not is_aligned and not data.index.equals(pd.RangeIndex(len(data))):  # by position
            raise different_index(code)


def different_index(name: Any) -> ValueError:
    return ValueError(
        f"{name} has a different index from the rest of the data, so it is unclear which rows "
        "belong together. Put them in one DataFrame."
    )


def _as_matrix(value: Any, code: str) -> Floats:
    if np.ndim(value) < 2:
        return as_numbers(value, code)[:, None]
    if isinstance(value, pd.DataFrame):
        value = value.apply(as_numbers, what=code)
    matrix = np.asarray(value)
    if matrix.ndim > 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{code} must give a column or a matrix of numbers, not {matrix.dtype} of shape "
            f"{matrix.shape}."
        )
    return np.asarray(matrix, dtype=float)


def _learn_levels(expression: Expression, value: Any) -> tuple[Levels, Ints]:
    """The levels are those that the formula lists, a categorical's own, or the labels in order."""
    code = expression.code
    is_boxed = isinstance(value, CategoricalBox)
    if is_boxed and value.levels is not None:
        return _declared_levels(expression, value)

    column = as_column(_unboxed(value), code)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = _labels(column.cat.categories)
        codes = column.cat.codes.to_numpy(np.int64)
    else:
        try:
            codes, found = pd.factorize(column)
        except TypeError as error:
            raise TypeError(
                f"{code} must hold a number or a label in each row; it has an {error}."
            ) from None
        if not is_boxed and "astype" not in expression.syntax.words:
            _refuse_times(column, code)
            refuse_disguised_numbers(found, np.bincount(codes[codes >= 0]), code)
        levels, codes = _in_order(_labels(found), codes)

    contrast: Any = None
    if is_boxed:
        contrast = value.contrast
    is_matrix = isinstance(contrast, patsy.ContrastMatrix) or np.ndim(contrast) > 0
    return Levels(expression, levels, contrast=contrast, is_declared=is_matrix), codes


def _declared_levels(expression: Expression, box: Any) -> tuple[Levels, Ints]:
    factor = Levels(expression, _labels(box.levels), contrast=box.contrast, is_declared=True)
    new = factor.new_levels(box)
    if len(new):
        raise ValueError(
            f"{expression.code} has values that are not among its levels: {_quoted(new)}. "
            f"The levels are {_quoted(factor.levels)}."
        )
    return factor, factor._values(box)


def _refuse_times(column: pd.Series, code: str) -> None:
    if is_time(column):
        raise ValueError(
            f"{code} holds times, which would become a dummy each. Write poly({code}, 1) for a "
            f"trend, ns({code}, d) for a curve, or C({code}) for the dummies; or leave it out."
        )


def _in_order(labels: pd.Index, codes: Ints) -> tuple[pd.Index, Ints]:
    """The labels as patsy sorts them, and the codes to match."""
    if labels.inferred_type.startswith("mixed"):
        order = sorted(range(len(labels)), key=lambda j: SortAnythingKey(labels[j]))
    else:
        order = labels.argsort()
    return labels[order], _recoded(codes, np.argsort(order))


def _recoded(codes: Ints, new_codes: Ints) -> Ints:
    """Code j becomes `new_codes[j]`, and -1 for a missing value stays."""
    return np.append(new_codes, -1)[codes]


def _unboxed(value: Any) -> Any:
    """The data in what patsy's `C` returns."""
    return value.data if isinstance(value, CategoricalBox) else value


def _factorize(value: Any, code: str) -> tuple[Ints, pd.Index]:
    codes, found = pd.factorize(as_column(_unboxed(value), code))
    return codes, _labels(found)


def _quoted(labels: pd.Index) -> str:
    return listing(map(repr, labels.tolist()))


def object_index(labels: Any) -> pd.Index:
    """An index that holds the labels as they are, tuples included."""
    return pd.Index(list(labels), dtype=object, tupleize_cols=False)


def _labels(levels: Any) -> pd.Index:
    """An index without an extension type, so that it compares alike in every pandas."""
    if isinstance(levels, pd.Index) and isinstance(levels.dtype, np.dtype):
        return levels
    return object_index(levels)


def _positions(levels: pd.Index, found: pd.Index) -> Ints:
    """Each label's position among the levels, or -1. As in Python, 1, 1.0 and True are one."""
    if levels.dtype == found.dtype and levels.dtype != object:
        return levels.get_indexer(found)
    positions = {level: position for position, level in enumerate(levels.tolist())}
    return np.array([positions.get(level, -1) for level in found.tolist()], dtype=np.int64)


# New rows.


def new_variables(data: Any, names: list[Any], index: Any = None) -> Variables:
    """Those of `names` that a frame or a mapping has. A single value is repeated for every row."""
    given = {name: private_copy(data[name]) for name in dict.fromkeys(names) if name in data}
    if isinstance(data, Mapping):
        _refuse_different_indexes(data, given)
    index = getattr(data, "index", index)
    if not isinstance(index, pd.Index):
        index = _index_of(list(given.values()))
    for name, value in given.items():
        if np.ndim(value) == 0:
            value = [value] * len(index)
        if np.ndim(value) == 1 and has_rows(value, len(index)):
            given[name] = as_column(value, str(name)).set_axis(index)
    return Variables(given, {}, index)


def _index_of(values: list[Any]) -> pd.Index:
    for value in values:
        if isinstance(value, pd.Series):
            return value.index
    return pd.RangeIndex(max((len(value) for value in values if np.ndim(value)), default=1))


def _refuse_different_indexes(data: Mapping[Any, Any], used: dict[Any, Any]) -> None:
    """patsy asks for one factor at a time, so those `used` are held against all the Series."""
    indexes: list[pd.Index] = []  # the distinct ones, since the columns may be thousands
    for value in data.values():
        if isinstance(value, pd.Series) and not any(map(value.index.equals, indexes)):
            indexes.append(value.index)
    for name, value in used.items():
        if not isinstance(value, pd.Series):
            continue
        for index in indexes:
            if len(index) == len(value) and not index.equals(value.index):
                raise different_index(name)


def read_new(factor: Factor, fitted: Variables | None, new: Variables) -> Any:
    """A factor's values on new rows. `fitted` holds the variables of the fit, if they are known."""
    expression = factor.expression
    if isinstance(factor, Given) or expression.is_transparent():
        return factor.read(new)
    if not any(name in new.columns for name in expression.column_names()):
        return factor.read(new)
    starts_with_fit = fitted is not None and _starts_with(new, fitted, expression.column_names())
    if fitted is not None and starts_with_fit and len(new) == len(fitted):
        return factor.read(new)

    if fitted is not None and not looks_only_back(factor, fitted):
        raise _whole_column(factor)
    if expression.depends_on_first_row() and not starts_with_fit:
        raise ValueError(
            f"{factor.code} depends on where its column starts. Give the rows of the fit followed "
            "by the new ones, or compute it as a column of the data."
        )
    values = factor.read(new)
    # The fit's rows may not show it, as when a function fills in missing values with the mean.
    if len(values) == len(new) and not looks_only_back(factor, new):
        raise _whole_column(factor)
    return values


def looks_only_back(factor: Factor, variables: Variables) -> bool:
    """Whether a row's value depends on no other rows, except through lags and shifts."""
    if isinstance(factor, Given):
        return True
    expression = factor.expression
    unknown = expression.unknown_parts()
    if not unknown or len(variables) < 2:
        return True
    try:
        if not expression.looks_back():
            return _is_row_by_row(factor, variables)
        # A lag has no value for a row alone, so only the unknown code is checked.
        for node in unknown:
            part, _ = learn_factor(replace(expression, code=ast.unparse(node)), variables)
            if not _is_row_by_row(part, variables):
                return False
    except (ValueError, TypeError):  # as when qcut is given one row
        return False
    return True


def _is_row_by_row(factor: Factor, variables: Variables) -> bool:
    """Whether some telling rows, each evaluated alone, get the values that they have among all."""
    expression = factor.expression
    columns = {}
    for name in expression.column_names():
        if name in variables.columns:
            columns[name] = variables.columns[name]
    # The caller's arrays have rows at the fit. New variables hold none of them.
    names = {name: value for name, value in expression.names.items() if name in variables.names}
    used = Variables(columns, names, variables.index)

    rows = _telling_rows(used)
    alone = []
    with ignoring(), np.errstate(all="ignore"):
        among_all = factor.read(variables)
        for row in rows:
            one_row = used.take(np.array([row]))
            on_one_row = replace(expression, names=expression.names | one_row.names)
            alone.append(replace(factor, expression=on_one_row).read(one_row))
    if any(values.shape != (1, *among_all.shape[1:]) for values in alone):
        return False
    tolerance = _ROUNDING * np.abs(among_all[np.isfinite(among_all)]).max(initial=0)
    return np.allclose(np.concatenate(alone), among_all[rows], 0, tolerance, equal_nan=True)


def _telling_rows(variables: Variables) -> list[int]:
    """The first, middle and last rows, and each variable's least, greatest and first missing."""
    n_rows = len(variables)
    rows = {0, n_rows // 2, n_rows - 1}
    for name, value in (variables.names | variables.columns).items():
        if not variables.has_rows(name) or np.ndim(value) != 1:
            continue
        values = np.asarray(value)
        is_missing = pd.isna(values)
        rows.add(int(is_missing.argmax()))
        if values.dtype.kind in "biuf" and not is_missing.all():
            rows.add(int(np.nanargmin(values)))
            rows.add(int(np.nanargmax(values)))
    return sorted(rows)


def _starts_with(new: Variables, fitted: Variables, names: list[Any]) -> bool:
    """Whether the first new rows are those of the fit, in the columns named."""
    if len(new) < len(fitted):
        return False
    for name in names:
        if name in new.columns and fitted.has_rows(name):
            start = pd.DataFrame(np.asarray(new[name])[: len(fitted)])
            if not start.equals(pd.DataFrame(np.asarray(fitted[name]))):
                return False
    return True


def _whole_column(factor: Factor) -> ValueError:
    return ValueError(
        f"{factor.code} depends on the other rows of its column, so its values for these rows are "
        "not those of the fit. Compute it as a column of the data instead, or write summaries "
        "such as x.mean() and x.max() in the formula itself, where they are learnt."
    )

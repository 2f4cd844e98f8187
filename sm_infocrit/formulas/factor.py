"""A formula's factor with what it has learnt, and its values on new rows.

`read` gives its values on any variables, one entry a row. `block(values)[j]` is its column j on
some complete rows.

Such code is tried with the new rows after those of the fit and before them. It is trusted only
as far as the fit's own values stay as they were.
"""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..arguments import listing
from ..data.values import as_column, as_numbers, refuse_disguised_numbers
from ..data.variables import Variables, has_rows, private_copy
from ..internals import CategoricalBox, SortAnythingKey, code_contrast_matrix
from ..linalg.arrays import Bools, Floats, Ints
from .expression import Evaluation, Expression
from .terms.basis import Basis

_COMPLETE_CONTRASTS = (patsy.Treatment, patsy.Sum, patsy.Poly, patsy.Helmert, patsy.Diff)


@dataclass(frozen=True, eq=False)
class Factor:
    """One piece of code between a formula's operators."""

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
        if values.shape[1] == 1:
            return np.isnan(values[:, 0])
        return np.isnan(values).any(axis=1)

    def settle(self, values: Any, rows: Bools | slice) -> tuple["Factor", Any]:
        """The factor once the rows fitted are known, and its values on all rows."""
        return self, values

    def block(self, values: Any) -> Any:
        return values.T


@dataclass(frozen=True, eq=False)
class Numbers(Factor):
    """Its values are its columns."""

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
    """Its values are positions among the levels, and its columns their dummies."""

    levels: pd.Index
    unfitted: pd.Index  # in the data but not in the rows fitted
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
        settled = replace(self, levels=self.levels[is_used], unfitted=self.levels[~is_used])
        return settled, _recoded(values, positions)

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
        """Whether its contrasts, with a constant, are known to give each level its own mean."""
        if self.contrast is None:
            return True
        if isinstance(self.contrast, type):
            return self.contrast in _COMPLETE_CONTRASTS
        return type(self.contrast) in _COMPLETE_CONTRASTS


@dataclass(frozen=True)
class _Dummies:
    """The dummies of some rows, made only for the levels asked for."""

    codes: Ints
    levels: Ints

    def __getitem__(self, levels: int | slice) -> Bools:
        return np.equal.outer(self.levels[levels], self.codes)


def learn_factor(
    expression: Expression, variables: Variables, rows: Bools | None = None, size: Any = None
) -> tuple[Factor, Any]:
    """The factor as learnt from `rows`, and its values on all. `size` replaces a term's own."""
    evaluation = expression.evaluation(variables, rows)
    root = expression.syntax.root
    basis = None
    with evaluation.explaining_errors():
        if isinstance(root, ast.Call) and (basis_class := expression.basis_of(root)):
            arguments = evaluation.arguments(root, basis_class)
            if size is not None:
                arguments = arguments | {basis_class.size: size}
            basis = basis_class.learn(arguments, rows)
            value = basis.inputs(arguments)
        else:
            value = evaluation.value(root)
    expression = replace(expression, learnt=evaluation.learnt)
    _refuse_other_rows(_unboxed(value), expression.code, variables)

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
    _refuse_other_rows(_unboxed(value), code, variables)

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


def _refuse_other_rows(data: Any, code: str, variables: Variables) -> None:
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
        is_by_position = data.index.equals(pd.RangeIndex(len(data)))
        if not is_by_position and not data.index.equals(variables.index):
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

    contrast: Any = value.contrast if is_boxed else None
    is_matrix = isinstance(contrast, patsy.ContrastMatrix) or np.ndim(contrast) > 0
    return Levels(expression, levels, object_index([]), contrast, is_matrix), codes


def _declared_levels(expression: Expression, box: Any) -> tuple[Levels, Ints]:
    factor = Levels(expression, _labels(box.levels), object_index([]), box.contrast, True)
    new = factor.new_levels(box)
    if len(new):
        raise ValueError(
            f"{expression.code} has values that are not among its levels: {_quoted(new)}. "
            f"The levels are {_quoted(factor.levels)}."
        )
    return factor, factor._values(box)


def _refuse_times(column: pd.Series, code: str) -> None:
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        raise ValueError(
            f"{code} holds times, which would become a dummy each. Write poly({code}, 1) for a "
            f"trend, or C({code}) for the dummies."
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
    if isinstance(value, CategoricalBox):
        return value.data
    return value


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
    """Of each label found among the levels, or -1. As in Python, 1, 1.0 and True are one."""
    if levels.dtype == found.dtype and levels.dtype != object:
        return levels.get_indexer(found)
    positions = {level: position for position, level in enumerate(levels.tolist())}
    return np.array([positions.get(level, -1) for level in found.tolist()], dtype=np.int64)


def new_variables(data: Any, names: list[Any], index: Any = None) -> Variables:
    """Those of `names` that a frame or a mapping has. Single values go with the longer columns."""
    given = {name: private_copy(data[name]) for name in dict.fromkeys(names) if name in data}
    if isinstance(data, Mapping):
        _refuse_different_indexes(data, given)
    indexes = [value.index for value in given.values() if isinstance(value, pd.Series)]
    longest = max((len(value) for value in given.values() if np.ndim(value)), default=1)
    index = getattr(data, "index", index)
    index = (
        index if isinstance(index, pd.Index) else indexes[0] if indexes else pd.RangeIndex(longest)
    )
    for name, value in given.items():
        if np.ndim(value) == 0 or (has_rows(value, len(index)) and np.ndim(value) == 1):
            given[name] = as_column(
                value if np.ndim(value) else [value] * len(index), str(name)
            ).set_axis(index)
    return Variables(given, {}, index)


def _refuse_different_indexes(data: Mapping[Any, Any], used: dict[Any, Any]) -> None:
    """patsy asks for one factor at a time, so those `used` are held against all the Series."""
    labelled = [value for value in data.values() if isinstance(value, pd.Series)]
    for name, value in used.items():
        if not isinstance(value, pd.Series):
            continue
        for other in labelled:
            if len(other) == len(value) and not other.index.equals(value.index):
                raise different_index(name)


def read_new(factor: Factor, fitted: Variables | None, new: Variables) -> Any:
    """`fitted` holds the variables at the fit, if they are known."""
    if isinstance(factor, Given) or fitted is None or factor.expression.is_transparent():
        return factor.read(new)
    names = [
        name
        for name in factor.expression.column_names()
        if name in new.columns and fitted.has_rows(name)
    ]
    if not names:
        return factor.read(new)
    before, n_rows = factor.read(fitted), len(fitted)
    shared = min(n_rows, len(new))
    if all(_head(fitted[name], shared).equals(_head(new[name], shared)) for name in names):
        with suppress(ValueError):
            if _agree((alone := factor.read(new))[:shared], before[:shared]).all():
                return alone
    try:
        after, ahead = (
            factor.read(_stacked(fitted, new, names)),
            factor.read(_stacked(new, fitted, names)),
        )
    except ValueError:
        if looks_only_back(factor, fitted):  # as when the two share times
            return factor.read(new)
        raise _whole_column(factor) from None
    if (_agree(after[:n_rows], before) | factor.missing(before)).all():
        if (
            _agree(after[n_rows:], ahead[: len(new)]).all()
            and _agree(ahead[len(new) :], before).all()
        ):
            return after[n_rows:]
        with suppress(ValueError):
            alone = factor.read(new)
            is_sure = _agree(alone, after[n_rows:])
            if (is_sure | factor.missing(alone)).all() or (
                is_sure[-1] and factor.expression.looks_back()
            ):
                return np.where(is_sure, alone.T, np.nan if alone.dtype == float else -1).T
    raise _whole_column(factor)


def looks_only_back(factor: Factor, fitted: Variables) -> bool:
    """Whether the first rows have the same values without the rest."""
    if isinstance(factor, Given) or factor.expression.is_transparent():
        return True
    whole, n_rows = factor.read(fitted), len(fitted)
    try:
        for count in {n_rows // 10 + 2, n_rows // 2, n_rows // 2 + 1}:
            head = replace(fitted, names=factor.expression.names).take(
                np.arange(min(count, n_rows))
            )
            values = replace(factor, expression=replace(factor.expression, names=head.names)).read(
                head
            )
            if not (_agree(values, whole[:count]) | factor.missing(values)).all():
                return False
    except ValueError:
        return False
    return True


def _head(values: Any, count: int) -> pd.DataFrame:
    return pd.DataFrame(np.asarray(values)[:count])


def _stacked(first: Variables, second: Variables, names: list[Any]) -> Variables:
    index, columns = first.index.append(second.index), first.columns | second.columns
    for name in names:
        parts = first[name], second[name]
        if np.ndim(parts[0]) == 1:
            columns[name] = pd.concat([as_column(part, name) for part in parts], ignore_index=True)
            columns[name].index = index
        else:
            columns[name] = (
                pd.concat(parts).set_axis(index)
                if hasattr(parts[0], "iloc")
                else np.concatenate(parts)
            )
    return Variables(columns, {}, index)


def _agree(first: Any, second: Any) -> Any:
    """By row."""
    if first.shape != second.shape:
        return np.zeros(len(second), dtype=bool)
    scale = np.abs(second[np.isfinite(second)]).max(initial=0) * (second.dtype == float)
    return (
        np.isclose(first, second, 0, 1e-10 * scale, equal_nan=True)
        .reshape(len(first), -1)
        .all(axis=1)
    )


def _whole_column(factor: Factor) -> ValueError:
    return ValueError(
        f"{factor.code} depends on the other rows of its column, "
        "so its values for these rows are not those of the "
        "fit. Compute it as a column of the data instead, or use a summary such as mean or std, "
        "which is learnt."
    )

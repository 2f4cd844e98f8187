"""A search among statsmodels results, which must already share rows, response and weights.

Each term of a fit becomes a matrix in the data, so from there on the fits are models like any others.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset, on_rows
from ..data.table import Table
from ..data.variables import Variables
from ..fits.reading import LeastSquaresFit, UnsupportedFitError
from ..formulas.encoding import Encoding
from ..formulas.layout import Layout, variables_of
from ..formulas.new_rows import new_variables, read_new
from ..formulas.syntax import Model, Term
from ..internals import design_of
from ..likelihoods.base import Validated
from ..numerics.arrays import Bools, Floats
from .base import Scores, Task
from .listed import Listed
from .scoring import concluded, measure_models, term_counts


@dataclass(frozen=True)
class Fitted(Listed):
    fits: list[Any]
    frame: pd.DataFrame  # a copy of the columns that their formulas use

    @property
    def is_quick_to_refit(self) -> bool:
        return False

    def run(self, task: Task) -> Scores:
        solved = [LeastSquaresFit.of(fit) for fit in self.fits]
        if not any(one.is_whitened or one.n_hidden for one in solved):
            return Listed.run(self, task)
        measured = measure_models(
            replace(task, options=replace(task.options, criterion=task.options.criterion or "cp")), self.models
        )
        measures = []
        for measure, one in zip(measured.measures, solved, strict=True):
            if one.is_whitened:
                measure = replace(measure, has_constant=bool(one.model.k_constant), total_variance=one.total_variance)
            undefined = dict.fromkeys(measure.validated, Validated(np.nan))
            measures.append(replace(measure, n_params=measure.n_params + one.n_hidden, validated=undefined))
        statistics = task.likelihood.statistics(task.encoding.nobs, np.array([one.log_det for one in solved]), measures)
        n_terms, n_searched = term_counts(task, self.models)
        table = task.likelihood.table(replace(statistics, n_terms=n_terms, n_searched=n_searched), measures)
        table = {name: table[name] for name in measured.table}
        return concluded(self, task, self.labels, self.models, replace(measured, table=table, measures=measures))

    def layout(self, position: int) -> Layout | None:
        design = design_of(self.fits[position].model)
        return Layout.of_design(design, self.frame) if design else None

    def read_new(self, encoding: Encoding, data: Any) -> Variables:
        columns: dict[Any, Any] = {}
        index = None
        while index is None or encoding.sources.keys() - columns.keys():
            lacking = encoding.sources.keys() - columns.keys()
            position = max(
                range(len(self.fits)), key=lambda p: (len(lacking & set(own := self.models[p].regressors)), -len(own))
            )
            regressors, index = self._regressors(position, data)
            columns |= self.split(position, regressors, encoding.dataset)
        table = Table(data) if not isinstance(data, np.ndarray) else Table(None)
        options = {name: table[name] for name in encoding.dataset.roles.values() if name in table}
        return Variables(columns | options, {}, index)

    def split(self, position: int, regressors: Floats, dataset: Dataset) -> dict[str, Floats]:
        """A fit's design as its terms."""
        terms = self.models[position].terms
        ends = np.cumsum([len(dataset.given[term[0]]) if term else 1 for term in terms])
        return {term[0]: part for term, part in zip(terms, np.split(regressors, ends, axis=1), strict=False) if term}

    def _regressors(self, position: int, data: Any) -> tuple[Floats, pd.Index]:
        if layout := self.layout(position):
            table = Table(data)
            names = [
                n for f in layout.factors.values() for n in f.expression.column_names() if n in table
            ] or table.names[:1]
            new = new_variables({name: table[name] for name in names}, names, table.index)
            values = {code: read_new(factor, layout.fitted, new) for code, factor in layout.factors.items()}
            return layout.matrix(values, len(new)), new.index
        names = self.fits[position].model.exog_names
        frame = pd.DataFrame(data)
        if not set(names) <= set(frame.columns) and frame.shape[1] != len(names):
            raise ValueError(
                f"Model {self.labels[position]!r} has no formula, so the data must be its columns: {names}."
            )
        return (frame[names] if set(names) <= set(frame.columns) else frame).to_numpy(float), frame.index


def read_fits(fits: Sequence[Any], labels: pd.Index, table: Table, options: dict[str, Any]) -> tuple[Fitted, Dataset]:
    """`options` gives roles a column name or values, on the fits' data or on their rows."""
    solved = [_read(fit, label) for fit, label in zip(fits, labels, strict=True)]
    for label, other in zip(labels[1:], solved[1:], strict=True):
        _refuse_different(solved[0], other, f"{labels[0]!r} and {label!r}")
    index, rows, excluded = _rows_of(solved[0])
    options = {
        role: on_all_rows(on_rows(v, role, table, index, rows), rows) for role, v in options.items() if v is not None
    }
    if "groups" in options and solved[0].is_whitened:
        raise ValueError("groups cannot be left out of a fit with correlated errors. Drop groups=.")
    if (weights := solved[0].weights) is not None:
        options["weights"] = on_all_rows(pd.Series(weights), rows)
    search, dataset = fitted_search(fits, labels, _frame_of(solved, index), rows)
    with_roles = Dataset.read(dataset.variables, Table(None), options)
    return search, replace(with_roles, excluded=excluded, given=dataset.given)


def fitted_search(fits: Sequence[Any], labels: pd.Index, frame: pd.DataFrame, rows: Bools) -> tuple[Fitted, Dataset]:
    """`rows` marks those of `frame` that were fitted."""
    columns: dict[Any, Any] = {}
    given: dict[str, tuple[str, ...]] = {}
    codes: dict[Any, str] = {}

    def code_of(name: str, names: Sequence[str], values: Floats, taken: Sequence[Term]) -> str:
        key = hashlib.blake2b(values.tobytes()).digest(), tuple(names)
        if key not in codes or (codes[key],) in taken:
            code = codes[key] = name + "'" * sum(other.rstrip("'") == name for other in given)
            columns[code], given[code] = np.zeros((len(rows), len(names))), tuple(names)
            columns[code][rows] = values
        return codes[key]

    models: list[Model] = []
    for fit in fits:
        model, (response, regressors) = fit.model, LeastSquaresFit.of(fit).arrays()
        names, design = model.exog_names, design_of(model)
        spans = design.term_name_slices.items() if design else [(name, slice(j, j + 1)) for j, name in enumerate(names)]
        terms: list[Term] = []
        for name, span in spans:
            part = regressors[:, span]
            is_intercept = not terms and part.shape[1] == 1 and (part == 1).all()
            terms += [()] if is_intercept else [(code_of(str(name), names[span], part, terms),)] if part.size else []
        outcome = code_of(str(model.endog_names), [model.endog_names], response[:, None], terms)
        text = getattr(model, "formula", "")
        models.append(
            Model(models[0].responses if models else (outcome,), tuple(terms), text if isinstance(text, str) else "")
        )
    return Fitted(models, labels, list(fits), frame), Dataset(Variables(columns, {}, frame.index), given=given)


def on_all_rows(values: pd.Series, rows: Bools) -> Any:
    """From the rows fitted. The others repeat a neighbour, and are excluded anyway."""
    return values.iloc[np.maximum(np.cumsum(rows) - 1, 0)].array


def _read(fit: Any, label: Any) -> LeastSquaresFit:
    try:
        solved = LeastSquaresFit.of(fit)
        solved.require_data()
        solved.rank_and_rss()
    except UnsupportedFitError as error:
        raise UnsupportedFitError(f"Model {label!r} cannot be compared. {error}") from None
    return solved


def _row_labels(solved: LeastSquaresFit) -> pd.Index | None:
    labels = solved.model.data.row_labels
    return None if labels is None else labels[solved.rows]


def _refuse_different(first: LeastSquaresFit, other: LeastSquaresFit, names: str) -> None:
    labels, other_labels = _row_labels(first), _row_labels(other)
    if first.nobs != other.nobs or (
        labels is not None and other_labels is not None and not labels.equals(other_labels)
    ):
        detail = (
            f"{first.nobs:,} and {other.nobs:,}" if first.nobs != other.nobs else "as many, but other labels or order"
        )
        raise ValueError(
            f"{names} were fitted on different rows ({detail}), so their criteria cannot be compared. Pass their "
            "formulas and the data to put them on one sample, or refit them on the same rows and weights."
        )
    if not _same(first.model.endog[first.rows], other.model.endog[other.rows]):
        raise ValueError(
            f"{names} have different values of the response ({first.model.endog_names} and {other.model.endog_names}), "
            "so their errors cannot be compared. Refit them with the same response on the same rows."
        )
    if (
        first.covariance is None
        and (first.is_whitened or other.is_whitened)
        and not _same(first.arrays()[0], other.arrays()[0])
    ):
        raise ValueError(
            f"{names} differ in their absorbed effects or errors. Pass their formulas and the data instead."
        )
    if not _same(first.weights, other.weights) or not _same(first.covariance, other.covariance):
        raise ValueError(
            f"{names} have different weights or GLS covariances, so their errors are on different scales. Refit them "
            "with the same ones."
        )


def _same(first: Floats | None, second: Floats | None) -> bool:
    if first is None or second is None:
        return first is second
    return bool(np.abs(first - second.astype(float)).max() <= 1e-14 * np.abs(first).max())


def _rows_of(solved: LeastSquaresFit) -> tuple[pd.Index, Bools, dict[str, Bools]]:
    """The index of the fit's data as far as statsmodels remembers it, the rows fitted, and why the others were not."""
    data = solved.model.data
    missing = list(getattr(data, "missing_row_idx", []))
    n_rows, frame = len(solved.rows) + len(missing), getattr(data, "frame", None)
    if isinstance(frame, pd.DataFrame) and len(frame) == n_rows:
        index = frame.index
    elif data.row_labels is None or (frame is not None and not isinstance(frame, pd.DataFrame)):
        index = pd.RangeIndex(n_rows)
    else:
        index, missing = data.row_labels, []
    is_missing, is_weightless = np.isin(range(len(index)), missing), np.zeros(len(index), dtype=bool)
    is_weightless[~is_missing] = ~solved.rows
    return index, ~is_missing & ~is_weightless, {"missing values": is_missing, "zero weight": is_weightless}


def _frame_of(solved: Sequence[LeastSquaresFit], index: pd.Index) -> pd.DataFrame:
    """The columns that the fits' formulas use, from those frames that have the index."""
    columns: dict[Any, Any] = {}
    for model in (one.model for one in solved):
        design, frame = design_of(model), getattr(model.data, "frame", None)
        if design and isinstance(frame, pd.DataFrame) and frame.index.equals(index):
            own = variables_of(frame, [model.endog_names, *(factor.name() for factor in design.factor_infos)])
            columns = (own.columns if own else {}) | columns
    return Variables(columns, {}, index).frame()

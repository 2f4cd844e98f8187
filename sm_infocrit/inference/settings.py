"""The columns of the data that a slope or a contrast sets, and the rows that it averages over."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing, suggestion
from ..data.dataset import Table, aligned, refuse_unaligned
from ..data.values import as_column
from ..data.variables import Variables
from ..formulas.encoding import Encoding
from ..formulas.factor import Factor, Levels
from ..formulas.syntax import called_name, read_code
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Bools, Floats, needs_memory
from ..search.run import Outcome

Changes = dict[Any, pd.Series]  # new values of some columns, on all rows of the data


@dataclass(frozen=True)
class Sample:
    """The rows that a model was fitted to, or one part of them, with columns that can be set."""

    outcome: Outcome
    predictor: Predictor  # its encoding has the rows
    _levels: dict[Any, list[Any] | None] = field(default_factory=dict)  # those found so far

    def changes(self, settings: Mapping[Any, Any]) -> Changes:
        return {name: self.setting(name, value) for name, value in settings.items()}

    @cached_property
    def variables(self) -> Variables:
        return self.outcome.request.search.reader.variables(self.predictor.encoding)

    @cached_property
    def factors(self) -> dict[Any, list[Factor]]:
        """Each column that the regressors use, with the factors that use it."""
        search = self.outcome.request.search
        factors = search.reader.factors(self.predictor.encoding, self.outcome.scores.comparable)
        by_column: dict[Any, list[Factor]] = {}
        for factor in factors:
            for name in _columns_used(factor):
                if self.variables.has_rows(name) and np.ndim(self.variables[name]) == 1:
                    by_column.setdefault(name, []).append(factor)
        return by_column

    @cached_property
    def absorbed(self) -> set[Any]:
        """The columns that the absorbed effects use."""
        codes = (code for term in self.predictor.model_columns.effects for code in term)
        return {name for code in codes for name in read_code(code).variables}

    @property
    def offsets(self) -> list[Any]:
        """The columns of any exposure and offset."""
        roles = self.predictor.encoding.dataset.roles
        return [roles[role] for role in ("exposure", "offset") if role in roles]

    def column(self, name: Any) -> pd.Series:
        """A column that can be set, on all rows of the data."""
        if name in self.absorbed:
            raise ValueError(
                f"{name} is part of the absorbed effects, which have no standard errors. Write "
                "those terms in the formula, with at most a hundred levels."
            )
        if name not in self.factors and name not in self.offsets:
            known = [
                known_name
                for known_name in (*self.factors, *self.offsets)
                if known_name not in self.absorbed
            ]
            raise ValueError(
                f"{name!r} is not a column that the regressors use. They use "
                f"{listing(known, 12) or 'none'}.{suggestion(str(name), known)}"
            )
        values = (
            self.variables if name in self.factors else self.predictor.encoding.dataset.variables
        )[name]
        if not isinstance(values, pd.Series):  # an array of the caller's
            values = as_column(values, name)
        return values.set_axis(self.variables.index)

    def fitted(self, name: Any) -> pd.Series:
        """A column that can be set, on the rows fitted."""
        return self.column(name)[self.predictor.encoding.rows]

    def levels(self, name: Any) -> list[Any] | None:
        """The values of a factor or a 0/1 column; None for a column that has a slope."""
        if name not in self._levels:
            values = self.fitted(name)
            self._levels[name] = None
            if self.is_factor(name) or (values.dtype.kind in "iuf" and _is_dummy(values)):
                used = pd.Categorical(values).remove_unused_categories()
                self._levels[name] = used.categories.tolist()
        return self._levels[name]

    def is_factor(self, name: Any) -> bool:
        """Whether the model knows only the values that the column has in the rows fitted."""
        dtype = self.column(name).dtype
        if dtype.kind in "iufmM" or isinstance(dtype, pd.PeriodDtype):
            return any(_is_boxed(factor, name) for factor in self.factors.get(name, []))
        return True

    def setting(self, name: Any, value: Any) -> pd.Series:
        """A column that has one value in every row, or the values given for each."""
        column = self.column(name)
        if not pd.api.types.is_list_like(value):
            is_coded = all(_is_levels_of(factor, name) for factor in self.factors.get(name, [None]))
            if is_coded and value in (self.levels(name) or ()):  # codes are far quicker than text
                codes = np.zeros(len(column), dtype=np.int8)
                return pd.Series(
                    pd.Categorical.from_codes(codes, pd.Index([value], object)), column.index
                )
            new = _like(as_column([value], str(name)), column, name)
            self._refuse_new_levels(name, new)
            return new.repeat(len(column)).set_axis(column.index)
        if not self.outcome.encoding.is_in_memory:
            raise needs_memory(f"Setting {name} to a value for each row")
        new, lacking = aligned(value, str(name), Table(None), column.index)
        refuse_unaligned(lacking, self.predictor.encoding.rows)
        new = _like(new, column, name)
        self._refuse_new_levels(name, new[self.predictor.encoding.rows])
        return new

    def _refuse_new_levels(self, name: Any, new: pd.Series) -> None:
        if not self.is_factor(name):
            return
        levels = self.levels(name) or []
        for value in new.unique().tolist():
            if value not in levels:
                raise ValueError(
                    f"{name} is never {value!r} in the rows fitted. Its levels are "
                    f"{listing(map(repr, levels), 12)}.{suggestion(str(value), levels)}"
                )

    def remarks_on(self, changes: Changes) -> Iterator[str]:
        for name, new in changes.items():
            if self.is_factor(name) or name not in self.factors:
                continue
            seen = self.fitted(name)
            new = new[self.predictor.encoding.rows]
            if new.min() < seen.min() or new.max() > seen.max():
                yield (
                    f"{name} is set outside the data, which run from {shown(seen.min())} to "
                    f"{shown(seen.max())}, so the estimate rests on the model's form alone."
                )

    def sources_using(self, names: Iterable[Any]) -> list[str]:
        """The keys of those of the model's sources that may depend on some columns."""
        sources = self.predictor.encoding.only([self.predictor.model]).sources
        if self.predictor.encoding.dataset.given:  # a fit's matrices do not say what they use
            return list(sources)
        return [key for key in sources if set(names).intersection(_columns_used(sources[key]))]

    def encoded(self, changes: Changes, sources: list[str]) -> Encoding:
        """The rows fitted, with some columns changed, and the `sources` that use them."""
        encoding = self.predictor.encoding
        changed = self.outcome.request.search.reader.with_changes(encoding, changes, sources)
        changed.dataset.refuse_invalid("exposure", "offset")
        changed = changed.at(encoding.rows)
        numbers = (changed.values[key][changed.kept] for key in sources)
        if changed.nobs < encoding.nobs or not all(np.isfinite(values).all() for values in numbers):
            raise ValueError(
                f"The formula has no value for some rows at these values of {listing(changes)}, "
                "or next to them, as with a new level or the log or root of zero. Use contrast or "
                "at= with other values."
            )
        return changed

    def weights(self, where: Any, weighted: bool) -> Floats:
        """What each row fitted counts for in an average."""
        encoding = self.predictor.encoding
        weights = np.ones(encoding.nobs)
        if where is not None:
            weights *= self._flags(where)
        given = encoding.dataset.numbers("weights")
        if weighted and given is not None:
            weights *= given[encoding.rows]
        if self.predictor.design.trials is not None:
            weights *= self.predictor.design.trials
        return weights

    def _flags(self, where: Any) -> Bools:
        rows = self.predictor.encoding.rows
        if isinstance(where, str):
            where = self.column(where)
        elif not self.outcome.encoding.is_in_memory:
            raise needs_memory("where= with a flag for each row, in place of a column's name,")
        flags, lacking = aligned(where, "where", Table(None), self.variables.index)
        refuse_unaligned(lacking, rows)
        flags = flags[rows]
        is_flag = flags.isin([0, 1, False, True])
        if not is_flag.all():
            raise ValueError(
                f"where must be True or False in every row fitted, as data.treated == 1 is. It has "
                f"{brief(flags[~is_flag].iloc[0])}."
            )
        return np.asarray(flags, dtype=bool)


def _columns_used(factor: Factor) -> list[Any]:
    """The columns whose values a factor takes. The unit and the time of lags only order rows."""
    expression = factor.expression
    ordering: set[Any] = set()
    for call in expression.ordered_calls():
        basis = expression.basis_of(call)
        assert basis
        arguments = basis.bind(call.args, {str(item.arg): item.value for item in call.keywords})
        for role in arguments.keys() & {"by", "time"}:
            ordering.update(read_code(ast.unparse(arguments[role])).variables)
        ordering.difference_update(read_code(ast.unparse(arguments["x"])).variables)
    for call in expression.syntax.calls:
        if called_name(call) == "groupby":
            for key in call.args:
                ordering.update(read_code(ast.unparse(key)).variables)
    return [name for name in expression.syntax.variables if name not in ordering]


def _is_boxed(factor: Factor, name: Any) -> bool:
    """Whether the factor is `C(name, ...)`, with a level for each value of the column."""
    call = factor.expression.syntax.root
    if not isinstance(factor, Levels) or not isinstance(call, ast.Call) or not call.args:
        return False
    return called_name(call) == "C" and ast.unparse(call.args[0]) in (name, f"Q({name!r})")


def _is_levels_of(factor: Factor | None, name: Any) -> bool:
    """Whether a factor only makes dummies of a column's own values."""
    return isinstance(factor, Levels) and (factor.code == name or _is_boxed(factor, name))


def _is_dummy(values: pd.Series) -> bool:
    return set(pd.unique(values.dropna())) == {0, 1}


def _like(new: pd.Series, column: pd.Series, name: Any) -> pd.Series:
    """New values of a column, in the type that the formula's code expects of it."""
    is_number = new.dtype.kind in "biuf"
    if column.dtype.kind in "iuf":
        if not is_number:
            raise ValueError(f"{name} holds numbers, so it cannot be set to {brief(new.iloc[0])}.")
        return new.astype(int) if new.dtype == bool else new
    if column.dtype.kind == "M":
        if is_number:
            raise ValueError(f"{name} holds dates, so set it to one, such as '2020-01-31'.")
        dates = pd.to_datetime(new)
        return dates.dt.tz_localize(column.dt.tz) if dates.dt.tz is None else dates
    # A cast would turn an unknown label into a missing value, or into True.
    if isinstance(column.dtype, pd.PeriodDtype) or new.isin(column.unique()).all():
        return new.astype(column.dtype)
    return new


def shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")

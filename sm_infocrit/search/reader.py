"""How new data, or changed data, becomes the columns of a search's models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset, Table
from ..data.variables import Variables
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import Factor, new_variables, read_new, read_response
from ..formulas.layout import Layout
from ..formulas.scope import DEFAULT_NAMES
from ..formulas.syntax import Model, read_code
from ..internals import design_of
from ..linalg.arrays import Floats


@dataclass(frozen=True)
class Reader:
    """For models that are formulas. `FitReader` overrides all of it for a user's own results."""

    responses: tuple[str, ...]

    def own_fit(self, position: int) -> Any:
        """The statsmodels result that the user passed for a candidate; None for a formula."""
        return None

    def layout(self, position: int) -> Layout | None:
        """How the formula of a user's own fit makes its columns; None if there is no such fit."""
        return None

    def variables(self, encoding: Encoding) -> Variables:
        """The columns of the data that the formulas read."""
        return encoding.dataset.variables

    def factors(self, encoding: Encoding, models: Sequence[Model]) -> list[Factor]:
        """The factors that read `variables` to make the columns of an encoding."""
        return list(encoding.sources.values())

    def with_changes(
        self, encoding: Encoding, changes: dict[Any, Any], sources: Iterable[str]
    ) -> Encoding:
        """An encoding with some of `variables` changed, for the `sources` that use them.

        The other sources stay as they are, so a change of the time does not disorder lags.
        """
        fitted = encoding.dataset.variables
        changed = replace(fitted, columns=fitted.columns | changes)
        values = dict(encoding.values)
        for key in sources:
            values[key] = read_new(encoding.sources[key], fitted, changed)
        dataset = replace(encoding.dataset, variables=changed)
        return replace(encoding, dataset=dataset, values=values)

    def read_new(self, encoding: Encoding, data: Any) -> Variables:
        """What the encoding's factors, and the options, need of new data."""
        names = []
        for source in encoding.sources.values():
            names += source.expression.column_names()
        if len(self.responses) > 1:  # successes and failures tell a new row's trials
            for code in self.responses:
                names += Expression.of(code, encoding.dataset.variables).column_names()
        names += encoding.dataset.roles.values()
        return with_offsets(read_columns(data, names), encoding.dataset)


def read_columns(data: Any, names: Iterable[Any]) -> Variables:
    """The columns of new data that have one of some names."""
    table = Table(data)
    used = [name for name in names if name in table]
    if not any(np.ndim(table[name]) for name in used):  # then another column tells the rows
        used += [name for name in table.names if np.ndim(table[name])][:1] or table.names[:1]
    return new_variables({name: table[name] for name in used}, used, table.index)


def with_offsets(new: Variables, dataset: Dataset) -> Variables:
    """New rows must bring their own offset and exposure, unless they are the selection's rows.

    Those rows get their weights too.
    """
    columns = dict(new.columns)
    for role in ("offset", "exposure", "weights"):
        name = dataset.roles.get(role)
        if name is None or name in columns:
            continue
        if not dataset.partitions and _is_same_data(new, dataset.variables):
            columns[name] = dataset.variables[name]
        elif role != "weights":
            raise ValueError(
                f"The model has an {role}, so the data needs it too, as a column named {name!r}."
            )
    return replace(new, columns=columns)


def _is_same_data(new: Variables, fitted: Variables) -> bool:
    if not new.index.equals(fitted.index):
        return False
    shared = [name for name in new.columns if name in fitted]
    return all(pd.DataFrame(fitted[name]).equals(pd.DataFrame(new[name])) for name in shared)


@dataclass(frozen=True)
class FitReader(Reader):
    """For a user's own results, each of which makes the matrices of its terms."""

    models: list[Model]
    labels: pd.Index
    fits: list[Any]
    frame: pd.DataFrame

    def own_fit(self, position: int) -> Any:
        return self.fits[position]

    def layout(self, position: int) -> Layout | None:
        design = design_of(self.fits[position].model)
        return None if design is None else Layout.of_design(design, self.frame)

    def variables(self, encoding: Encoding) -> Variables:
        return Variables(dict(self.frame.items()), {}, self.frame.index)

    def factors(self, encoding: Encoding, models: Sequence[Model]) -> list[Factor]:
        factors: list[Factor] = []
        for model in models:
            layout = self.layout(self.models.index(model))
            if layout is None:
                raise ValueError(
                    "A fit without a formula does not say how its columns depend on each other. "
                    "Compare formulas, or use effect for a coefficient."
                )
            factors += layout.factors.values()
        return factors

    def with_changes(
        self, encoding: Encoding, changes: dict[Any, Any], sources: Iterable[str]
    ) -> Encoding:
        """A matrix does not say what it was made from, so all are made again."""
        dataset = encoding.dataset
        roles = {name: dataset.variables[name] for name in dataset.roles.values()}
        return encoding.on(self.read_new(encoding, roles | dict(self.frame.items()) | changes))

    def read_new(self, encoding: Encoding, data: Any) -> Variables:
        """The matrices of the encoding's terms, each made by a fit that has it."""
        columns: dict[Any, Any] = {}
        lacking = set(encoding.sources)
        while True:  # at least once, to learn the index
            position = self._best_source(lacking)
            regressors, index = self._regressors(position, data)
            columns |= self.split(position, regressors, encoding.dataset)
            lacking -= columns.keys()
            if not lacking:
                break

        if not isinstance(data, np.ndarray):
            table = Table(data)
            for name in encoding.dataset.roles.values():
                if name in table:
                    columns[name] = table[name]
            columns |= self._successes_and_failures(table)
        return with_offsets(Variables(columns, {}, index), encoding.dataset)

    def _best_source(self, codes: set[str]) -> int:
        """The fit with most of some terms and fewest others, so that new data needs least."""

        def merit(position: int) -> tuple[int, int]:
            regressors = self.models[position].regressors
            return len(codes.intersection(regressors)), -len(regressors)

        return max(range(len(self.fits)), key=merit)

    def _successes_and_failures(self, table: Table) -> dict[str, Floats]:
        """The successes and failures that new data has columns for, which tell its trials."""
        found = {}
        for model, fit in zip(self.models, self.fits, strict=True):
            if len(model.responses) == 1:
                continue
            for code, name in zip(model.responses, fit.model.endog_names, strict=True):
                needed = set(read_code(name).variables) - {"I", "Q", "np"}
                if needed and all(column in table for column in needed):
                    frame = pd.DataFrame({column: table[column] for column in needed})
                    variables = variables_with_numpy(frame)
                    found[code] = read_response(Expression.of(name, variables), variables)[0]
        return found

    def split(self, position: int, regressors: Floats, dataset: Dataset) -> dict[str, Floats]:
        """A fit's design as the matrices of its terms."""
        matrices = {}
        start = 0
        for term in self.models[position].terms:
            if not term:  # the intercept
                start += 1
                continue
            end = start + len(dataset.given[term[0]])
            matrices[term[0]] = regressors[:, start:end]
            start = end
        return matrices

    def _regressors(self, position: int, data: Any) -> tuple[Floats, pd.Index]:
        """One fit's design on new data, and the index of that."""
        layout = self.layout(position)
        if layout:
            new = read_columns(data, layout.variable_names)
            return layout.read(new), new.index

        model = self.fits[position].model
        label = self.labels[position]
        if getattr(model, "formula", None) is not None:
            raise ValueError(
                f"Model {label!r} has a formula that patsy did not read, as under formulaic, so "
                "its columns cannot be built for new data here. Use that fit's own predict, or "
                "pass the formulas and the data to compare."
            )
        frame = pd.DataFrame(data)
        if set(model.exog_names) <= set(frame.columns):
            frame = frame[model.exog_names]
        elif frame.shape[1] != len(model.exog_names):
            raise ValueError(
                f"Model {label!r} has no formula, so the data must be its columns: "
                f"{model.exog_names}."
            )
        return frame.to_numpy(float), frame.index


def variables_with_numpy(frame: pd.DataFrame) -> Variables:
    """A frame, with the names that a fit's response may call."""
    names = {"np": np, "I": DEFAULT_NAMES["I"], "Q": DEFAULT_NAMES["Q"]}
    return Variables(dict(frame.items()), names, frame.index)

"""What every search does, and what it finds."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..criteria.table import QUANTITIES, least
from ..data.dataset import Dataset, Table
from ..data.variables import Variables
from ..formulas.columns import columns_of_models
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import new_variables
from ..formulas.syntax import Model
from ..likelihoods.base import Likelihood
from ..likelihoods.least_squares import LeastSquares
from ..linalg.arrays import Floats
from ..linalg.design import Column, Columns, Design
from ..linalg.triangle import Triangle
from .options import Options


@dataclass(frozen=True)
class Scores:
    labels: pd.Index
    models: list[Model]
    table: dict[str, Any]
    criterion: str
    winner: int
    undefined: dict[str, str] = field(
        default_factory=dict
    )  # why a criterion has no value somewhere
    remarks: list[str] = field(default_factory=list)
    errors: str = "iid"

    @property
    def chosen(self) -> Model:
        return self.models[self.winner]

    @property
    def peers(self) -> list[Model]:
        """The candidates that share the chosen one's response and likelihood."""
        return [model for model in self.models if model.responses == self.chosen.responses]


def preferred(table: dict[str, Any], criterion: str) -> int:
    """The position of the candidate that a criterion prefers; -1 if none has a value."""
    return int(least(QUANTITIES[criterion].loss(table[criterion])[:, None], table["n_params"])[0])


@dataclass(frozen=True)
class Task:
    """What a search runs on."""

    encoding: Encoding
    likelihood: Likelihood
    options: Options
    progress: bool = False
    is_brief: bool = False  # only the winner is wanted, as in a fold


@dataclass(frozen=True)
class Space(ABC):
    """All that a search can choose, as columns of one design, to choose again at little cost."""

    design: Design
    columns: Columns
    base: Columns
    largest: Columns  # the candidate with most columns

    draws_at_once: ClassVar[int] = 8

    @abstractmethod
    def choose(
        self, triangle: Triangle, responses: Floats, likelihood: LeastSquares, criterion: str
    ) -> list[Hashable]:
        """The winner on all rows for each column of `responses`, in the triangle's coordinates."""

    @abstractmethod
    def without(self, column: Column) -> "Space":
        """The same choice among models that lack a column which all of these have."""

    @abstractmethod
    def keys(self) -> Any:
        """Of every model, lazily."""

    @abstractmethod
    def columns_of(self, key: Any) -> Columns: ...

    @abstractmethod
    def model_of(self, key: Any) -> Model: ...

    @abstractmethod
    def key_of(self, model: Model) -> Hashable: ...


@dataclass(frozen=True)
class Search(ABC):
    models: list[Model]  # those whose factors must be learnt

    @abstractmethod
    def run(self, task: Task) -> Scores: ...

    @abstractmethod
    def space(self, task: Task, scores: Scores) -> Space: ...

    @abstractmethod
    def names(self, labels: pd.Index, models: Sequence[Model], winner: int) -> list[str]:
        """Each candidate as a sentence names it."""

    def frequencies(self, scores: Scores, wins: Counter[Model]) -> pd.Series:
        """The share of some wins that each candidate has."""
        positions = {
            model: position for position, model in reversed(list(enumerate(scores.models)))
        }
        counts = np.bincount(
            [positions[model] for model in wins], list(wins.values()), len(scores.labels)
        )
        return pd.Series(counts / counts.sum(), scores.labels, name="frequency")

    @property
    def is_quick_to_refit(self) -> bool:
        """Whether it may take, unasked, a likelihood that is fitted for each model."""
        return True

    def is_same_with(self, task: Task, scores: Scores, space: Space, nobs: int) -> bool:
        """Whether it would have these candidates and this criterion on only `nobs` of the rows."""
        return True

    def joined(self, task: Task, scores: Scores, models: Sequence[Model]) -> Model:
        """A model that holds all of some candidates."""
        every = models[0].with_terms(term for model in models for term in model.terms)
        columns = {
            term: set(own)
            for term, own in columns_of_models(task.encoding, [every])[0].by_term.items()
        }
        inside = [
            term for term, own in columns.items() if any(own < other for other in columns.values())
        ]
        joined = every.with_terms(term for term in every.terms if term not in inside)
        return next((model for model in models if set(model.terms) == set(joined.terms)), joined)

    def spellings(self, name: Any, scores: Scores, position: int) -> set[str]:
        """What a coefficient may be called in one candidate."""
        return {name}

    def likelihood_of(self, model: Model, default: Likelihood) -> Likelihood:
        return default

    def varying(self, model: Model) -> list[str]:
        """The codes of a model's factors whose size is chosen."""
        return []

    def read_new(self, encoding: Encoding, data: Any) -> Variables:
        """What the encoding's factors, and the options, need of new data."""
        names = [
            name
            for source in encoding.sources.values()
            for name in source.expression.column_names()
        ]
        if len(self.models[0].responses) > 1:  # successes and failures tell a new row's trials
            for code in self.models[0].responses:
                names += Expression.of(code, encoding.dataset.variables).column_names()
        table = Table(data)
        # With no column to use, as for a constant, any one tells the number of rows.
        used = [
            name for name in (*names, *encoding.dataset.roles.values()) if name in table
        ] or table.names[:1]
        return with_offsets(
            new_variables({name: table[name] for name in used}, used, table.index), encoding.dataset
        )


def with_offsets(new: Variables, dataset: Dataset) -> Variables:
    """New rows must bring their own offset and exposure, unless they are the selection's rows."""
    fitted, columns = dataset.variables, dict(new.columns)
    for role in dataset.roles.keys() & {"offset", "exposure"}:
        if (name := dataset.roles[role]) not in columns:
            shared = [key for key in columns if key in fitted]
            if not new.index.equals(fitted.index) or not all(
                pd.DataFrame(fitted[key]).equals(pd.DataFrame(new[key])) for key in shared
            ):
                raise ValueError(
                    f"The model has an {role}, so the data needs it too, "
                    f"as a column named {name!r}."
                )
            columns[name] = fitted[name]
    return replace(new, columns=columns)

"""What a selection is asked (`Request`), how it looks (`Search`), and what it finds (`Scores`)."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..criteria.table import QUANTITIES, Statistics, least
from ..data.dataset import Dataset
from ..formulas.columns import columns_of_models
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.rare_levels import RareLevels
from ..formulas.syntax import Model, Term
from ..formulas.timeline import LAG_TIMES, lagged_response
from ..likelihoods.base import FitStatistics, Likelihood
from ..likelihoods.least_squares import LeastSquares
from ..linalg.arrays import Bools, Floats, Ints, needs_memory
from ..linalg.design import Column, Columns, Design
from ..linalg.family import Family
from ..linalg.triangle import Triangle
from ..partitioned.survey import survey_partitions
from .options import Options
from .reader import Reader

NO_WINNER = -1
PASSED_OVER = "passed_over"  # a column that flags the candidates which cannot win, if there are any


@dataclass(eq=False)
class Request:
    """All that a search runs on: the candidates, a copy of the data, and the options.

    A copy made by `dataclasses.replace` shares the encoding, so a request for other rows or other
    factors must set `learnt` too.
    """

    search: "Search"
    dataset: Dataset
    options: Options
    likelihood: Likelihood = field(default_factory=LeastSquares)  # `run` sets it by the options
    learnt: Encoding | None = None  # None: not yet, as after unpickling
    progress: bool = False
    winner_only: bool = True  # only the winner is wanted, and no other criteria or remarks

    @property
    def encoding(self) -> Encoding:
        """The factors as learnt from the data, and the rows fitted."""
        if self.learnt is None:
            self.learnt = self.encode()
        return self.learnt

    def encode(self, rows: Bools | None = None, refuse_mostly_missing: bool = False) -> Encoding:
        """Learn the factors afresh, from all the rows or from some."""
        if self.dataset.partitions:
            if rows is not None:
                raise needs_memory()
            return survey_partitions(self.search.models, self.dataset)
        family = self.options.family
        return Encoding.learn(
            self.search.models,
            self.dataset,
            self.options.absorbed,
            rows,
            takes_labels=family is not None and Family.of(family).kind == "binomial",
            refuse_mostly_missing=refuse_mostly_missing,
        )

    def trend(self) -> Any:
        """The name of the variable whose degree is chosen, if there is just one."""
        variables = self.dataset.variables
        names: set[Any] = set()
        for code in self.search.varying(self.search.models[-1]):
            expression = Expression.of(code, variables)
            if not expression.looks_back():
                names.update(filter(variables.has_rows, expression.syntax.variables))
        return None if len(names) != 1 else names.pop()

    def may_switch_to_ar1(self) -> bool:
        """Whether AR(1) errors may be taken unasked: for one dated series, under default options.

        On rows that are not a time series, a rough curve would pass for autocorrelation.
        """
        timeline = self.dataset.timeline
        models = self.search.models
        if replace(self.options, dk_params=0) != Options() or "groups" in self.dataset.roles:
            return False
        if not timeline or not self.search.is_quick_to_refit:
            return False
        if len({model.responses for model in models}) > 1:
            return False
        is_dated = timeline.calendar is not None and timeline.source != LAG_TIMES
        if not is_dated or timeline.is_panel or timeline.has_repeats:
            return False
        if lagged_response(self.encoding, models[0]):
            return False
        return bool((timeline.chronology.units[self.encoding.rows] >= 0).all())


@dataclass(frozen=True)
class Scores:
    """The table of some models and, once `conclude` has chosen, the winner with remarks on it."""

    labels: pd.Index
    models: list[Model]
    table: dict[str, Any]  # by quantity, an array with a value for each model
    criterion: str
    winner: int = NO_WINNER  # a position in the table
    undefined: dict[str, str] = field(default_factory=dict)  # why a criterion lacks some value
    remarks: list[str] = field(default_factory=list)
    errors: str = "iid"
    method: str = ""  # how a search of terms ran: "exhaustive", "local", "forward" and so on
    statistics: Statistics | None = None  # what the criteria share, such as the noise variance

    # These explain the table to `conclude`, and pickles leave them out.
    measures: Sequence[FitStatistics] = ()
    rare_levels: dict[str, RareLevels | None] = field(default_factory=dict)  # by criterion

    @property
    def chosen(self) -> Model:
        return self.models[self.winner]

    @property
    def chosen_label(self) -> Any:
        return self.labels.tolist()[self.winner]

    @property
    def is_passed_over(self) -> Bools:
        return self.table.get(PASSED_OVER, np.zeros(len(self.models), dtype=bool))

    @property
    def training_losses(self) -> Floats:
        """Each candidate's deviance, or its mse if the table has none."""
        if "deviance" in self.table:
            return np.asarray(self.table["deviance"])
        return np.asarray(self.table["mse"])

    @property
    def comparable(self) -> list[Model]:
        """The candidates that share the chosen one's response and likelihood."""
        return [model for model in self.models if model.responses == self.chosen.responses]


def preferred(table: dict[str, Any], criterion: str) -> int:
    """The position of the candidate that a criterion prefers; `NO_WINNER` if none has a value."""
    losses = QUANTITIES[criterion].loss(table[criterion])
    losses = np.where(table.get(PASSED_OVER, False), np.nan, losses)
    return int(least(losses[:, None], table["n_params"])[0])


@dataclass(frozen=True)
class Search(ABC):
    """A set of candidates, and the way to find the best of them.

    A new kind of search needs only `run`, `space` and `names`. The other methods answer the
    questions that come after the choice, and their defaults suit a search whose first model holds
    every term.

    Parameters
    ----------
    models : list of Model
        The models whose factors must be learnt, which need not be all the candidates. A row that
        any of them lacks is dropped for all.

    Notes
    -----
    A search holds no data and no result. So it can run again on other rows or other responses,
    which is how `cross_validate` and `assess` count it. With the same request it must find the same
    winner, whatever the load on the machine.
    """

    models: list[Model]

    lists_all: ClassVar[bool] = False  # whether the table has every candidate

    @abstractmethod
    def run(self, request: Request) -> Scores:
        """Score the candidates and choose one.

        Parameters
        ----------
        request : Request
            With its likelihood set. Under `winner_only`, the table needs only the criterion.

        Returns
        -------
        Scores
            The table, on the same rows for every model, with its `winner`.

        Raises
        ------
        ValueError
            If no candidate has a value of the criterion.
        """

    @abstractmethod
    def space(self, request: Request, scores: Scores) -> "Space":
        """The candidates as columns of one design, so that choosing again reads no formula.

        Parameters
        ----------
        request : Request
        scores : Scores
            What `run` found. The space must choose by the same method.

        Returns
        -------
        Space
        """

    @abstractmethod
    def names(self, labels: pd.Index, models: Sequence[Model], winner: int) -> list[str]:
        """What a note calls each candidate, such as "degree 3".

        Parameters
        ----------
        labels : Index
            Of the rows of the table.
        models : sequence of Model
            One for each label.
        winner : int
            The position of the chosen one, from which the others may be described.

        Returns
        -------
        list of str
        """

    # The candidates

    @property
    def is_quick_to_refit(self) -> bool:
        """Whether it may take, unasked, a likelihood that is fitted for each model."""
        return True

    def searched(self, scores: Scores) -> list[Model]:
        """Models that between them hold every term searched. By default the first holds all."""
        return self.models[:1]

    def held_terms(self) -> list[Term]:
        """The terms that every candidate holds."""
        first, *others = self.models
        return [term for term in first.terms if all(term in model.terms for model in others)]

    def varying(self, model: Model) -> list[str]:
        """The codes of a model's factors whose size is chosen."""
        return []

    def joined(self, request: Request, scores: Scores, models: Sequence[Model]) -> Model:
        """The least model that holds each of some `models`. It is one of them, if that will do.

        A term whose columns another term has too, as a lower degree does, is left out.
        """
        whole = models[0].with_terms(term for model in models for term in model.terms)
        (laid_out,) = columns_of_models(request.encoding, [whole])
        columns = {term: set(term_columns) for term, term_columns in laid_out.by_term.items()}
        redundant = set()
        for term, term_columns in columns.items():
            if any(term_columns < other for other in columns.values()):
                redundant.add(term)
        joined = whole.with_terms(term for term in whole.terms if term not in redundant)
        for model in models:
            if set(model.terms) == set(joined.terms):
                return model
        return joined

    def reference_models(
        self, request: Request, scores: Scores, curves: Container[str]
    ) -> Iterable[Model]:
        """Models with every term and room in each size, the roomiest first.

        Parameters
        ----------
        request : Request
        scores : Scores
        curves : container of str
            The codes of those `sized_factors` that must be at their largest size in every model,
            because the reference will put a spline in their place.

        Returns
        -------
        iterable of Model
            The last has no more room than the chosen model.
        """
        return self.searched(scores)

    def sized_factors(self, request: Request, scores: Scores) -> dict[str, tuple[str, str | None]]:
        """The factors whose size was searched.

        Returns
        -------
        dict
            By the code of each at its largest size, its code as the user wrote it, and its code in
            the chosen model or None if that lacks it.
        """
        return {}

    def n_places(self, scores: Scores) -> int:
        """How many candidates differ from the chosen one only in a place, as of a break."""
        return 1

    def has_same_candidates_without(
        self, request: Request, scores: Scores, space: "Space", left_out: Ints
    ) -> bool:
        """Whether a fold's search would differ from this one in its rows alone.

        Default sizes and the default criterion depend on the rows, so they may change without the
        positions `left_out`. If they cannot, the fold may be chosen from the same `space`.
        """
        return True

    def frequencies(self, scores: Scores, wins: Counter[Model]) -> pd.Series:
        """Each candidate's share of the `wins` of a repeated selection, by its label.

        A model that is listed twice has its wins in its first row.
        """
        positions: dict[Model, int] = {}
        for position, model in enumerate(scores.models):
            positions.setdefault(model, position)
        counts = np.zeros(len(scores.labels))
        for model, count in wins.items():
            counts[positions[model]] += count
        return pd.Series(counts / counts.sum(), scores.labels, name="frequency")

    def spellings(self, name: Any, scores: Scores, position: int) -> set[str]:
        """What a coefficient may be called in one candidate."""
        return {name}

    def shapes(self, model: Model) -> dict[str, str]:
        """After a search over terms and their sizes, each term as "out", "straight" or "curved"."""
        return {}

    def written(self, term: Term) -> Term:
        """A model's term as the user wrote it, where the search has chosen its own size."""
        return term

    def keeping(self, terms: Iterable[Term]) -> "Search":
        """The search with some terms held in every model. A list stays as it is."""
        return self

    # How its models meet the data

    @property
    def reader(self) -> Reader:
        return Reader(self.models[0].responses)

    def likelihood_of(self, model: Model, default: Likelihood) -> Likelihood:
        """The likelihood that one candidate is fitted by."""
        return default


@dataclass(frozen=True)
class Space(ABC):
    """All that a search can choose, as columns of one design, to choose again at little cost.

    A key stands for one candidate: a position in a list, or a subset of terms.
    """

    design: Design
    columns: Columns
    base: Columns  # those of every candidate
    largest: Columns  # the candidate with most columns

    draws_at_once: ClassVar[int] = 8  # responses for one call of `choose`, between progress reports
    cautious_criterion: ClassVar[str] = "ebic"  # one that does not overfit when rows are few

    @abstractmethod
    def choose(
        self, triangle: Triangle, responses: Floats, likelihood: LeastSquares, criterion: str
    ) -> list[Hashable]:
        """The winner's key for each column of `responses`, in the triangle's coordinates."""

    @abstractmethod
    def keys(self) -> Any:
        """The key of every candidate, lazily."""

    @abstractmethod
    def columns_of(self, key: Any) -> Columns: ...

    @abstractmethod
    def model_of(self, key: Any) -> Model: ...

    @abstractmethod
    def key_of(self, model: Model) -> Hashable: ...

    @abstractmethod
    def without(self, column: Column) -> "Space":
        """The same choice among models that lack a column which all of these have."""

    def up_to(self, max_terms: int) -> "Space":
        """The space of models with at most so many optional terms. A list stays as it is."""
        return self

    def with_quick_method(self) -> "Space":
        """The space with a greedy or local search for an exact one. A list stays as it is."""
        return self

    def cut_down(self, scores: Scores) -> "Space":
        """A smaller or greedy version, for repeating the choice hundreds of times."""
        return self.with_quick_method()

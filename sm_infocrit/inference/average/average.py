"""A weighted mean of the candidates, in place of one choice.

`model_weights` gives the weights. Here the candidates' coefficients are put on one set of columns,
with zeros for those that a candidate lacks. Where the mean is linear in the coefficients, their
weighted mean then predicts for all the candidates at once. Under a link each predicts for itself.

References
----------
Claeskens and Hjort (2008), Model Selection and Model Averaging.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, cast

import numpy as np
import pandas as pd

from ...arguments import one_of
from ...data.values import is_dask
from ...formulas.columns import ModelColumns, columns_of_models
from ...formulas.encoding import Encoding
from ...formulas.syntax import Model, Term, parse, spelt_alike
from ...likelihoods.designs import build_design
from ...likelihoods.predictor import Predictor, spread, warn_not_estimable
from ...linalg.arrays import Bools, Floats
from ...linalg.design import Columns, union
from ...linalg.solution import Solution
from ...linalg.triangle import Triangle
from ...parallel import progress_bar
from ...partitioned.folds import predict_lazily
from ...report.plots import plot_shares
from ...report.summary import MOST_ROWS, Report, Summary, significant
from ...report.winners import plot_winners, shares_shown, winners_table
from ...search.run import Outcome
from ...search.terms.subsets import SubsetSpace
from ..candidate import fewest_absorbed
from .weights import (
    INFORMATION_CRITERIA,
    METHODS,
    OPTIMISED,
    Weights,
    default_method,
    model_weights,
)

_LEAST_WEIGHT = 1e-14  # a candidate with less adds only rounding to an average
# Past this many columns, those that only candidates without weight have are left out of `params`.
_MOST_IDLE_COLUMNS = 500
# If no sampled candidate has this much weight, their order is chance, and a summary lists none.
_LEAST_SAMPLED_WEIGHT_SHOWN = 0.05
_DESCRIPTIONS = {
    "mallows": "Mallows weights (Hansen)",
    "jackknife": "jackknife weights (Hansen and Racine)",
    "tempered": "tempered weights, which are for predicting and are not probabilities",
}


@dataclass(frozen=True, repr=False, eq=False)
class Average(Report):
    """What `Selection.average` returns.

    Attributes
    ----------
    method : str
    weights : Series
        By candidate; sums to 1. Its name says if they were sampled, or are from a quasi-likelihood.
    params : Series
        The weighted mean of the coefficients, each counting as zero where its term is absent.
    importance : Series
        By term as written, the weight of the candidates that hold it at any size.
    notes : list of str
        How the candidates were sampled, if they were.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> import sm_infocrit as ic
    >>> data = sm.datasets.stackloss.load_pandas().data
    >>> ic.select_terms("STACKLOSS ~ .", data).average("aic").importance.round(1).to_dict()
    {'AIRFLOW': 1.0, 'WATERTEMP': 1.0, 'ACIDCONC': 0.4}
    """

    method: str
    weights: pd.Series
    params: pd.Series
    importance: pd.Series
    _outcome: Outcome
    _models: list[Model]  # between them they have all the columns
    _shares: Floats  # of the rows of `_coefficients`
    _coefficients: Floats  # one row if the mean is linear in them, else one for each candidate

    @property
    def notes(self) -> list[str]:
        return list(self.weights.attrs.get("notes", []))

    def predict(self, data: Any = None) -> pd.Series:
        """The weighted mean of the candidates' predictions.

        Parameters
        ----------
        data : DataFrame or dict, optional
            By default the data of the selection.

        Returns
        -------
        Series
            NaN, with a warning, for a row that any candidate with weight cannot determine. For a
            Dask DataFrame, a lazy Dask Series.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> average = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).average()
        >>> average.predict({"x": [0.5, 1.0]}).size
        2
        """
        request = self._outcome.request
        predictor = self._joint.predictor
        if data is None and request.dataset.partitions:
            data = request.dataset.partitions.frame
        if is_dask(data):
            return predict_lazily(self._outcome, predictor, data, self._predict)
        on = predictor.encoding
        return self._predict(
            on if data is None else on.on(request.search.reader.read_new(on, data))
        )

    def _predict(self, on: Encoding) -> pd.Series:
        predictor = self._joint.predictor
        regressors = predictor.unchecked_regressors(on)
        is_estimable = predictor.is_estimable(on, regressors)
        if not is_estimable.all():  # the columns may be aliased only when all are together
            is_estimable = predictor.is_estimable(on, regressors, self._weighted_columns)
        warn_not_estimable(on, is_estimable, stacklevel=4)

        means = np.zeros(on.nobs)
        for share, coefficients in zip(self._shares, self._coefficients, strict=True):
            if predictor.design.effects and not predictor.likelihood.is_gaussian:
                # Under a link the absorbed effects are not linear in the coefficients.
                means += share * self._joint.refitted(coefficients != 0).means(on)
            else:
                linear = regressors.known + regressors.matrix @ coefficients
                means += share * predictor.likelihood.family.mean(linear)
        means[~is_estimable] = np.nan
        return pd.Series(spread(means, on), on.dataset.variables.index)

    def summary(self) -> Summary:
        """The heaviest candidates, the importance of the terms, and the coefficients."""
        dispersion = self.weights.attrs.get("dispersion")
        criterion = f"quasi-{self.method}" if dispersion else self.method
        method = _DESCRIPTIONS.get(self.method, f"Akaike weights, from {criterion}")
        if dispersion:
            method += f"; -2 llf is divided by the dispersion, {significant(dispersion, 3)}"
        count = f"{len(self.weights):,}"
        if self.notes:
            count += " distinct ones, sampled"
        tables = []
        legend: list[tuple[str, str]] = []
        notes: list[str] = []
        if not self.notes or self.weights.max() >= _LEAST_SAMPLED_WEIGHT_SHOWN:
            chosen = self._outcome.scores.chosen_label
            header, rows, legend, notes = winners_table(self.weights, chosen, "weight")
            if self.method in INFORMATION_CRITERIA and not self.notes:
                header.append(f"{criterion} difference")
                for row, weight in zip(rows, shares_shown(self.weights, chosen), strict=True):
                    difference = 2 * np.log(self.weights.max() / weight) if weight else np.nan
                    row.append(significant(difference, 3))
            tables.append([header, *rows])
        if self._shows_importance:
            shares = [[str(term), f"{share:.1%}"] for term, share in self._by_importance.items()]
            tables.insert(0, [["term", "importance"], *shares])
            meaning = "the weight of the models that hold the term"
            if self.method == "tempered":
                meaning += "; a useless term may get half"
            elif self.method in OPTIMISED:
                meaning += ", which is not a probability"
            legend.append(("importance", meaning))
        # The coefficients of several sizes of a curve mean nothing one by one.
        if not self._outcome.request.search.shapes(self._outcome.scores.chosen):
            cells = [[str(name), significant(value, 4)] for name, value in self.params.items()]
            tables.append([["regressor", "coef"], *cells])
        legend += [("sampled", note) for note in self.notes]
        facts = [("Method", method), ("Models", count)]
        (header, *rows), *further = tables
        return Summary("Model average", facts, header, rows, legend, notes, further)

    def plot(self, ax: Any = None) -> Any:
        """Draw the importance after a search over terms, and otherwise the weights.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.figure.Figure
        """
        scores = self._outcome.scores
        if not self._shows_importance:
            return plot_winners(self.weights, scores.chosen_label, "weight", ax)
        search = self._outcome.request.search
        chosen = {":".join(search.written(term)) for term in scores.chosen.terms}
        shown = self._by_importance.iloc[:MOST_ROWS]
        is_chosen = [term in chosen for term in shown.index]
        names = list(shown.index)
        return plot_shares(names, shown.to_numpy(), is_chosen, "term", "importance", None, ax)

    def __getstate__(self) -> dict[str, Any]:
        public = {
            "method": self.method,
            "weights": self.weights,
            "params": self.params,
            "importance": self.importance,
        }
        models = [(model.responses, model.terms, model.text) for model in self._models]
        mixture = (models, self._shares, self._coefficients)
        return {"public": public, "outcome": self._outcome, "mixture": mixture}

    def __setstate__(self, state: dict[str, Any]) -> None:
        models, shares, coefficients = state["mixture"]
        vars(self).update(
            state["public"],
            _outcome=state["outcome"],
            _models=[Model(*model) for model in models],
            _shares=shares,
            _coefficients=coefficients,
        )

    @cached_property
    def _joint(self) -> "_JointModel":
        return _JointModel.of(self._outcome, self._models)

    @cached_property
    def _weighted_columns(self) -> list[Columns]:
        """The columns of the candidates that have weight, or of enough to hold the rest."""
        scores = self._outcome.scores
        labels = self.weights.index[self.weights > _LEAST_WEIGHT]
        if self._outcome.request.search.lists_all:
            by_label = dict(zip(scores.labels, scores.models, strict=True))
            models = [by_label[label] for label in labels]
        else:
            models = _largest_subsets(map(parse, labels))
        return [self._joint.columns_of(model) for model in models]

    @property
    def _shows_importance(self) -> bool:
        return not self._outcome.request.search.lists_all and not self.importance.empty

    @property
    def _by_importance(self) -> pd.Series:
        return self.importance.sort_values(ascending=False, kind="stable")


def average_candidates(
    outcome: Outcome, method: Any, rng: np.random.Generator, progress: bool
) -> Average:
    if method is None:
        method = default_method(outcome)
    method = one_of(method, "method", METHODS)
    outcome.refuse_mixed_scales("average")
    weights = model_weights(outcome, method, rng, progress)

    models = _spanning_models(outcome, weights)
    joint = _JointModel.of(outcome, models)
    shares, coefficients = _fit_each(joint, weights, progress)

    params = pd.Series(shares @ coefficients, spelt_alike(joint.names))
    result = Average(
        method,
        weights.series("weight"),
        params.groupby(level=0, sort=False).sum(),
        pd.Series(weights.importance, dtype=float, name="importance"),
        outcome,
        models,
        shares,
        coefficients,
    )
    vars(result)["_joint"] = joint  # so that predict need not read the rows again
    return result


@dataclass(frozen=True)
class _JointModel:
    """The columns of some models together. The predictor's own coefficients are not used."""

    predictor: Predictor
    laid_out: dict[Model, ModelColumns]
    names: list[str]  # of the predictor's columns

    @classmethod
    def of(cls, outcome: Outcome, models: Sequence[Model]) -> "_JointModel":
        encoding = outcome.encoding.reported(models)
        likelihood = outcome.likelihood
        fewest = fewest_absorbed(outcome) if likelihood.absorbs else np.inf
        laid_out = columns_of_models(encoding, models, fewest)

        # A column that several models share has its name in the largest.
        by_size = sorted(laid_out, key=lambda member: -len(member.columns))
        columns = union(member.columns for member in by_size)
        names: dict[Any, str] = {}
        for member in by_size:
            if not names.keys() >= set(member.columns):
                names = dict(zip(member.columns, member.names(encoding), strict=True)) | names

        design = build_design(encoding, models[0], laid_out, likelihood)
        together = replace(laid_out[0], coding={}, by_term={(): columns})
        solution = Solution.of(Triangle.of(design, columns), columns)
        predictor = Predictor(encoding, models[0], together, likelihood, design, solution)
        by_model = dict(zip(models, laid_out, strict=True))
        return cls(predictor, by_model, [names[column] for column in columns])

    def columns_of(self, model: Model) -> Columns:
        """The columns of one of the models, or of a subset of the first one's terms."""
        if model in self.laid_out:
            return self.laid_out[model].columns
        by_term = self.laid_out[self.predictor.model].by_term
        return tuple(column for term in model.terms for column in by_term.get(term, ()))

    def refitted(self, is_held: Bools) -> Predictor:
        """The model with some of the columns."""
        predictor = self.predictor
        columns = tuple(compress(predictor.solution.columns, is_held))
        return replace(
            predictor,
            model_columns=replace(predictor.model_columns, by_term={(): columns}),
            solution=predictor.likelihood.solve(predictor.design, columns),
        )

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {column: j for j, column in enumerate(self.predictor.solution.columns)}

    def padded(self, columns: Columns, coefficients: Floats) -> Floats:
        """The coefficients of some columns, with zeros for the others."""
        padded = np.zeros(len(self._positions))
        positions = np.array([self._positions[column] for column in columns], dtype=int)
        np.add.at(padded, positions, coefficients)
        return padded


def _spanning_models(outcome: Outcome, weights: Weights) -> list[Model]:
    """Models that have the columns of all the candidates with weight.

    Subsets need only two: one with every term, and the smallest, which says what is absorbed.
    """
    space = outcome.space()
    weighted = [weights.models[j] for j in _with_weight(weights)]
    if outcome.request.search.lists_all:
        return weighted if len(space.columns) > _MOST_IDLE_COLUMNS else weights.models

    space = cast(SubsetSpace, space)
    terms = space.terms
    alternatives = set(range(len(terms)))
    if terms.has_sizes:
        alternatives = {one for model in weighted for one in space.key_of(model)}
        alternatives |= {terms.term_of(one) for one in [*alternatives, *terms.smallest]}
    in_order = sorted(alternatives, key=lambda one: (terms.term_of(one), one))
    return [space.model_of(in_order), space.model_of(terms.smallest)]


def _with_weight(weights: Weights) -> list[int]:
    return np.flatnonzero(weights.by_label.to_numpy() > _LEAST_WEIGHT).tolist()


def _fit_each(joint: _JointModel, weights: Weights, progress: bool) -> tuple[Floats, Floats]:
    """The weights and the coefficients of the candidates; merged into one if the mean is linear."""
    predictor = joint.predictor
    likelihood = predictor.likelihood
    used = _with_weight(weights)
    models = [joint.columns_of(weights.models[position]) for position in used]
    if likelihood.shares_triangle:
        solutions = (Solution.of(predictor.solution.triangle, columns) for columns in models)
    else:
        batches = likelihood.solve_each(predictor.design, models)
        solutions = (solution for batch in batches for solution in batch)
    rows = [
        joint.padded(solution.columns, solution.coefficients)
        for solution in progress_bar(progress, "fitting", "models", len(models), solutions)
    ]

    shares = weights.by_label.to_numpy()[used]
    if likelihood.is_gaussian:
        return np.ones(1), shares[None] @ np.array(rows)
    return shares, np.array(rows)


def _largest_subsets(models: Iterable[Model]) -> list[Model]:
    """The subsets that lie in no other. A row that these can predict, all can."""
    largest: dict[Model, set[Term]] = {}
    for model in sorted(models, key=lambda model: -len(model.terms)):
        if not any(other.issuperset(model.terms) for other in largest.values()):
            largest[model] = set(model.terms)
    return list(largest)

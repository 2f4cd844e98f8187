"""A weighted mean of the candidates."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ..arguments import one_of
from ..formulas.syntax import Model, parse, spelt_alike
from ..inference.averaging import (
    INFORMATION_CRITERIA,
    LEAST_WEIGHT,
    Mixture,
    joint_layout,
    listed_in_full,
    listed_mixture,
    listed_weights,
    refuse_unsound,
)
from ..inference.predictor import Predictor
from ..inference.subset_averaging import subset_mixture, subset_weights
from ..likelihoods.least_squares import LeastSquares
from ..numerics.design import Columns
from ..reporting.fit_plots import plot_shares
from ..reporting.summary import Report, Summary
from ..reporting.tables import MOST_ROWS, formatted
from ..searches.run import Outcome
from ..searches.subsets import Subsets
from ..storage.selections import Record, read_record, write_record
from .winners import plot_winners, winners_table

_METHODS = {
    "mallows": "Mallows weights (Hansen)",
    "jackknife": "jackknife weights (Hansen and Racine)",
}


@dataclass(frozen=True, repr=False, eq=False)
class Average(Report):
    """What `Selection.average` returns.

    Attributes
    ----------
    method : str
    weights : Series
        By candidate; sums to 1.
    params : Series
        The weighted mean of the coefficients, each counting as zero where its term is absent.
    importance : Series
        By term, the weight of the candidates that hold it.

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
    _record: Record
    _mixture: Mixture

    def predict(self, data: Any = None) -> pd.Series:
        """The weighted mean of the candidates' predictions, by default for the selection's data.

        A row that any candidate with weight cannot determine gets NaN and a warning.
        """
        layout, parts = self._layout
        on = layout.encoding
        if data is not None:
            on = on.on(self._record.request.search.read_new(on, data))
        return self._mixture.predict(layout, on, parts)

    def summary(self) -> Summary:
        """The heaviest candidates, the importance of the terms, and the coefficients."""
        name = _METHODS.get(self.method, f"Akaike weights, from {self.method}")
        header, rows, legend, notes = winners_table(self.weights, self._chosen, "weight")
        params = self.params[:MOST_ROWS]
        further = [
            [
                ["regressor", "coef"],
                *map(
                    list,
                    zip(
                        map(str, params.index), formatted(params.to_numpy(), 4, False), strict=True
                    ),
                ),
            ]
        ]
        if self._is_of_terms:
            shown = self.importance.sort_values(ascending=False, kind="stable")[:MOST_ROWS]
            further.insert(
                0,
                [
                    ["term", "importance"],
                    *([str(term), f"{share:.1%}"] for term, share in shown.items()),
                ],
            )
            legend.append(("importance", "the weight of the models that hold the term"))
        notes += [
            f"{MOST_ROWS} of the {len(self.params):,} coefficients are shown; params has all."
        ] * (len(self.params) > MOST_ROWS)
        return Summary(
            "Model average",
            [("Method", name), ("Models", f"{len(self.weights):,}")],
            header,
            rows,
            legend,
            notes,
            further,
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the importance after a search over terms, else the weights; return the Figure."""
        if not self._is_of_terms:
            return plot_winners(self.weights, self._chosen, "weight", ax)
        shown, chosen = (
            self.importance.sort_values(ascending=False, kind="stable")[:MOST_ROWS],
            self._record.scores.chosen.term_names,
        )
        return plot_shares(
            list(shown.index),
            shown.to_numpy(),
            [term in chosen for term in shown.index],
            "term",
            "importance",
            None,
            ax,
        )

    def __getstate__(self) -> dict[str, Any]:
        mixture = self._mixture
        public = {
            "method": self.method,
            "weights": self.weights,
            "params": self.params,
            "importance": self.importance,
        }
        models = [(model.responses, model.terms, model.text) for model in mixture.models]
        return {
            "public": public,
            "record": write_record(self._record),
            "mixture": (models, mixture.shares, mixture.coefficients),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        models, *rest = state["mixture"]
        mixture = Mixture([Model(*model) for model in models], *rest)
        self.__dict__.update(
            state["public"], _record=read_record(state["record"]), _mixture=mixture
        )

    @cached_property
    def _layout(self) -> tuple[Predictor, list[Columns]]:
        """A predictor on all the columns, and the columns of each candidate that has weight."""
        outcome = self._record.outcome()
        search = outcome.request.search
        layout = joint_layout(outcome, self._mixture.models)[0]
        if layout.solution.row_space is None:  # every candidate determines every row
            return layout, []
        labels = set(self.weights.index[self.weights > LEAST_WEIGHT])
        if isinstance(search, Subsets):
            weighted = _largest_subsets(labels)
        else:
            by_label = dict(zip(outcome.scores.labels, outcome.scores.models, strict=True))
            weighted = [by_label[label] for label in labels]
        laid_out = joint_layout(outcome, [*self._mixture.models, *weighted])[1]
        return layout, [own.columns for own in laid_out[len(self._mixture.models) :]]

    @property
    def _is_of_terms(self) -> bool:
        return isinstance(self._record.request.search, Subsets) and not self.importance.empty

    @property
    def _chosen(self) -> Any:
        return self._record.scores.labels.tolist()[self._record.scores.winner]


def _largest_subsets(formulas: Iterable[str]) -> list[Model]:
    """Those subsets that lie in no other. A row that they determine, all determine."""
    largest: dict[str, set[str]] = {}
    for formula in sorted(formulas, key=len, reverse=True):
        pieces = set(re.split(" [~+] ", formula))  # far quicker than parsing every formula
        if not any(pieces <= other for other in largest.values()):
            largest[formula] = pieces
    return [parse(formula) for formula in largest]


def weights_of(outcome: Outcome, criterion: str) -> pd.Series:
    search = outcome.request.search
    if not isinstance(search, Subsets):
        return pd.Series(listed_weights(outcome, criterion), outcome.scores.labels)
    if isinstance(outcome.likelihood, LeastSquares):
        return subset_weights(outcome, criterion, False).labelled(search.terms)
    weights = weights_of(listed_in_full(outcome), criterion)
    return weights.sort_values(ascending=False, kind="stable")


def average(record: Record, outcome: Outcome, method: Any, progress: bool) -> Average:
    search = outcome.request.search
    if method is None:
        method = _default_method(outcome)
    method = one_of(method, "method", [*_METHODS, *INFORMATION_CRITERIA])
    outcome.refuse_mixed_scales("average")
    refuse_unsound(outcome, method)

    leaves_out_groups = method == "jackknife" and "groups" in outcome.encoding.dataset.roles
    needs_each_fit = leaves_out_groups or not isinstance(outcome.likelihood, LeastSquares)
    if isinstance(search, Subsets) and not needs_each_fit:
        found = subset_weights(outcome, method, progress)
        weights = found.labelled(search.terms)
        importance = found.importance(search.terms)
        mixture, names = subset_mixture(outcome, found)
    else:
        listed = outcome
        if isinstance(search, Subsets):
            listed = listed_in_full(outcome)
        weights = pd.Series(listed_weights(listed, method), listed.scores.labels)
        mixture, names = listed_mixture(listed, weights.to_numpy())
        # The first model comes first with no weight, so that the terms keep its order.
        importance = _importance([search.models[0], *listed.scores.models], [0.0, *weights])
        if isinstance(search, Subsets):
            weights = weights.sort_values(ascending=False, kind="stable")

    params = pd.Series(mixture.shares @ mixture.coefficients, spelt_alike(names))
    return Average(
        method,
        weights.rename("weight"),
        params.groupby(level=0, sort=False).sum(),
        pd.Series(importance, dtype=float, name="importance"),
        record,
        mixture,
    )


def _default_method(outcome: Outcome) -> str:
    if not isinstance(outcome.likelihood, LeastSquares):
        return "bic"
    if outcome.encoding.dataset.roles.keys() & {"weights", "groups"}:
        return "jackknife"
    return "mallows"


def _importance(models: Sequence[Model], weights: Sequence[float]) -> dict[str, float]:
    """By term, the weight of the models that hold it. a:b and b:a are one term."""
    names: dict[frozenset[str], str] = {}
    importance: dict[str, float] = defaultdict(float)
    for model, weight in zip(models, weights, strict=True):
        for term in filter(None, model.terms):
            importance[names.setdefault(frozenset(term), ":".join(term))] += weight
    return importance

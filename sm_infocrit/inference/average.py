"""A weighted mean of the candidates, in place of one choice."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import one_of
from ..criteria.table import Statistics
from ..formulas.columns import ModelColumns, columns_of_models
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model, parse, spelt_alike
from ..likelihoods.glm import GLM
from ..likelihoods.least_squares import LeastSquares
from ..likelihoods.predictor import Predictor, fewest_absorbed, spread, warn_not_estimable
from ..linalg.arrays import Floats, slices
from ..linalg.design import MAX_COLUMNS, Columns, union
from ..linalg.mixtures import EverySubset, Stack, best_mixture
from ..linalg.solution import Solution
from ..linalg.subsets import Terms
from ..linalg.triangle import Triangle, triangles
from ..linalg.validation import held_out_residuals
from ..parallel import progress_bar
from ..report.plots import plot_shares
from ..report.summary import MOST_ROWS, Report, Summary, formatted
from ..report.winners import plot_winners, winners_table
from ..search.base import Scores, Space
from ..search.lists import Listed, ListSpace
from ..search.run import Outcome
from ..search.scoring import rarities_for, validated_rows
from ..search.subsets import Subsets, SubsetSpace, TermSpace
from ..storage.selections import Record, read_record, write_record
from .family_errors import dispersion_found

INFORMATION_CRITERIA = ("aic", "aicc", "bic", "hqic")
MAX_LISTED = 2**14
_MAX_RESIDUALS = 2**27
_BATCH_ENTRIES = 2**22
LEAST_WEIGHT = 1e-14  # a candidate with less adds only rounding to an average
MAX_SUBSETS = 2**21
MAX_JACKKNIFE_ENTRIES = 2**33
_POOL_ENTRIES = 2**22
_METHODS = {
    "mallows": "Mallows weights (Hansen)",
    "jackknife": "jackknife weights (Hansen and Racine)",
}


@dataclass(frozen=True)
class Mixture:
    """Coefficients on the columns of some models, with a row for each part of the mixture."""

    models: list[Model]
    shares: Floats
    coefficients: Floats

    def predict(
        self, layout: Predictor, on: Encoding, parts: Sequence[Columns] | None
    ) -> pd.Series:
        """A row needs to be estimable in each of `parts`, or by default in the whole layout."""
        regressors = layout.unchecked_regressors(on)
        is_estimable = layout.is_estimable(on, regressors, parts)
        warn_not_estimable(on, is_estimable, stacklevel=4)
        means = np.zeros(on.nobs)
        for batch in slices(len(self.shares), max(1, _BATCH_ENTRIES // max(on.nobs, 1))):
            linear = regressors.known + self.coefficients[batch] @ regressors.matrix.T
            means += self.shares[batch] @ layout.likelihood.mean(linear)
        means[~is_estimable] = np.nan
        return pd.Series(spread(means, on), on.dataset.variables.index)


def joint_layout(
    outcome: Outcome, models: Sequence[Model]
) -> tuple[Predictor, list[ModelColumns], list[str]]:
    """A predictor on the columns of all the models, each model's columns, and the names of all.

    The predictor's coefficients are not used.
    """
    encoding = outcome.encoding.reported(models)
    likelihood = outcome.likelihood
    fewest = np.inf
    if likelihood.absorbs:
        fewest = fewest_absorbed(outcome)
    laid_out = columns_of_models(encoding, models, fewest)
    by_size = sorted(laid_out, key=lambda own: -len(own.columns))
    columns = union(own.columns for own in by_size)
    names: dict[Any, str] = {}
    for own in by_size:
        if not names.keys() >= set(own.columns):
            names = dict(zip(own.columns, own.names(encoding), strict=True)) | names
    design = likelihood.design(encoding, models[0], laid_out)
    joint = replace(laid_out[0], coding={}, by_term={(): columns})
    solution = Solution.of(Triangle.of(design, columns), columns)
    predictor = Predictor(encoding, models[0], joint, likelihood, design, solution)
    return predictor, laid_out, [names[column] for column in columns]


def akaike_weights(values: Floats, criterion: str) -> Floats:
    """0 where the criterion is undefined. Among exact fits, the first takes all."""
    if np.isnan(values).all():
        raise ValueError(
            f"No candidate has a value of {criterion}. Use smaller models or more rows."
        )
    best = int(np.nanargmin(values))
    weights = (
        np.arange(len(values)) == best
        if np.isinf(values[best])
        else np.nan_to_num(np.exp((values[best] - values) / 2))
    )
    return weights / weights.sum()


def refuse_unsound(outcome: Outcome, method: str) -> None:
    if method in INFORMATION_CRITERIA:
        return
    if not isinstance(outcome.likelihood, LeastSquares):
        raise ValueError(f"{method} weights are for least squares. Use 'aic', 'aicc' or 'bic'.")
    if method == "mallows" and "groups" in outcome.encoding.dataset.roles:
        raise ValueError(
            "Mallows weights take the rows for independent. With groups use 'jackknife', which "
            "leaves out each."
        )


def listed_in_full(outcome: Outcome) -> Outcome:
    """A search over terms, as the list of all its subsets."""
    search, space = outcome.request.search, outcome.space()
    assert isinstance(search, Subsets) and isinstance(space, SubsetSpace)
    models = list(map(search.terms.model, islice(space.keys(), MAX_LISTED + 1)))
    if len(models) > MAX_LISTED:
        raise ValueError(
            f"Here each subset must be fitted, and there are more than {MAX_LISTED:,}, which is "
            "the limit. Lower max_terms, or hold some terms with keep=."
        )
    listed = Listed(models, pd.Index([model.formula for model in models], name="formula"))
    options = replace(outcome.request.options, criterion="aic", rule="min")
    scores = listed.run(replace(outcome.task, options=options))
    return replace(outcome, request=replace(outcome.request, search=listed), scores=scores)


def listed_weights(outcome: Outcome, method: str) -> Floats:
    scores = outcome.scores
    n_params = scores.table["n_params"]
    if method in INFORMATION_CRITERIA:
        order = np.argsort(n_params, kind="stable")
        values = _quasi_criterion(outcome, method)
        return akaike_weights(values[order], method)[np.argsort(order)]

    space = outcome.space()
    assert isinstance(space, ListSpace)
    holds_residuals = method == "jackknife" or len(space.columns) >= MAX_COLUMNS
    if holds_residuals and len(scores.models) * space.design.nobs > _MAX_RESIDUALS:
        raise ValueError(
            f"{method} weights would hold over {_MAX_RESIDUALS:,} residuals, which is the limit. "
            "Use 'aic' or fewer candidates."
        )
    if method == "jackknife":
        vectors = _held_out(outcome, space)
        prices = np.zeros(len(scores.models))
    else:
        vectors = _residuals(space)
        prices = 2 * mallows_variance(outcome, scores) * n_params
    usable = np.flatnonzero(np.isfinite(vectors).all(axis=1) & (n_params < space.design.nobs))
    if not len(usable):
        raise ValueError(
            "No candidate can predict every row or group from the others. Use 'aic', 'aicc' or "
            "'bic'."
        )
    weights = np.zeros(len(prices))
    weights[usable] = best_mixture(vectors[usable], prices[usable])
    return weights


def _quasi_criterion(outcome: Outcome, criterion: str) -> Floats:
    """The criterion, with -2 llf over the dispersion where a family's own does not hold (QAIC)."""
    table = outcome.scores.table
    values: Floats = table[criterion]
    is_one_scale = len(outcome.scores.peers) == len(outcome.scores.models)
    if not isinstance(outcome.likelihood, GLM) or not is_one_scale:
        return values
    scale = dispersion_found(outcome).quasi_scale
    if scale == 1:
        return values
    statistics = Statistics(
        outcome.encoding.nobs,
        table["n_params"],
        dk_params=outcome.likelihood.dk_params,
        given_llf=-table["deviance"] / (2 * scale),
    )
    return np.asarray(statistics.losses(criterion))


def mallows_variance(outcome: Outcome, scores: Scores) -> float:
    """The known variance, else the largest model's, as in mallows_cp."""
    table, nobs = scores.table, outcome.encoding.nobs
    row = {name: values[np.nanargmax(table["mse"])] for name, values in table.items()}
    variance = (
        row["mse"] * nobs / (row["mallows_cp"] + nobs - 2 * row["n_params"])
        if row["mse"]
        else np.nan
    )
    if not variance > 0:
        raise ValueError(
            "Mallows weights need the noise variance, and the largest model leaves none. Pass "
            "sigma2=, or use 'jackknife'."
        )
    return float(variance)


def _residuals(space: ListSpace) -> Floats:
    if len(space.columns) < MAX_COLUMNS:
        triangle = Triangle.of(space.design, space.columns)
        return np.array(
            [triangle.span(columns).residual(triangle.response) for columns in space.model_columns]
        )
    return np.array(
        [
            Solution.of(t, own).residuals()
            for t, batch in triangles(space.design, space.model_columns, ())
            for own in batch
        ]
    )


def _held_out(outcome: Outcome, space: ListSpace) -> Floats:
    design = validated_design(outcome, space)
    batches = triangles(design, space.model_columns, space.base)
    return np.vstack(
        [held_out_residuals(t, t.chains(batch, space.base), design.groups) for t, batch in batches]
    )


def validated_design(outcome: Outcome, space: Space) -> Any:
    """Without the rows of levels that are too rare to be predicted."""
    criterion = "loocv" if space.design.groups is None else "group_cv"
    models = outcome.request.search.models[: 2 if isinstance(space, SubsetSpace) else None]
    rows = validated_rows(rarities_for(outcome.task, space.design, models, criterion))[criterion]
    return space.design if rows is None else space.design.take(np.flatnonzero(rows))


def listed_mixture(outcome: Outcome, weights: Floats) -> tuple[Mixture, list[str]]:
    """And the names of its columns."""
    table, used = outcome.scores.table, np.flatnonzero(weights > LEAST_WEIGHT)
    held = (
        np.arange(len(weights))
        if table["n_params"].sum() <= MAX_COLUMNS or len(outcome.space().columns) <= 500
        else used
    )
    models = [outcome.scores.models[position] for position in held]
    layout, laid_out, names = joint_layout(outcome, models)
    positions = {column: position for position, column in enumerate(layout.model_columns.columns)}
    batches = layout.likelihood.solve_each(
        layout.design, [laid_out[j].columns for j in np.searchsorted(held, used)]
    )
    coefficients = np.zeros((len(used), len(positions)))
    for row, solution in zip(
        coefficients, (solution for batch in batches for solution in batch), strict=True
    ):
        np.add.at(
            row,
            np.array([positions[column] for column in solution.columns], dtype=int),
            solution.coefficients,
        )
    if layout.likelihood.is_gaussian:
        return Mixture(models, np.ones(1), weights[None, used] @ coefficients), names
    return Mixture(models, weights[used], coefficients), names


@dataclass(frozen=True)
class SubsetWeights:
    """In the order in which `EverySubset` visits them."""

    members: Any  # a bit for each free term
    weights: Floats

    def labelled(self, terms: TermSpace) -> pd.Series:
        """By formula, the heaviest first."""
        order = np.argsort(-self.weights, kind="stable")
        members, bits = (
            self.members[order],
            {term: np.uint64(j) for j, term in enumerate(terms.free)},
        )
        named = [term for term in terms.whole.terms if term]
        labels = np.full(len(members), "", dtype=object)
        for part in slices(
            len(named), 10
        ):  # each ten terms are spelt out once for every way of holding them
            held = [
                (members >> bits[term]) & np.uint64(1) if term in bits else np.uint64(1)
                for term in named[part]
            ]
            texts = [""]
            for term in named[part]:
                texts += [f"{text} + {':'.join(term)}" for text in texts]
            labels += np.array(texts, dtype=object)[
                sum(flags << np.uint64(j) for j, flags in enumerate(held))
            ]
        start, has_intercept = f"{terms.whole.response} ~ ", () in terms.whole.terms
        formulas = [start + ((text[3:] or "1") if has_intercept else "0" + text) for text in labels]
        return pd.Series(self.weights[order], pd.Index(formulas, dtype=object, name="formula"))

    def importance(self, terms: TermSpace) -> dict[str, float]:
        shares = {
            term: self.weights @ ((self.members >> np.uint64(j)) & np.uint64(1))
            for j, term in enumerate(terms.free)
        }
        return {":".join(term): float(shares.get(term, 1.0)) for term in terms.whole.terms if term}


def subset_weights(outcome: Outcome, method: str, progress: bool) -> SubsetWeights:
    space, likelihood = outcome.space(), outcome.likelihood
    assert isinstance(space, SubsetSpace) and isinstance(likelihood, LeastSquares)
    terms, count = space.terms, space.terms.count(MAX_SUBSETS)
    if count > MAX_SUBSETS or len(terms) > 64:
        raise ValueError(
            f"Weights are over every subset, and the limit is {MAX_SUBSETS:,} subsets of up to 64 terms. Lower "
            "max_terms, or hold some terms with keep=."
        )
    if method == "jackknife" and count * space.design.nobs > MAX_JACKKNIFE_ENTRIES:
        raise ValueError(
            f"Jackknife weights take up to {MAX_JACKKNIFE_ENTRIES:,} subsets times rows. Use 'mallows', or lower "
            "max_terms."
        )
    triangle = Triangle.of(
        validated_design(outcome, space) if method == "jackknife" else space.design, space.columns
    )
    plain = EverySubset.of(triangle, terms)
    found = plain.map(
        lambda s: np.rec.fromarrays(
            [s.members, s.ranks, np.einsum("ij,ij->i", s.vectors, s.vectors)]
        )
    )
    members, ranks, rss = (found[name] for name in found.dtype.names)
    statistics = likelihood.scorer_on(triangle, terms, "aic").statistics
    rss = rss * (rss > triangle.rss_floor(triangle.response_norm))
    if method in INFORMATION_CRITERIA:
        order = np.argsort(ranks, kind="stable")
        weights = akaike_weights(
            statistics.losses(method, n_params=ranks[order], deviance=rss[order]), method
        )
        return SubsetWeights(members, weights[np.argsort(order)])
    each = 2 * mallows_variance(outcome, outcome.scores) if method == "mallows" else 0.0
    by_gcv = np.argsort(
        np.nan_to_num(statistics.losses("gcv", n_params=ranks, deviance=rss), nan=np.inf)
    )
    engine = EverySubset.of(triangle, terms, on_rows=True) if method == "jackknife" else plain
    pool, weights = _optimal(engine, triangle, members[by_gcv], each, progress)
    everywhere, order = np.zeros(len(members)), np.argsort(members)
    everywhere[order[np.searchsorted(members, pool, sorter=order)]] = weights
    return SubsetWeights(members, everywhere)


def _optimal(
    engine: EverySubset, triangle: Triangle, ranked: Any, each: float, progress: bool
) -> tuple[Any, Floats]:
    """The best mixture of a pool of likely subsets; then those that would improve it join, until none would."""
    size = int(np.clip(_POOL_ENTRIES // engine.root.vectors.shape[-1], 20, 1000))
    pool = ranked[:size]

    def errors(stack: Stack) -> Floats:
        return (
            stack.vectors / np.where(stack.slacks > 1e-9, stack.slacks, np.nan)
            if stack.slacks.shape[1]
            else stack.vectors
        )

    def gradients(stack: Stack) -> Any:
        bar.update(len(stack.ranks))
        values = np.where(
            stack.ranks < triangle.nobs, 2 * errors(stack) @ mixed + each * stack.ranks, np.nan
        )
        return np.rec.fromarrays([stack.members, np.nan_to_num(values, nan=np.inf)])

    with progress_bar(progress, "weighing every subset", "subsets") as bar:
        while True:
            stack = engine.only(np.unique(np.append(pool, np.uint64(0))))
            stack = stack.take(
                np.isfinite(errors(stack)).all(axis=1) & (stack.ranks < triangle.nobs)
            )
            weights = best_mixture(errors(stack), each * stack.ranks)
            mixed, members = weights @ errors(stack), stack.members
            found, level = engine.map(gradients), 2 * mixed @ mixed + each * (weights @ stack.ranks)
            names = found.dtype.names
            best = np.argpartition(found[names[1]], min(size, len(found) - 1))[:size]
            joining = np.setdiff1d(
                found[names[0]][best][found[names[1]][best] < level * (1 - 1e-10)], members
            )
            if not len(joining):
                return members, weights
            pool = np.concatenate(
                [members[weights > 0], members[np.argsort(errors(stack) @ mixed)[:size]], joining]
            )


def subset_mixture(outcome: Outcome, weights: SubsetWeights) -> tuple[Mixture, list[str]]:
    """And the names of its columns."""
    search, space = outcome.request.search, outcome.space()
    assert isinstance(search, Subsets) and isinstance(space, SubsetSpace)
    models = search.models[:2]
    layout, (whole, smallest), names = joint_layout(outcome, models)
    triangle, positions = (
        layout.solution.triangle,
        {column: j for j, column in enumerate(layout.model_columns.columns)},
    )
    terms: Terms = replace(
        space.terms,
        base=tuple(dict.fromkeys(smallest.columns)),
        columns=[whole.by_term.get(term, ()) for term in search.terms.free],
    )
    engine, free = EverySubset.of(triangle, terms), terms.whole[len(terms.base) :]
    order = np.argsort(weights.members)
    visited = order[
        np.searchsorted(weights.members, engine.map(lambda stack: stack.members), sorter=order)
    ]
    scaled, located = engine.mean_coefficients(weights.weights[visited]), triangle.locate(free)
    rest = replace(triangle, response=triangle.response - triangle.matrix[:, located] @ scaled)
    coefficients = np.zeros(len(positions))
    values = np.concatenate(
        [Solution.of(rest, terms.base).coefficients, scaled / triangle.scales[located]]
    )
    np.add.at(
        coefficients, np.array([positions[column] for column in terms.whole], dtype=int), values
    )
    return Mixture(models, np.ones(1), coefficients[None]), names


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

"""The whole selection, repeated without each fold and judged on it."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..data.timeline import Timeline
from ..formulas.columns import cells
from ..formulas.designs import effects_of
from ..formulas.encoding import Encoding
from ..formulas.new_rows import looks_only_back
from ..formulas.syntax import Model, Term
from ..formulas.timeline import lagged_response
from ..numerics.arrays import Bools, Floats, Ints, factorize, is_nested
from ..numerics.chronology import Chronology
from ..parallel import run_each
from ..progress import progress_bar
from ..searches.run import Outcome
from ..storage.selections import read_request, write_request
from ..terms.bs import ExtrapolationWarning
from .folds import MAX_RUNS, Fold, Plan, parts_of
from .merged_folds import FoldResult, MergedFolds
from .predictor import Predictor
from .unrolling import Unroller, carried_errors, flags_of, last_known, memory_of

_MOST_UNROLLED = 20  # times in one stretch of a rolling origin; each takes a pass for every step


@dataclass
class Totals:
    """Arrays are by row of the data, and summed over the folds that predicted it."""

    predictions: Floats
    losses: Floats
    counts: Ints
    is_invalid: Bools  # some fold's mean was outside the family's range, so the loss is infinite
    wins: Counter[Model] = field(default_factory=Counter)
    n_not_estimable: int = 0  # predictions that their training rows did not determine
    is_partialled: bool = False

    @classmethod
    def empty(cls, n_rows: int) -> "Totals":
        return cls(
            np.zeros(n_rows), np.zeros(n_rows), np.zeros(n_rows, int), np.zeros(n_rows, bool)
        )

    def add(self, result: FoldResult) -> None:
        is_predicted = ~np.isnan(result.predictions)
        rows = result.rows[is_predicted]
        self.predictions[rows] += result.predictions[is_predicted]
        self.losses[rows] += result.losses[is_predicted]
        self.counts[rows] += 1
        self.is_invalid[result.rows[~is_predicted & np.isinf(result.losses)]] = True
        self.wins.update(result.wins)
        self.n_not_estimable += int(np.isnan(result.losses).sum())
        self.is_partialled |= result.is_partialled


def run_folds(outcome: Outcome, plan: Plan, n_jobs: int | None, progress: bool) -> Totals:
    _refuse_whole_columns(outcome.encoding)
    totals = Totals.empty(len(outcome.encoding.rows))
    with progress_bar(progress, "cross-validating", "folds", len(plan)) as bar:
        for result in _fold_results(outcome, plan, n_jobs):
            totals.add(result)
            bar.update(result.wins.total())
    if totals.n_not_estimable >= totals.counts.sum() + totals.is_invalid.sum():
        raise ValueError(
            "Most rows left out have a level, or a combination, that their training rows lack, so "
            "they cannot be predicted. Hold such a factor in every candidate and name it as "
            "groups=, or use folds that split its levels."
        )
    return totals


def _fold_results(outcome: Outcome, plan: Plan, n_jobs: int | None) -> Iterator[FoldResult]:
    """From merged triangles where those give the same, else by selecting from the start."""
    waiting = list(plan.others)
    merged = None
    if plan.partitions:
        merged = MergedFolds.of(outcome)
    for labels in plan.partitions:
        left = np.arange(labels.max() + 1)
        if merged:
            left = yield from merged.results(labels)
        if len(left) + len(waiting) > MAX_RUNS:
            raise ValueError(
                f"These folds need {len(left) + len(waiting):,} selections from the start, and "
                f"the limit is {MAX_RUNS:,}. Use fewer folds; ten are usually enough."
            )
        if len(left):
            parts = parts_of(labels)
            waiting += [Fold(parts[fold]) for fold in left]

    nested = []
    if not plan.horizon:
        nested = _nested_in_groups(outcome)
    stored = write_request(outcome.request)
    task = FoldTask(stored, outcome.timeline, outcome.encoding.rows, nested, plan.horizon)
    yield from run_each(task, waiting, n_jobs)


@dataclass(frozen=True)
class FoldTask:
    """What all the folds share, in a form that can go to another process."""

    stored_request: dict[str, Any]
    timeline: Timeline | None
    fitted: Bools
    nested: list[Term]  # whose effects a new group fits on its own rows
    horizon: int | None

    def __call__(self, fold: Fold) -> FoldResult:
        request = read_request(self.stored_request)
        train = self._training_rows(fold)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExtrapolationWarning)  # its cost is what is measured
            try:
                outcome = request.run(request.encode(train), self.timeline, is_brief=True)
            except ValueError as error:
                raise ValueError(
                    f"The selection fails on the {train.sum():,} training rows of a fold. {error}"
                ) from error
            return self._result(outcome, np.sort(fold.test[self.fitted[fold.test]]))

    def _training_rows(self, fold: Fold) -> Bools:
        if self.timeline and fold.until is not None:
            chronology = self.timeline.chronology
            return (chronology.ticks <= fold.until) & (chronology.units >= 0)
        if fold.train is None:
            return ~flags_of(fold.test, len(self.fitted))
        return flags_of(fold.train, len(self.fitted))

    def _result(self, outcome: Outcome, test: Ints) -> FoldResult:
        model = outcome.scores.chosen
        likelihood = outcome.likelihood
        encoding = outcome.encoding.only([model])
        predictor = Predictor.fit(encoding, model, likelihood)
        on = replace(encoding, rows=flags_of(test, len(encoding.rows)), effects={})
        linear, is_partialled = _linear_predictor(predictor, on, self.nested)
        means = likelihood.mean(linear)
        is_invalid = np.isnan(means) & ~np.isnan(linear)

        kept = np.ones(len(test), dtype=bool)
        if self.horizon and self.timeline:
            means = _ahead(predictor, self.timeline.chronology, test, means, self.horizon)
            # A row is not a target if its origin has a gap, or was passed over.
            kept = ~np.isnan(means) | np.isnan(linear) | is_invalid
        losses = likelihood.losses(likelihood.observed(on, model), means)
        losses[np.isnan(means)] = np.nan
        losses[is_invalid] = np.inf
        return FoldResult(test[kept], means[kept], losses[kept], Counter([model]), is_partialled)


def _linear_predictor(
    predictor: Predictor, on: Encoding, nested: list[Term]
) -> tuple[Floats, bool]:
    """NaN for the rows that are not estimable; and whether any group fitted its own effects."""
    encoding = predictor.encoding
    model = predictor.model
    is_new_group = np.zeros(on.nobs, dtype=bool)
    has_new_level = np.zeros(on.nobs, dtype=bool)
    for term in (*model.terms, *encoding.absorbed):
        if term in nested:
            is_new_group |= ~np.isin(cells(on, term), cells(encoding, term))
            continue
        for code, source in encoding.levels(term).items():
            if not any(code in other for other in nested):
                has_new_level |= source.missing(on.values_of(code))[on.rows]

    regressors = predictor.unchecked_regressors(on)
    linear = predictor.linear(regressors)
    if is_new_group.any():
        # The training rows' encoding has no codes for these levels, so they are read again.
        rows = flags_of(np.flatnonzero(on.rows)[is_new_group], len(on.rows))
        own = Encoding.learn([model.with_terms(nested)], encoding.dataset, rows=rows)
        observed = predictor.likelihood.observed(on, model).take(np.flatnonzero(is_new_group))
        linear[is_new_group] = predictor.likelihood.with_own_effects(
            observed, linear[is_new_group], effects_of(own, nested)
        )
    is_estimable = predictor.is_estimable(on, regressors) | is_new_group
    linear[has_new_level | ~is_estimable] = np.nan
    return linear, bool(is_new_group.any())


def _ahead(
    predictor: Predictor, chronology: Chronology, test: Ints, means: Floats, horizon: int
) -> Floats:
    """The forecasts made `horizon` steps before, from `means` that use the latest responses."""
    encoding = predictor.encoding
    ticks = chronology.ticks
    if horizon == 1 or not lagged_response(encoding, predictor.model):
        return means + _carried(predictor, chronology, test, ticks[test] - horizon)
    if not predictor.likelihood.is_gaussian:
        raise ValueError(
            "With family=, a model with lags of the response is forecast one step ahead only. "
            "Use horizon=1."
        )

    response = encoding.responses[predictor.model.responses[0]][:, 0]
    variables = encoding.dataset.variables
    variables = replace(variables, columns=variables.names | variables.columns)
    memory = memory_of(encoding)
    forecasts = np.full(len(test), np.nan)
    targets = np.unique(ticks[test])
    for target in targets[:: math.ceil(len(targets) / _MOST_UNROLLED)]:
        origin = target - horizon
        is_near = (origin - memory <= ticks) & (ticks <= target)
        window = np.flatnonzero(is_near & (chronology.units >= 0))
        is_hidden = ticks[window] > origin
        unroller = Unroller.hiding(predictor, variables.take(window), response[window], is_hidden)
        steps = [np.flatnonzero(ticks[window] == tick) for tick in range(origin + 1, target + 1)]
        carried = [
            _carried(predictor, chronology, window[rows], np.full(len(rows), origin))
            for rows in steps
        ]
        path = unroller.unroll(steps, carried)

        wanted = np.flatnonzero(ticks[test] == target)
        forecasts[wanted] = path[np.searchsorted(window, test[wanted])]
        has_gap = not all(map(len, steps)) or np.isnan(response[window]).any()
        is_unexplained = np.isnan(forecasts[wanted]).all() and not np.isnan(means[wanted]).all()
        if is_unexplained and not has_gap:
            unroller.refuse_unknown_lags(steps[-1])
    return forecasts


def _carried(predictor: Predictor, chronology: Chronology, rows: Ints, origins: Ints) -> Floats:
    """What AR(1) errors carry to some rows from the last residual known at their origins."""
    if not predictor.solution.triangle.design.rho:
        return np.zeros(len(rows))
    encoding = predictor.encoding
    response = encoding.responses[predictor.model.responses[0]][:, 0]
    known = encoding.at(~np.isnan(response)).rows
    last = last_known(chronology, known, chronology.units[rows], origins)
    return carried_errors(predictor, encoding, chronology, last, chronology.ticks[rows])[0]


def _nested_in_groups(outcome: Outcome) -> list[Term]:
    """The terms of every candidate whose levels lie inside one group, as in group_cv."""
    encoding = outcome.encoding
    groups, _ = encoding.groups()
    if groups is None:
        return []
    models = outcome.request.search.models
    shared = [term for term in models[0].terms if all(term in model.terms for model in models)]
    nested = []
    for term in (*shared, *encoding.absorbed):
        if encoding.levels(term) and is_nested(factorize(cells(encoding, term))[0], groups):
            nested.append(term)
    return nested


def _refuse_whole_columns(encoding: Encoding) -> None:
    for code, source in encoding.sources.items():
        if not looks_only_back(source, encoding.dataset.variables):
            raise ValueError(
                f"{code} depends on the other rows of its column, so it cannot be learnt on a "
                "fold's training rows and applied to the rest. If it does not use the response, "
                "compute it as a column of the data."
            )

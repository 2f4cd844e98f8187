"""The whole selection, repeated without each fold and judged on it."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..formulas.columns import cells
from ..formulas.designs import effects_of
from ..formulas.encoding import Encoding
from ..formulas.new_rows import looks_only_back
from ..formulas.syntax import Model, Term
from ..formulas.timeline import Timeline, lagged_response
from ..numerics.arrays import Floats, Ints, is_nested
from ..numerics.chronology import Chronology
from ..parallel import run_each
from ..progress import progress_bar
from ..searches.run import Outcome
from ..storage.selections import read_request, write_request
from ..terms.bs import ExtrapolationWarning
from .folds import Fold, Plan, parts_of
from .merged_folds import Judged, MergedFolds
from .predictor import Predictor
from .unrolling import Unroller, carried_errors, last_known, memory_of

MAX_RUNS = 20_000
_MOST_UNROLLED = 20  # times in one stretch of a rolling origin


@dataclass(frozen=True)
class Totals:
    """By row of the data, over the folds that predicted it."""

    predictions: Floats
    losses: Floats
    counts: Ints
    wins: Counter[Model]
    n_unseen: int  # predictions given up for a level that training lacked
    is_partialled: bool


def run_folds(outcome: Outcome, plan: Plan, n_jobs: int | None, progress: bool) -> Totals:
    _refuse_whole_columns(outcome.encoding)
    n_rows, nested = len(outcome.encoding.rows), [] if plan.horizon else _nested_in_groups(outcome)
    sums, counts, wins, n_unseen, is_partialled = (
        np.zeros((2, n_rows)),
        np.zeros(n_rows, int),
        Counter[Model](),
        0,
        False,
    )
    with progress_bar(progress, "cross-validating", "folds", len(plan)) as bar:
        for judged in _judged(outcome, plan, nested, n_jobs):
            is_seen = ~np.isnan(judged.predictions)
            rows = judged.rows[is_seen]
            sums[0, rows] += judged.predictions[is_seen]
            sums[1, rows] += judged.losses[is_seen]
            counts[rows] += 1
            wins.update(judged.wins)
            n_unseen, is_partialled = (
                n_unseen + len(is_seen) - len(rows),
                is_partialled or judged.is_partialled,
            )
            bar.update(judged.wins.total())
    if n_unseen >= counts.sum():
        raise ValueError(
            "Most rows left out have a level that their training rows lack, so they cannot be predicted. Hold such a "
            "factor in every candidate and name it as groups=, or use folds that split its levels."
        )
    return Totals(sums[0], sums[1], counts, wins, n_unseen, is_partialled)


def _judged(
    outcome: Outcome, plan: Plan, nested: list[Term], n_jobs: int | None
) -> Iterator[Judged]:
    merged, waiting = MergedFolds.of(outcome) if plan.partitions else None, list(plan.others)
    for labels in plan.partitions:
        left = np.arange(labels.max() + 1)
        if merged:
            left = yield from merged.judge(labels)
        if len(left) + len(waiting) > MAX_RUNS:
            raise ValueError(
                f"These folds need {len(left) + len(waiting):,} selections from the start, and the limit is "
                f"{MAX_RUNS:,}. Use fewer folds; ten are usually enough."
            )
        parts = parts_of(labels) if len(left) else []
        waiting += [Fold(parts[fold]) for fold in left]
    task = partial(
        _run_fold,
        write_request(outcome.request),
        outcome.timeline,
        outcome.encoding.rows,
        nested,
        plan.horizon,
    )
    yield from run_each(task, waiting, n_jobs)


def _run_fold(
    stored: dict[str, Any],
    timeline: Timeline | None,
    fitted: Any,
    nested: list[Term],
    horizon: int | None,
    fold: Fold,
) -> Judged:
    request, test = read_request(stored), fold.test[fitted[fold.test]]
    train = (
        np.zeros(len(fitted), dtype=bool)
        if fold.train is not None
        else np.ones(len(fitted), dtype=bool)
    )
    train[fold.test if fold.train is None else fold.train] = fold.train is not None
    if timeline and fold.until is not None:
        train = (timeline.chronology.ticks <= fold.until) & (timeline.chronology.units >= 0)
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", ExtrapolationWarning
        )  # its cost is part of what is measured
        try:
            outcome = request.run(request.encode(train), timeline, is_brief=True)
        except ValueError as error:
            raise ValueError(
                f"The selection fails on the {train.sum():,} training rows of a fold. {error}"
            ) from error
        return _judge(outcome, np.sort(test), nested, horizon)


def _judge(outcome: Outcome, test: Ints, nested: list[Term], horizon: int | None) -> Judged:
    model, likelihood = outcome.scores.chosen, outcome.likelihood
    encoding = outcome.encoding.only([model])
    predictor, on = (
        Predictor.fit(encoding, model, likelihood),
        replace(encoding, rows=np.isin(range(len(encoding.rows)), test), effects={}),
    )
    regressors = predictor.unchecked_regressors(on)
    linear, held = predictor.linear(regressors), likelihood.observed(on, model)
    unseen = {
        term: ~np.isin(cells(on, term), cells(encoding, term))
        for term in (*model.terms, *encoding.absorbed)
        if encoding.levels(term)
    }
    is_new = np.any(
        [np.zeros(len(test), dtype=bool), *(unseen[term] for term in unseen if term in nested)],
        axis=0,
    )
    if is_new.any():
        # The training rows' encoding has no codes for these levels, so the data's own are read again.
        whole = Encoding.learn(
            [model.with_terms(nested)],
            encoding.dataset,
            rows=np.isin(range(len(on.rows)), test[is_new]),
        )
        linear[is_new] = likelihood.with_own_effects(
            held.take(np.flatnonzero(is_new)), linear[is_new], effects_of(whole, nested)
        )
    linear[~is_new & ~predictor.is_estimable(on, regressors)] = np.nan
    for term in unseen.keys() - set(nested):
        linear[unseen[term]] = np.nan
    means = likelihood.mean(linear)
    if horizon and outcome.timeline:
        means = _ahead(predictor, outcome.timeline.chronology, test, means, horizon)
        if horizon > 1 and lagged_response(
            encoding, model
        ):  # rows whose origin has a gap, or was passed over
            scored = np.flatnonzero(~np.isnan(means) | np.isnan(linear))
            test, means, held = test[scored], means[scored], held.take(scored)
    return Judged(test, means, likelihood.losses(held, means), Counter([model]), bool(is_new.any()))


def _ahead(
    predictor: Predictor, chronology: Chronology, test: Ints, means: Floats, horizon: int
) -> Floats:
    """From `means`, which rest on the latest responses, the forecasts made `horizon` steps before."""
    encoding, ticks, units = predictor.encoding, chronology.ticks, chronology.units
    response = encoding.responses[predictor.model.responses[0]][:, 0]

    def carried(rows: Ints, origins: Any) -> Floats:
        if not predictor.solution.triangle.design.rho:
            return np.zeros(len(rows))
        last = last_known(
            chronology, encoding.at(~np.isnan(response)).rows, units[rows], origins + 0 * rows
        )
        return carried_errors(predictor, encoding, chronology, last, ticks[rows])[0]

    if horizon == 1 or not lagged_response(encoding, predictor.model):
        return means + carried(test, ticks[test] - horizon)
    if not predictor.likelihood.is_gaussian:
        raise ValueError(
            "With family=, a model with lags of the response is forecast one step ahead only. Use horizon=1."
        )
    forecasts, targets = np.full(len(test), np.nan), np.unique(ticks[test])
    for target in targets[:: -(-len(targets) // _MOST_UNROLLED)]:
        origin = target - horizon
        window = np.flatnonzero(
            (ticks <= target) & (ticks >= origin - memory_of(encoding)) & (units >= 0)
        )
        own = replace(
            encoding.dataset.variables,
            columns=encoding.dataset.variables.names | encoding.dataset.variables.columns,
        )
        unroller = Unroller.hiding(
            predictor, own.take(window), response[window], ticks[window] > origin
        )
        steps = [np.flatnonzero(ticks[window] == tick) for tick in range(origin + 1, target + 1)]
        path = unroller.unroll(steps, [carried(window[rows], origin) for rows in steps])
        wanted = np.flatnonzero(ticks[test] == target)
        forecasts[wanted] = path[np.searchsorted(window, test[wanted])]
        if (
            np.isnan(forecasts[wanted]).all()
            and min(map(len, steps))
            and not np.isnan(response[window]).any()
        ):
            unroller.refuse_unknown_lags(steps[-1])
    return forecasts


def _nested_in_groups(outcome: Outcome) -> list[Term]:
    """The terms of every candidate whose levels lie inside one group. As in group_cv, a new group fits its own."""
    encoding, groups = outcome.encoding, outcome.encoding.groups()[0]
    models = outcome.request.search.models
    shared = [term for term in models[0].terms if all(term in model.terms for model in models)]
    terms = [
        term
        for term in (*shared, *encoding.absorbed)
        if groups is not None and encoding.levels(term)
    ]
    return [
        term
        for term in terms
        if is_nested(np.unique(cells(encoding, term), return_inverse=True)[1], groups)
    ]


def _refuse_whole_columns(encoding: Encoding) -> None:
    for code, source in encoding.sources.items():
        if not looks_only_back(source, encoding.dataset.variables):
            raise ValueError(
                f"{code} depends on the other rows of its column, so it cannot be learnt on a fold's training rows "
                "and applied to the rest. If it does not use the response, compute it as a column of the data."
            )

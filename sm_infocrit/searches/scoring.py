"""From models to their table: the steps that every search shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import listing
from ..formulas.columns import spline_in
from ..formulas.designs import WORTH_ABSORBING, Columned, columned
from ..formulas.rare_levels import RareLevels, rare_levels
from ..formulas.syntax import Model
from ..likelihoods.base import Candidates, Measure, Validated
from ..numerics.arrays import Bools, Ints
from ..numerics.criteria import CRITERIA, QUANTITIES
from ..numerics.design import Columns, Design, union
from . import remarks
from .base import Scores, Search, Task, preferred

Rarities = dict[str, RareLevels | None]  # by criterion that cross-validates


@dataclass(frozen=True)
class Measured:
    criterion: str
    table: dict[str, Any]
    measures: list[Measure]
    rarities: Rarities
    why_not_losses: str | None = None  # if only the criteria from llf are defined


def columned_for(task: Task, models: Sequence[Model], apart: bool = False) -> list[Columned]:
    return columned(
        task.encoding, models, WORTH_ABSORBING if task.likelihood.absorbs else np.inf, apart
    )


def criterion_for(task: Task, design: Design, default: str | None = None) -> str:
    likelihood = task.likelihood
    if task.options.rule == "one_se":
        default = "loocv" if design.groups is None else "group_cv"
    criterion = task.options.criterion or default or likelihood.default_criterion(design)
    if criterion == "group_cv" and design.groups is None:
        raise ValueError(
            "The criterion group_cv needs groups. Pass groups=, a column name or one label a row."
        )
    if criterion not in likelihood.columns:
        raise ValueError(
            f"{criterion} is not defined for {likelihood.name}. Choose one of "
            f"{listing((name for name in CRITERIA if name in likelihood.columns), len(CRITERIA))}."
        )
    return criterion


def rarities_for(task: Task, design: Design, models: Sequence[Model], criterion: str) -> Rarities:
    folds = {"loocv": None} | ({} if design.groups is None else {"group_cv": design.groups})
    wanted = [name for name in folds if name == criterion or not task.is_brief]
    return {
        name: rare_levels(
            task.encoding,
            models,
            folds[name],
            task.likelihood.outcomes(design) * (name == "group_cv"),
        )
        for name in wanted
        if task.likelihood.validates(design, name, name == criterion)
    }


def validated_rows(rarities: Rarities) -> dict[str, Bools | None]:
    return {name: ~rare.rows if rare and rare.terms else None for name, rare in rarities.items()}


def bases(task: Task, models: Sequence[Columned]) -> tuple[Columns, Columns]:
    """The columns that all the models share, and the others of the smallest, which all may yet span.

    High powers of an outlying x fit its row alone to rounding, which is overfitting and not a fixed effect.
    """
    encoding, smallest = task.encoding, min(models, key=lambda model: len(model.columns))
    crossed = {
        encoding.parts[code][0]
        for model in models
        for term in model.by_term
        if len(term) > 1
        for code in term
    }
    eligible = union(
        columns
        for term, columns in smallest.by_term.items()
        if len(term) != 1
        or not encoding.is_polynomial(term[0])
        or encoding.parts[term[0]][0] in crossed
    )
    shared = set(eligible).intersection(*(model.columns for model in models))
    return tuple(c for c in eligible if c in shared), tuple(c for c in eligible if c not in shared)


def measure_models(task: Task, models: Sequence[Model]) -> Measured:
    """Models with the same effects are measured together."""
    likelihood, laid_out = task.likelihood, columned_for(task, models, apart=True)
    batches: dict[Any, list[int]] = {}
    for position, model in enumerate(laid_out):
        batches.setdefault(model.effects, []).append(position)
    base, others = bases(task, laid_out)
    found: dict[int, Measure] = {}
    for positions in batches.values():
        design = likelihood.design(
            task.encoding, models[positions[0]], [laid_out[p] for p in positions]
        )
        if not found:
            criterion = criterion_for(task, design)
            rarities = rarities_for(task, design, models, criterion)
        columns = [laid_out[position].columns for position in positions]
        candidates = Candidates(
            design, columns, base, validated_rows(rarities), others if len(batches) == 1 else ()
        )
        measures = likelihood.measure(
            replace(
                candidates,
                with_spread=task.options.rule == "one_se",
                spline_in=partial(spline_in, task.encoding),
            )
        )
        found.update(zip(positions, measures, strict=True))
    measures = [
        _unless_unscorable(found[position], model, rarities)
        for position, model in enumerate(models)
    ]
    n_terms, n_searched = term_counts(task, models)
    statistics = replace(
        likelihood.statistics(design.nobs, design.log_det, measures),
        n_terms=n_terms,
        n_searched=n_searched,
    )
    table = likelihood.table(statistics, measures)
    return Measured(
        criterion,
        {k: v for k, v in table.items() if k != "ebic" or k == criterion},
        measures,
        rarities,
    )


def term_counts(task: Task, models: Sequence[Model]) -> tuple[Ints, int]:
    """How many terms each model has beyond those of all, and how many such there are. Sizes of one term are one."""
    terms = [
        {frozenset(task.encoding.parts[code][0] for code in term) for term in model.terms}
        for model in models
    ]
    shared = set.intersection(*terms)
    return np.array([len(own - shared) for own in terms]), len(set.union(*terms) - shared)


def _unless_unscorable(measure: Measure, model: Model, rarities: Rarities) -> Measure:
    """An absorbed factor would be partialled out, which is fair only if every candidate holds it."""
    held = set(map(frozenset, model.terms))
    barred = [
        name
        for name, rare in rarities.items()
        if rare and held.intersection(map(frozenset, rare.unscorable))
    ]
    lost = {name: Validated(np.nan, measure.validated[name].obstacle) for name in barred}
    return replace(measure, validated=measure.validated | lost) if lost else measure


def concluded(
    search: Search,
    task: Task,
    labels: pd.Index,
    models: Sequence[Model],
    measured: Measured,
    winner: int | None = None,
) -> Scores:
    """`winner` is by default the candidate that the criterion prefers."""
    table, criterion = measured.table, measured.criterion
    winner = preferred(table, criterion) if winner is None else winner
    if task.options.rule == "one_se" and winner >= 0:
        table = table | {
            "std_error": np.array([m.validated[criterion].std_error for m in measured.measures])
        }
        best = preferred(table, criterion)
        within = np.flatnonzero(
            table[criterion] <= table[criterion][best] + table["std_error"][best]
        )
        winner = min(
            within.tolist(), key=lambda p: (table["n_params"][p], table[criterion][p]), default=best
        )
    lacking = [name for name in CRITERIA if name in table and np.isnan(table[name]).any()]
    failed = [
        remarks.on_failure(task, model, m)
        for model, m in zip(models, measured.measures, strict=True)
        if m.failure
    ]
    undefined = {
        name: measured.why_not_losses
        if measured.why_not_losses and QUANTITIES[name].scale != "likelihood"
        else failed[0]
        if failed
        else remarks.why_undefined(task, name, measured.measures, measured.rarities.get(name))
        for name in lacking
    }
    if winner < 0 or np.isnan(table[criterion][winner]):
        raise ValueError(
            f"No candidate has a value of {criterion} on these {task.encoding.nobs:,} rows. {undefined[criterion]} "
            "Use smaller models, more rows or another criterion."
        )
    said: list[str] = []
    if QUANTITIES[criterion].cross_validated:
        said += remarks.on_validation(
            task, criterion, measured.measures[winner], measured.rarities[criterion]
        )
    if measured.measures[winner].diverging:
        said.append(remarks.on_separation(task, models[winner], measured.measures[winner]))
    if any(measure.is_imprecise for measure in measured.measures):
        said += remarks.on_precision(measured.measures, search.names(labels, models, winner))
    return Scores(labels, list(models), table, criterion, winner, undefined, said)

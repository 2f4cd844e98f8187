"""From models to their table: the steps that every search shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..formulas.columns import spline_in
from ..formulas.designs import WORTH_ABSORBING, Columned, columned
from ..formulas.encoding import Encoding
from ..formulas.rare_levels import RareLevels, rare_levels
from ..formulas.syntax import Model, Term
from ..likelihoods.base import Candidates, Measure, Validated
from ..numerics.arrays import Bools, Ints
from ..numerics.criteria import CRITERIA, QUANTITIES
from ..numerics.design import Columns, Design, union
from . import remarks
from .base import Scores, Search, Task, preferred

Rarities = dict[str, RareLevels | None]  # by criterion that cross-validates


@dataclass(frozen=True)
class Measured:
    """The table of some models, with what the notes need to explain it."""

    criterion: str
    table: dict[str, Any]
    measures: list[Measure]
    rarities: Rarities
    why_not_losses: str | None = None  # if only the criteria from llf are defined


def columned_for(task: Task, models: Sequence[Model], apart: bool = False) -> list[Columned]:
    """The models' columns, with large factors absorbed if the likelihood can."""
    fewest = WORTH_ABSORBING if task.likelihood.absorbs else np.inf
    return columned(task.encoding, models, fewest, apart)


def criterion_for(task: Task, design: Design, default: str | None = None) -> str:
    """The criterion that was named, or else the search's `default`, or else the likelihood's."""
    likelihood = task.likelihood
    if task.options.rule == "one_se":
        default = "loocv" if design.groups is None else "group_cv"
    criterion = task.options.criterion or default or likelihood.default_criterion(design)
    if criterion == "group_cv" and design.groups is None:
        raise ValueError(
            "The criterion group_cv needs groups. Pass groups=, a column name or one label a row."
        )
    if criterion not in likelihood.columns:
        defined = ", ".join(name for name in CRITERIA if name in likelihood.columns)
        raise ValueError(
            f"{criterion} is not defined for {likelihood.name}. Choose one of {defined}."
        )
    return criterion


def rarities_for(task: Task, design: Design, models: Sequence[Model], criterion: str) -> Rarities:
    """The rare levels under each cross-validation that the table is to have."""

    def is_wanted(name: str) -> bool:
        if task.is_brief and name != criterion:
            return False
        return task.likelihood.validates(design, name, name == criterion)

    rarities: Rarities = {}
    if is_wanted("loocv"):
        rarities["loocv"] = rare_levels(task.encoding, models, None)
    if design.groups is not None and is_wanted("group_cv"):
        outcomes = task.likelihood.outcomes(design)
        rarities["group_cv"] = rare_levels(task.encoding, models, design.groups, outcomes)
    return rarities


def validated_rows(rarities: Rarities) -> dict[str, Bools | None]:
    """By criterion, the rows that it scores; None for all."""
    rows: dict[str, Bools | None] = dict.fromkeys(rarities)
    for name, rare in rarities.items():
        if rare and rare.terms:
            rows[name] = ~rare.rows
    return rows


def bases(task: Task, models: Sequence[Columned]) -> tuple[Columns, Columns]:
    """The columns that all the models share, and the smallest's others, which all may yet span.

    Cross-validation partials out what these fit in one row or group alone. A plain polynomial is
    not among them: where high powers of an outlying x fit its row alone, that is overfitting.
    """
    encoding = task.encoding
    interacting: set[str] = set()
    for model in models:
        for term in model.by_term:
            if len(term) > 1:
                interacting.update(encoding.parts[code][0] for code in term)

    def is_plain_polynomial(term: Term) -> bool:
        if len(term) != 1 or not encoding.is_polynomial(term[0]):
            return False
        return encoding.parts[term[0]][0] not in interacting

    smallest = min(models, key=lambda model: len(model.columns))
    eligible = union(
        columns for term, columns in smallest.by_term.items() if not is_plain_polynomial(term)
    )
    in_all = set(eligible).intersection(*(model.columns for model in models))
    shared = tuple(column for column in eligible if column in in_all)
    others = tuple(column for column in eligible if column not in in_all)
    return shared, others


def measure_models(task: Task, models: Sequence[Model]) -> Measured:
    """The table of some models. Those with the same absorbed effects are measured together."""
    likelihood = task.likelihood
    laid_out = columned_for(task, models, apart=True)
    batches: dict[tuple[Term, ...], list[int]] = {}
    for position, own in enumerate(laid_out):
        batches.setdefault(own.effects, []).append(position)
    base, may_join_base = bases(task, laid_out)
    if len(batches) > 1:
        may_join_base = ()

    found: dict[int, Measure] = {}
    for positions in batches.values():
        batch = [laid_out[position] for position in positions]
        design = likelihood.design(task.encoding, models[positions[0]], batch)
        if not found:  # these depend on the rows alone, so the first design serves
            criterion = criterion_for(task, design)
            rarities = rarities_for(task, design, models, criterion)
        candidates = Candidates(
            design,
            [own.columns for own in batch],
            base,
            validated_rows(rarities),
            may_join_base,
            with_spread=task.options.rule == "one_se",
            spline_in=partial(spline_in, task.encoding),
        )
        found.update(zip(positions, likelihood.measure(candidates), strict=True))
    measures = [_unless_unscorable(found[j], model, rarities) for j, model in enumerate(models)]

    n_terms, n_searched = term_counts(task, models)
    statistics = likelihood.statistics(design.nobs, design.log_det, measures)
    table = likelihood.table(replace(statistics, n_terms=n_terms, n_searched=n_searched), measures)
    if criterion != "ebic":
        table.pop("ebic", None)
    return Measured(criterion, table, measures, rarities)


def term_counts(task: Task, models: Sequence[Model]) -> tuple[Ints, int]:
    """How many terms each model has beyond those of all, and how many such terms there are.

    The sizes of one term count as one.
    """
    parts = task.encoding.parts
    terms = []
    for model in models:
        terms.append({frozenset(parts[code][0] for code in term) for term in model.terms})
    shared = set.intersection(*terms)
    searched = set.union(*terms) - shared
    return np.array([len(own - shared) for own in terms]), len(searched)


def _is_unscorable(model: Model, rare: RareLevels | None) -> bool:
    """Whether it holds a term whose levels cross-validation mostly cannot predict."""
    if rare is None:
        return False
    return not set(map(frozenset, model.terms)).isdisjoint(map(frozenset, rare.unscorable))


def _unless_unscorable(measure: Measure, model: Model, rarities: Rarities) -> Measure:
    """An absorbed factor would be partialled out, which is fair only if all candidates hold it."""
    for name, rare in rarities.items():
        if _is_unscorable(model, rare):
            undefined = Validated(np.nan, measure.validated[name].obstacle)
            measure = replace(measure, validated=measure.validated | {name: undefined})
    return measure


def concluded(
    search: Search,
    task: Task,
    labels: pd.Index,
    models: Sequence[Model],
    measured: Measured,
    winner: int | None = None,
) -> Scores:
    """The table with its winner and remarks.

    A search of terms passes the `winner` that it found. Otherwise the models are all the
    candidates, and the criterion chooses among them.
    """
    table = measured.table
    criterion = measured.criterion
    measures = measured.measures
    has_all_candidates = winner is None
    if winner is None:
        winner = preferred(table, criterion)
    if task.options.rule == "one_se" and winner >= 0:
        std_errors = np.array([measure.validated[criterion].std_error for measure in measures])
        table = table | {"std_error": std_errors}
        winner = _smallest_within_one_se(table, criterion)

    undefined = {}
    for name in CRITERIA:
        if name in table and np.isnan(table[name]).any():
            undefined[name] = _why_undefined(task, name, models, measured)
    if winner < 0 or np.isnan(table[criterion][winner]):
        raise ValueError(
            f"No candidate has a value of {criterion} on these {task.encoding.nobs:,} rows. "
            f"{undefined[criterion]} Use smaller models, more rows or another criterion."
        )

    said: list[str] = []
    if QUANTITIES[criterion].cross_validated:
        if has_all_candidates and not task.is_brief and criterion in undefined:
            _refuse_forfeit(task, models, search.names(labels, models, winner), measured)
        rare = measured.rarities[criterion]
        said += remarks.on_validation(task, criterion, measures[winner], rare)
    if measures[winner].diverging:
        said.append(remarks.on_separation(task, models[winner], measures[winner]))
    if any(measure.is_imprecise for measure in measures):
        said.append(remarks.on_precision(measures, search.names(labels, models, winner)))
    return Scores(labels, list(models), table, criterion, winner, undefined, said)


def _smallest_within_one_se(table: dict[str, Any], criterion: str) -> int:
    losses = table[criterion]
    best = preferred(table, criterion)
    within = np.flatnonzero(losses <= losses[best] + table["std_error"][best]).tolist()
    return int(min(within, key=lambda j: (table["n_params"][j], losses[j]), default=best))


def _why_undefined(task: Task, criterion: str, models: Sequence[Model], measured: Measured) -> str:
    if measured.why_not_losses and QUANTITIES[criterion].scale != "likelihood":
        return measured.why_not_losses
    for model, measure in zip(models, measured.measures, strict=True):
        if measure.failure:
            return remarks.on_failure(task, model, measure)
    rare = measured.rarities.get(criterion)
    return remarks.why_undefined(task, criterion, measured.measures, rare)


def _refuse_forfeit(
    task: Task, models: Sequence[Model], names: Sequence[str], measured: Measured
) -> None:
    """Refuse to choose where cross-validation cannot judge what sets a candidate apart.

    That is so for effects of the very groups left out, whether written as a factor or as columns.
    A candidate that only bends further in the others' variables, until it cannot predict some row
    or group, has overfitted and loses fairly.
    """
    criterion = measured.criterion
    rare = measured.rarities[criterion]
    is_scored = ~np.isnan(measured.table[criterion])
    judged: set[Any] = set()
    for j in np.flatnonzero(is_scored).tolist():
        judged |= _variables(task.encoding, models[j])

    barred = []
    for j in np.flatnonzero(~is_scored).tolist():
        measure = measured.measures[j]
        if measure.failure or measure.n_params >= task.encoding.nobs:
            continue
        has_obstacle = measure.validated[criterion].obstacle >= 0
        has_own_variables = not _variables(task.encoding, models[j]) <= judged
        if _is_unscorable(models[j], rare) or (has_obstacle and has_own_variables):
            barred.append(j)
    if barred:
        measures = [measured.measures[j] for j in barred]
        unscored = [names[j] for j in barred]
        raise ValueError(remarks.on_forfeit(task, criterion, unscored, measures, rare))


def _variables(encoding: Encoding, model: Model) -> set[Any]:
    """The columns of the data that a model's terms use."""
    variables = set()
    for code in model.regressors:
        if code in encoding.dataset.given:
            variables.add(code)
        else:
            variables.update(encoding.source(code).expression.column_names())
    return variables

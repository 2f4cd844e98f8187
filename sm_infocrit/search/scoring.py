"""The two steps that every search shares: `score_models` makes the table, `conclude` chooses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted, listing
from ..criteria.table import CRITERIA, QUANTITIES
from ..formulas.columns import WORTH_ABSORBING, ModelColumns, columns_of_models, spline_in
from ..formulas.encoding import Encoding
from ..formulas.rare_levels import RareLevels, find_rare_levels
from ..formulas.syntax import Model, Term
from ..likelihoods.base import Candidates, FitStatistics, HeldOutLoss, largest
from ..likelihoods.designs import build_design
from ..linalg.arrays import Bools
from ..linalg.design import Columns, Design, refuse_too_wide, union
from ..parallel import progress_bar
from .base import NO_WINNER, Request, Scores, preferred
from .note import Kind, Note

_LEFT_OUT = {"loocv": "row", "group_cv": "group"}
_EXTENDED = ("ebic", "ehqic")  # they pay for the breadth of a search
_MOST_NAMED = 3  # candidates, rows or groups in one sentence
# Least squares is so quick up to this many rows times columns that a progress bar would slow it.
_QUICK_ENTRIES = 500_000

RareLevelsByCriterion = dict[str, RareLevels | None]  # by criterion that cross-validates


def score_models(request: Request, models: Sequence[Model]) -> Scores:
    """The table of some models. Those with the same absorbed effects are measured together."""
    likelihood = request.likelihood
    laid_out = scored_columns(request, models, apart=True)
    batches: dict[tuple[Term, ...], list[int]] = {}
    for position, model_columns in enumerate(laid_out):
        refuse_too_wide(len(set(model_columns.columns)), "A model has")
        batches.setdefault(model_columns.effects, []).append(position)
    base, may_join_base = shared_columns(request, laid_out)
    if len(batches) > 1:  # a batch cannot tell what the models of the others span
        may_join_base = ()

    found: dict[int, FitStatistics] = {}
    n_entries = request.encoding.nobs * sum(
        len(model_columns.columns) for model_columns in laid_out
    )
    may_be_slow = not likelihood.shares_triangle or n_entries > _QUICK_ENTRIES
    with progress_bar(request.progress and may_be_slow, "fitting", "models", len(models)) as bar:
        for positions in batches.values():
            batch = [laid_out[position] for position in positions]
            design = build_design(request.encoding, models[positions[0]], batch, likelihood)
            if not found:  # these depend on the rows alone, so the first design serves
                criterion = criterion_for(request, design)
                rare_levels = rare_levels_by_criterion(request, design, models, criterion)
            candidates = Candidates(
                design,
                [model_columns.columns for model_columns in batch],
                base,
                validated_rows(rare_levels),
                may_join_base,
                with_spread=request.options.rule == "one_se",
                spline_in=partial(spline_in, request.encoding),
                advance=bar.update,
            )
            found.update(zip(positions, likelihood.measure(candidates), strict=True))
    measures = [_unless_unscorable(found[j], model, rare_levels) for j, model in enumerate(models)]

    scores = scores_of(request, models, measures, criterion, design.log_det)
    return replace(scores, rare_levels=rare_levels)


def scored_columns(
    request: Request, models: Sequence[Model], apart: bool = False
) -> list[ModelColumns]:
    """The models' columns, with large factors absorbed if the likelihood can."""
    fewest = WORTH_ABSORBING if request.likelihood.absorbs else np.inf
    return columns_of_models(request.encoding, models, fewest, apart)


def criterion_for(request: Request, design: Design, default: str | None = None) -> str:
    """The criterion that was named, or else the search's `default`, or else the likelihood's."""
    likelihood = request.likelihood
    if request.options.rule == "one_se":
        default = "group_cv" if design.groups is not None else "loocv"
    criterion = request.options.criterion or default or likelihood.default_criterion(design)
    if criterion == "group_cv" and design.groups is None:
        raise ValueError(
            "The criterion group_cv needs groups. Pass groups=, a column name or one label a row."
        )
    if criterion not in likelihood.quantities:
        defined = ", ".join(name for name in CRITERIA if name in likelihood.quantities)
        raise ValueError(
            f"{criterion} is not defined for {likelihood.name}. Choose one of {defined}."
        )
    return criterion


def scores_of(
    request: Request,
    models: Sequence[Model],
    measures: Sequence[FitStatistics],
    criterion: str,
    log_det: Any,
) -> Scores:
    """Every quantity that the likelihood defines, but an extended criterion only if it chooses."""
    likelihood = request.likelihood
    statistics = likelihood.statistics(request.encoding.nobs, log_det, measures)
    table = likelihood.table(replace(statistics, **term_counts(request, models)), measures)
    for name in _EXTENDED:
        if name != criterion:
            table.pop(name, None)
    labels = pd.RangeIndex(len(models))
    return Scores(labels, list(models), table, criterion, statistics=statistics, measures=measures)


def term_counts(request: Request, models: Sequence[Model]) -> dict[str, Any]:
    """What the extended criteria pay for, named as in `Statistics`.

    They count the terms beyond those of every model. The sizes of one term count as one.
    """
    parts = request.encoding.parts
    terms = [
        {frozenset(parts[code][0] for code in term) for term in model.terms} for model in models
    ]
    shared = set.intersection(*terms)
    searched = set.union(*terms) - shared
    interactions = {term for term in searched if len(term) > 1}
    return {
        "n_terms": np.array([len(term & searched) for term in terms]),
        "n_searched": len(searched),
        "n_interactions": np.array([len(term & interactions) for term in terms]),
        "n_interactions_searched": len(interactions),
    }


# Rows that cross-validation cannot judge


def shared_columns(request: Request, models: Sequence[ModelColumns]) -> tuple[Columns, Columns]:
    """The columns of every model; and the smallest's others, which the rest may code otherwise.

    Cross-validation partials out what these fit in one row or group alone. A plain polynomial is
    not among them: where high powers of an outlying x fit its row alone, that is overfitting.
    """
    encoding = request.encoding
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


def rare_levels_by_criterion(
    request: Request, design: Design, models: Sequence[Model], criterion: str
) -> RareLevelsByCriterion:
    """The rare levels under each cross-validation that the table is to have."""

    def is_wanted(name: str) -> bool:
        if request.winner_only and name != criterion:
            return False
        return request.likelihood.validates(design, name, name == criterion)

    found: RareLevelsByCriterion = {}
    if is_wanted("loocv"):
        found["loocv"] = find_rare_levels(request.encoding, models, None)
    if design.groups is not None and is_wanted("group_cv"):
        outcomes = request.likelihood.family.outcomes(design)
        found["group_cv"] = find_rare_levels(request.encoding, models, design.groups, outcomes)
    return found


def validated_rows(rare_levels: RareLevelsByCriterion) -> dict[str, Bools | None]:
    """By criterion, the rows that it scores; None for all."""
    rows: dict[str, Bools | None] = dict.fromkeys(rare_levels)
    for name, rare in rare_levels.items():
        if rare and rare.terms:
            rows[name] = ~rare.rows
    return rows


def _is_unscorable(model: Model, rare: RareLevels | None) -> bool:
    """Whether it holds a term whose levels cross-validation mostly cannot predict."""
    if rare is None:
        return False
    return not set(map(frozenset, model.terms)).isdisjoint(map(frozenset, rare.unscorable))


def _unless_unscorable(
    measure: FitStatistics, model: Model, rare_levels: RareLevelsByCriterion
) -> FitStatistics:
    """With NaN for a held-out loss, if the model has a factor whose levels cannot be predicted.

    An absorbed factor would be partialled out, which is fair only if all candidates hold it.
    """
    for name, rare in rare_levels.items():
        if _is_unscorable(model, rare):
            undefined = HeldOutLoss(np.nan, measure.validated[name].unpredicted_row)
            measure = replace(measure, validated=measure.validated | {name: undefined})
    return measure


# The choice


def conclude(request: Request, scores: Scores, winner: int | None = None) -> Scores:
    """The table with its winner and remarks.

    A search of terms passes the `winner` that it found. Otherwise the models are all the
    candidates, and the criterion chooses among them.
    """
    labels = scores.labels
    models = scores.models
    table = scores.table
    criterion = scores.criterion
    measures = scores.measures
    has_all_candidates = winner is None
    if winner is None:
        winner = preferred(table, criterion)
    if request.options.rule == "one_se" and winner != NO_WINNER:
        std_errors = np.array([measure.validated[criterion].std_error for measure in measures])
        table = table | {"std_error": std_errors}
        winner = _smallest_within_one_se(table, criterion)

    undefined = dict(scores.undefined)
    for name in CRITERIA:
        if name in table and name not in undefined and np.isnan(table[name]).any():
            undefined[name] = _why_no_value(request, name, scores)
    if winner == NO_WINNER or np.isnan(table[criterion][winner]):
        raise ValueError(
            f"No candidate has a value of {criterion} on these {request.encoding.nobs:,} rows. "
            f"{undefined[criterion]} Use smaller models, more rows or another criterion."
        )

    remarks: list[str] = []
    if QUANTITIES[criterion].cross_validated:
        if has_all_candidates and not request.winner_only and criterion in undefined:
            _refuse_unscored_rivals(
                request, models, request.search.names(labels, models, winner), scores
            )
        rare = scores.rare_levels[criterion]
        remarks += _remark_on_validation(request, criterion, measures[winner], rare)
    if measures[winner].diverging:
        remarks.append(_remark_on_separation(request, models[winner], measures[winner]))
    if any(measure.is_imprecise for measure in measures):
        remarks.append(_remark_on_precision(measures, request.search.names(labels, models, winner)))
    return replace(scores, table=table, winner=winner, undefined=undefined, remarks=remarks)


def _smallest_within_one_se(table: dict[str, Any], criterion: str) -> int:
    """The one-standard-error rule of Breiman, Friedman, Olshen and Stone (1984)."""
    losses = table[criterion]
    best = preferred(table, criterion)
    within = np.flatnonzero(losses <= losses[best] + table["std_error"][best]).tolist()
    return int(min(within, key=lambda j: (table["n_params"][j], losses[j]), default=best))


def _refuse_unscored_rivals(
    request: Request, models: Sequence[Model], names: Sequence[str], scores: Scores
) -> None:
    """Refuse to choose where cross-validation cannot judge what sets a candidate apart.

    That is so for effects of the very groups left out, whether written as a factor or as columns.
    A candidate that only bends further in the others' variables, until it cannot predict some row
    or group, has overfitted and loses fairly.
    """
    criterion = scores.criterion
    rare = scores.rare_levels[criterion]
    is_scored = ~np.isnan(scores.table[criterion])
    judged: set[Any] = set()
    for j in np.flatnonzero(is_scored).tolist():
        judged |= _variables(request.encoding, models[j])

    barred = []
    for j in np.flatnonzero(~is_scored).tolist():
        measure = scores.measures[j]
        if measure.failure or measure.n_params >= request.encoding.nobs:
            continue
        has_unpredicted_row = measure.validated[criterion].unpredicted_row >= 0
        has_own_variables = not _variables(request.encoding, models[j]) <= judged
        if _is_unscorable(models[j], rare) or (has_unpredicted_row and has_own_variables):
            barred.append(j)
    if barred:
        measures = [scores.measures[j] for j in barred]
        unscored = [names[j] for j in barred]
        raise ValueError(_remark_on_unscored_rivals(request, criterion, unscored, measures, rare))


def _variables(encoding: Encoding, model: Model) -> set[Any]:
    """The columns of the data that a model's terms use."""
    variables = set()
    for code in model.regressors:
        if code in encoding.dataset.given:
            variables.add(code)
        else:
            variables.update(encoding.source(code).expression.column_names())
    return variables


# Sentences for the user


def _why_no_value(request: Request, criterion: str, scores: Scores) -> str:
    for model, measure in zip(scores.models, scores.measures, strict=True):
        if measure.failure:
            return _remark_on_failure(request, model, measure)
    rare = scores.rare_levels.get(criterion)
    return _why_undefined(request, criterion, scores.measures, rare)


def _why_undefined(
    request: Request, criterion: str, measures: Sequence[FitStatistics], rare: RareLevels | None
) -> str:
    """Why some of the candidates have no value of a criterion."""
    encoding = request.encoding
    quantity = QUANTITIES[criterion]
    if not quantity.cross_validated:
        is_saturated = largest(measures).n_params >= encoding.nobs
        if request.options.sigma2 == "largest" and criterion in ("cp", "rcp") and is_saturated:
            return 'With sigma2="largest" it needs more rows than the largest model has parameters.'
        return f"It needs {quantity.needs}."
    if rare and rare.unscorable:
        return why_unscorable(rare, criterion)

    unpredicted = {
        m.validated[criterion].unpredicted_row for m in measures if m.n_params < encoding.nobs
    }
    rows = sorted(row for row in unpredicted if row >= 0)
    why_not_validated = request.likelihood.why_not_validated
    if not rows and why_not_validated and largest(measures).n_params < encoding.nobs:
        return why_not_validated
    if not rows:
        return (
            "It needs more rows than parameters, and rows that are independent but for their "
            "groups."
        )
    if criterion == "loocv":
        named = listing(encoding.index[rows], _MOST_NAMED)
        return f"The leverage is 1, to rounding, in row {named}, so the others cannot predict it."
    codes, labels = encoding.groups
    named = listing(map(repr, labels[np.unique(codes[rows])].tolist()), _MOST_NAMED)
    return f"The model loses rank without the group {named}."


def why_unscorable(rare: RareLevels, criterion: str) -> str:
    return (
        f"Most rows are in levels of {_term_names(rare.unscorable)} that occur in one "
        f"{_LEFT_OUT[criterion]} only, so the others cannot predict them. Hold such a factor in "
        "every candidate, with keep= or absorb=, or choose by another criterion, such as bic."
    )


def _remark_on_unscored_rivals(
    request: Request,
    criterion: str,
    names: Sequence[str],
    measures: Sequence[FitStatistics],
    rare: RareLevels | None,
) -> str:
    """`names` and `measures` are those of the candidates that have no score."""
    reason = _why_undefined(request, criterion, measures, rare)
    if not (rare and rare.unscorable):
        reason += (
            " So some term varies only there. Leave it out, give it to every candidate (a factor "
            "by absorb=), or choose by another criterion, such as bic."
        )
    return (
        f"{criterion} has no value for {listing(names, _MOST_NAMED)}, so another candidate would "
        f"win unopposed. {reason}"
    )


def _remark_on_validation(
    request: Request, criterion: str, chosen: FitStatistics, rare: RareLevels | None
) -> Iterator[str]:
    """What cross-validation left out of its score."""
    if rare and rare.terms:
        yield (
            f"{criterion} sets aside {counted(int(rare.rows.sum()), 'row')} for all candidates: "
            f"their levels of {_term_names(rare.terms)} are too rare to be predicted from the "
            f"other {_LEFT_OUT[criterion]}s. The fits use them."
        )
    if not chosen.validated[criterion].is_partialled:
        return
    if criterion == "loocv":
        yield (
            "Every candidate fits some rows alone, as with a level that occurs once. loocv is the "
            "mean over the others."
        )
    else:
        yield (
            "What every candidate fits inside one group alone, such as fixed effects, is "
            "partialled out, so group_cv measures the error within a new group."
        )


def _remark_on_precision(measures: Sequence[FitStatistics], names: Sequence[str]) -> Note:
    doubtful = [name for name, measure in zip(names, measures, strict=True) if measure.is_imprecise]
    return Note(
        f"The columns of {listing(doubtful, _MOST_NAMED)} are so nearly dependent that the figures "
        "keep fewer than seven digits, and n_params may be too low. Centre the variables, use poly "
        "for powers, or lower the degree.",
        Kind.NEAR_DEPENDENCE,
    )


def _remark_on_failure(request: Request, model: Model, measure: FitStatistics) -> str:
    remedy = remedy_for_failure(request, model, measure)
    return f"{model.formula} {measure.failure}, so it cannot win. {remedy}"


def remedy_for_failure(request: Request, model: Model, measure: FitStatistics) -> str:
    culprit = _diverging(request, model, measure) or "the link"
    return f"Look at {culprit}: leave it out, merge its levels or lower its degree."


def _remark_on_separation(request: Request, model: Model, measure: FitStatistics) -> Note:
    return Note(
        f"Separation: {_diverging(request, model, measure)} predicts some rows perfectly. The "
        "chosen model's deviance and predictions are sound, but those coefficients are infinite in "
        "truth; do not report them. Merging levels helps.",
        Kind.SEPARATION,
    )


def _diverging(request: Request, model: Model, measure: FitStatistics) -> str:
    """The terms whose coefficients do not settle; for a factor, the level if there is just one."""
    (laid_out,) = columns_of_models(request.encoding, [model], np.inf)
    names = dict(zip(laid_out.columns, laid_out.names(request.encoding), strict=True))
    found = []
    for term, columns in laid_out.by_term.items():
        diverging = [names[column] for column in columns if column in measure.diverging]
        if len(diverging) == 1 and request.encoding.levels(term):
            found.append(diverging[0])
        elif diverging:
            found.append(":".join(term))
    return listing(found)


def _term_names(terms: Sequence[Term]) -> str:
    return listing(":".join(term) for term in terms)

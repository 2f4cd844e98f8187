"""Plain sentences on what a user should know before trusting a selection."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from ..arguments import listing
from ..criteria.table import CRITERIA
from ..data.dataset import describe_causes
from ..formulas.columns import columns_of_models
from ..formulas.encoding import Encoding
from ..formulas.factor import Expansion, Levels
from ..formulas.shorthand import FEWEST_VALUES_FOR_CURVE
from ..formulas.timeline import lagged_response
from ..likelihoods.designs import observed_design
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats
from ..linalg.chronology import Chronology
from ..search.note import Kind, Note, kind_of
from ..search.run import Outcome

# Two models predict differently if they are this far apart, in residual standard deviations.
# If one of them is right, the other then has a quarter more error.
_LARGE_DISTANCE = 0.5
_STRONG_AUTOCORRELATION = 0.3  # weaker ones hardly move the choice
_SIGNIFICANT = 2.5  # standard errors, which independent rows pass once in 160 times
_SORTED_SHARE = 0.05  # of steps back: rows sorted in blocks have one at the end of each
_SHUFFLED_SHARE = 0.25  # of steps back: half of what a random order has
_LEVEL_OF_LACK_OF_FIT = 0.001
_MOST_ROWS_FOR_LACK_OF_FIT = 20_000  # a curve that more rows would be needed to see is slight


def write_notes(
    outcome: Outcome, names: Sequence[str], preferred: Mapping[str, int], specific: Sequence[str]
) -> Iterator[Note]:
    """All the notes of a selection, given those that are `specific` to its kind."""
    chosen = Predictor.fit(outcome.encoding, outcome.scores.chosen, outcome.likelihood)
    notes = [*_remark_on_dropped(outcome.encoding), *_remark_on_similar_levels(outcome.encoding)]
    notes += specific
    notes += outcome.scores.remarks
    if outcome.request.options.rule == "min":
        notes += _remark_on_disagreement(outcome, chosen, preferred, names)
    notes += _remark_on_undefined(outcome, names)
    notes += _remark_on_winner(outcome, chosen)
    return (Note(note, kind_of(note)) for note in notes)


def may_grow(outcome: Outcome, codes: Iterable[str]) -> bool:
    """Whether some chosen factors could be larger, and not just pass through every point."""
    scores = outcome.scores
    if 2 * scores.table["n_params"][scores.winner] > outcome.nobs:
        return False
    sample = outcome.encoding.sample()
    for code in codes:
        source = sample.source(code)
        if isinstance(source, Expansion) and not source.basis.reads_earlier_rows:
            n_distinct = len(pd.unique(sample.values_of(code)[sample.kept, 0]))
            if n_distinct <= len(sample.positions(code)) + 2:
                return False
    return True


def _remark_on_dropped(encoding: Encoding) -> Iterator[str]:
    count = len(encoding.rows) - encoding.nobs
    if not count:
        return
    verb = "was" if count == 1 else "were"
    yield (
        f"{count:,} of {len(encoding.rows):,} rows {verb} dropped for all candidates: "
        f"{describe_causes(encoding.dropped)}."
    )


def _remark_on_similar_levels(encoding: Encoding) -> Iterator[str]:
    for code, source in encoding.sources.items():
        if not isinstance(source, Levels) or source.levels.dtype.kind != "O":
            continue
        spellings: dict[str, list[str]] = {}
        for level in source.levels.tolist():
            if isinstance(level, str):
                spellings.setdefault("".join(level.casefold().split()), []).append(level)
        similar = [" and ".join(map(repr, spelt)) for spelt in spellings.values() if len(spelt) > 1]
        if similar:
            yield Note(
                f"{code} has levels that differ only in case or spaces, and they are fitted "
                f"apart: {listing(similar, 3)}. If they mean the same, merge them, as with "
                ".str.strip().str.lower().",
                Kind.SIMILAR_LEVELS,
            )


def _remark_on_disagreement(
    outcome: Outcome, chosen: Predictor, preferred: Mapping[str, int], names: Sequence[str]
) -> Iterator[str]:
    """Criteria often differ by a term or a degree. That is news only if the predictions do too."""
    dissenters: dict[int, list[str]] = {}
    for name, position in preferred.items():
        if name == "rsquared_adj":  # it nearly always wants more
            continue
        can_judge_chosen = not np.isnan(outcome.scores.table[name][outcome.scores.winner])
        if position != outcome.scores.winner and can_judge_chosen:
            dissenters.setdefault(position, []).append(name)
    choices = []
    for position, criteria in dissenters.items():
        if _distance(outcome, chosen, position) > _LARGE_DISTANCE:
            choices.append(f"{names[position]} is preferred by {listing(criteria, len(CRITERIA))}")
    if choices:
        yield (
            f"The criteria disagree: {'; '.join(choices)}. That changes the predictions by over "
            "half the residual standard deviation, so consider average()."
        )


def _distance(outcome: Outcome, chosen: Predictor, position: int) -> float:
    """The root mean square difference of a candidate's fitted values from the chosen model's.

    It is in residual standard deviations. With a family, deviances take the place of squares.
    """
    scores = outcome.scores
    model = scores.models[position]
    if model not in scores.comparable:  # it has another response or family
        return np.inf
    errors = scores.training_losses
    if not errors[scores.winner] > 0:
        return 0.0

    first, second = columns_of_models(outcome.encoding, [scores.chosen, model])
    shared = set(first.columns) & set(second.columns)
    if len(shared) == min(len(first.columns), len(second.columns)):
        # Between nested models, Pythagoras gives it from the table.
        return float(np.sqrt(abs(errors[position] / errors[scores.winner] - 1)))

    likelihood = outcome.request.search.likelihood_of(model, outcome.likelihood)
    on = outcome.encoding.sample()
    rival = Predictor.fit(outcome.encoding, model, likelihood).means(on)
    means = chosen.means(on)
    family = chosen.likelihood.family
    observed = observed_design(on, scores.chosen, family)
    apart = family.losses(replace(observed, response=rival), means)
    return float(np.sqrt(apart.sum() / family.losses(observed, means).sum()))


def _remark_on_undefined(outcome: Outcome, names: Sequence[str]) -> Iterator[str]:
    by_reason: dict[tuple[str, str], list[str]] = {}
    for criterion, reason in outcome.scores.undefined.items():
        is_undefined = np.isnan(outcome.scores.table[criterion])
        positions = np.flatnonzero(is_undefined).tolist()
        if outcome.scores.is_passed_over[is_undefined].all():
            continue
        where = "every candidate"
        if len(positions) < len(names):
            where = listing((names[position] for position in positions), 3)
        by_reason.setdefault((where, reason), []).append(criterion)
    for (where, reason), criteria in by_reason.items():
        verb = "is" if len(criteria) == 1 else "are"
        yield f"{listing(criteria, len(CRITERIA))} {verb} undefined for {where}. {reason}"


def _remark_on_winner(outcome: Outcome, predictor: Predictor) -> Iterator[str]:
    scores = outcome.scores
    if not predictor.solution.identified.all():
        yield from _remark_on_aliases(predictor)
    if "mse" in scores.table and scores.table["mse"][scores.winner] == 0:
        yield Note("The chosen model fits the response exactly, to rounding.", Kind.EXACT_FIT)
        return
    serial = []
    if scores.criterion != "group_cv" and (outcome.timeline or not outcome.encoding.absorbed):
        serial = list(_remark_on_autocorrelation(outcome, predictor))
    # In sorted rows, a curve that is missed looks like autocorrelation.
    if serial or outcome.request.search.shapes(scores.chosen):
        yield from list(_remark_on_missed_curves(outcome, predictor)) or serial


def _remark_on_aliases(predictor: Predictor) -> Iterator[str]:
    solution = predictor.solution
    names = np.array(predictor.model_columns.names(predictor.encoding))
    is_swallowed = solution.swallowed()
    if is_swallowed.any():
        effects = listing(":".join(term) for term in predictor.model_columns.effects)
        yield (
            f"The effects of {effects} swallow {listing(names[is_swallowed])}, so no coefficient "
            "is estimated for it."
        )
    positions = solution.triangle.locate(solution.columns)
    spare = []
    for j, position in enumerate(positions):
        is_repeat = position in solution.span.aliased or position in positions[:j]
        if is_repeat and not is_swallowed[j]:
            spare.append(names[j])
    if spare:
        yield (
            f"In the chosen model, {listing(spare, 3)} can be written in terms of other columns. "
            "n_params counts the rank, and the coefficients involved are not unique."
        )


def _remark_on_missed_curves(outcome: Outcome, predictor: Predictor) -> Iterator[str]:
    """The test for lack of fit, in each straight column that has too few values for `ns(., d)`."""
    encoding = outcome.encoding
    if not encoding.is_in_memory:
        return
    variables = encoding.dataset.variables
    for code, values in encoding.values.items():
        if code not in variables.columns or values.shape[1:] != (1,) or encoding.dataset.given:
            continue
        levels, distinct = pd.factorize(values[encoding.kept, 0][:_MOST_ROWS_FOR_LACK_OF_FIT])
        df_within = min(predictor.solution.df_resid, len(levels)) - len(distinct)
        if not 2 < len(distinct) < FEWEST_VALUES_FOR_CURVE or df_within < 1:
            continue
        residuals = predictor.solution.residuals()[: len(levels)]
        between = np.sum(np.bincount(levels, residuals) ** 2 / np.bincount(levels))
        within = residuals @ residuals - between
        critical = stats.f.isf(_LEVEL_OF_LACK_OF_FIT, len(distinct) - 1, df_within)
        if between / (len(distinct) - 1) > critical * within / df_within:
            yield (
                f"The residuals differ among the {len(distinct)} values of {code}, so a line does "
                f"not fit it. Offer a curve by name, as ns({code}, d), or a factor, as C({code})."
            )


def _remark_on_autocorrelation(outcome: Outcome, predictor: Predictor) -> Iterator[str]:
    partitions = outcome.request.dataset.partitions
    if partitions:
        if partitions.has_dates:
            yield Note(
                "The rows have dates, but those of a Dask DataFrame are taken as independent. If "
                "they are a time series, the criteria may overfit and the errors be too small.",
                Kind.AUTOCORRELATION,
            )
        return
    timeline = outcome.timeline
    if not (timeline and timeline.is_declared) and _is_sorted_by_outcome(predictor):
        return  # the order then comes from the noise, and says nothing of its dependence
    residuals = predictor.solution.residuals()
    chronology = Chronology.of_row_order(np.zeros(len(residuals), dtype=np.int64))
    if timeline:
        chronology = timeline.chronology.take(outcome.encoding.rows)
    remedy = "add lags of the response"
    if lagged_response(predictor.encoding.only([predictor.model]), predictor.model):
        remedy = "offer more distant lags, or a season or a trend"
    elif outcome.request.options.family is None and outcome.scores.errors != "ar1":
        remedy = f"pass time= and errors='ar1', or {remedy}"
    for later, earlier, _ in chronology.pairs(1):
        correlation = residuals[later] @ residuals[earlier] / (residuals @ residuals)
        if correlation > max(_STRONG_AUTOCORRELATION, _SIGNIFICANT / np.sqrt(len(residuals))):
            yield Note(
                f"Residuals in neighbouring rows are autocorrelated ({correlation:.2f}), so the "
                "criteria may overfit. If the rows come in groups, pass groups=. If they are in "
                f"time order, {remedy}.",
                Kind.AUTOCORRELATION,
            )


def _is_sorted_by_outcome(predictor: Predictor) -> bool:
    """The response is in order. In a series that merely grows, the fitted means would be too."""
    if _share_of_steps_back(predictor.design.response) > _SORTED_SHARE:
        return False
    means = predictor.means(predictor.encoding)
    return not np.ptp(means) or _share_of_steps_back(means) > _SHUFFLED_SHARE


def _share_of_steps_back(values: Floats) -> float:
    """The share of the changes from row to row that go in the rarer direction."""
    changes = np.diff(values)
    n_up = int(np.count_nonzero(changes > 0))
    n_down = int(np.count_nonzero(changes < 0))
    return min(n_up, n_down) / max(n_up + n_down, 1)

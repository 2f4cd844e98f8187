"""The error of a whole selection on new rows.

Where the columns span the same whichever rows they were learnt on, the triangles of the other
folds merge into that of the training rows. Leaving out one row lowers each RSS by e^2 / (1 - h),
so all rows take a single pass.
"""

import math
import warnings
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted, listing
from ..criteria.table import QUANTITIES, least
from ..data.timeline import Timeline
from ..formulas.columns import cells, effects_of
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import Expansion, looks_only_back
from ..formulas.syntax import Model, Term
from ..formulas.terms.bs import ExtrapolationWarning
from ..formulas.timeline import lagged_response
from ..likelihoods.least_squares import LeastSquares
from ..likelihoods.predictor import Predictor, training_error
from ..linalg.arrays import Bools, Floats, Ints, factorize, is_nested, slices
from ..linalg.chronology import Chronology
from ..linalg.leave_one_out import leave_one_out
from ..linalg.triangle import Triangle, block_rows, complements
from ..linalg.validation import std_error_of_mean
from ..parallel import progress_bar, run_each
from ..report.summary import Report, Summary, significant
from ..report.winners import plot_winners, winners_table
from ..search.base import Space
from ..search.lists import ListSpace
from ..search.note import bearing_on_error
from ..search.run import Outcome
from ..storage.selections import read_request, write_request
from .folds import MAX_RUNS, Fold, Plan, parts_of, plan_folds
from .future import Unroller, carried_errors, flags_of, last_known, memory_of

_MOST_COLUMNS = 500  # beyond which the folds' triangles take too much memory
_MOST_MAGNIFICATION = 1e7  # of rounding errors; a fold nearer to losing rank runs from the start
_LEAST_SHARE_OF_RSS = 1e-6  # that a row may leave; the subtraction has lost the digits of less
_SPARE_ROWS = 3  # with fewer, criteria such as aicc have no value on a fold
_MOST_UNROLLED = 20  # times in one stretch of a rolling origin; each takes a pass for every step
_FEWEST_FOR_OUTLIER = 20  # rows scored; among fewer, one often has half the error by chance


@dataclass(frozen=True)
class FoldResult:
    """The test rows of some folds, as positions in the data.

    A row that is not estimable has NaN for its prediction and its loss. One whose mean is outside
    the family's range has NaN for its prediction, and an infinite loss.
    """

    rows: Ints
    predictions: Floats
    losses: Floats
    wins: Counter[Model]
    is_partialled: bool = False


@dataclass(frozen=True)
class MergedFolds:
    outcome: Outcome
    likelihood: LeastSquares
    space: Space
    triangle: Triangle

    @classmethod
    def of(cls, outcome: Outcome) -> "MergedFolds | None":
        """None if a fold could differ from the whole in more than its rows."""
        encoding = outcome.encoding
        likelihood = outcome.likelihood
        if not isinstance(likelihood, LeastSquares):
            return None
        if QUANTITIES[outcome.scores.criterion].cross_validated:
            return None
        if outcome.request.may_switch_to_ar1(encoding, outcome.timeline):
            return None
        responses = (code for code in encoding.responses if code not in encoding.dataset.given)
        if not all(
            Expression.of(code, encoding.dataset.variables).is_transparent() for code in responses
        ):
            return None
        for source in encoding.sources.values():
            if source.expression.learnt or (
                isinstance(source, Expansion) and not source.basis.is_same_on_any_rows
            ):
                return None
        if outcome.scores.table["n_params"].max() > _MOST_COLUMNS:
            return None
        space = outcome.space()
        if space.design.effects or len(space.columns) > _MOST_COLUMNS:
            return None
        return cls(outcome, likelihood, space, Triangle.of(space.design, space.columns))

    def results(self, labels: Ints) -> Generator[FoldResult, None, Ints]:
        """Returns the folds that must run from the start, as those that lose a level."""
        outcome = self.outcome
        fitted = labels[outcome.encoding.rows]
        largest = int(np.bincount(fitted).max())
        search = outcome.request.search
        if not search.is_same_with(outcome.task, outcome.scores, self.space, len(fitted) - largest):
            return np.arange(labels.max() + 1)
        if largest == 1 and isinstance(self.space, ListSpace):
            rows_left = yield from self._each_row(self.space)
            return fitted[rows_left]
        return (yield from self._each_fold(parts_of(fitted)))

    def _each_fold(self, parts: list[Ints]) -> Generator[FoldResult, None, Ints]:
        space = self.space
        rows = self.triangle.rows
        criterion = self.outcome.scores.criterion
        rank = self.triangle.span(space.columns).rank
        factors = complements([rows.triangle(part) for part in parts], np.zeros((1, rows.width)))
        left = []
        for fold, factor in enumerate(factors):
            part = parts[fold]
            triangle = self.triangle.of_part(factor, rows.nobs - len(part))
            whole = triangle.span(space.columns)
            loses_rank = whole.rank < rank or whole.magnification[-1] > _MOST_MAGNIFICATION
            if loses_rank or triangle.nobs < rank + _SPARE_ROWS:
                left.append(fold)
                continue
            (key,) = space.choose(triangle, triangle.response[:, None], self.likelihood, criterion)
            residualizer = triangle.residualizer(triangle.span(space.columns_of(key)))
            blocks = slices(len(part), block_rows(rows.width))
            errors = np.concatenate([residualizer @ rows.take(part[block]) for block in blocks])
            yield self._result(part, errors, Counter([space.model_of(key)]))
        return np.array(left, dtype=int)

    def _each_row(self, space: ListSpace) -> Generator[FoldResult, None, Ints]:
        triangle = self.triangle
        n_training = triangle.nobs - 1
        criterion = self.outcome.scores.criterion
        chains = triangle.chains(space.model_columns)
        rss = np.concatenate([triangle.rss(chain) for chain in chains])[:, None]
        n_params = triangle.n_params(chains)
        if n_training < n_params.max() + _SPARE_ROWS:
            return np.arange(triangle.nobs)

        # Each block of rows comes once for every model, before the next block does.
        pieces = (piece for piece in leave_one_out(triangle, chains) if isinstance(piece[1], slice))
        left = []
        for count, (model, block, residuals, slack) in enumerate(pieces):
            if count % len(rss) == 0:
                errors = np.empty((len(rss), len(slack)))
                remaining = np.empty((len(rss), len(slack)))
                is_sound = np.ones(len(slack), dtype=bool)
            np.divide(residuals[0], slack, out=errors[model])
            np.subtract(rss[model], errors[model] * residuals[0], out=remaining[model])
            is_sound &= (slack < np.inf) & (remaining[model] >= _LEAST_SHARE_OF_RSS * rss[model])
            if (count + 1) % len(rss):
                continue

            rows = np.arange(triangle.nobs)[block]
            losses = space.losses(
                triangle, n_training, n_params, remaining, self.likelihood, criterion
            )
            winners = least(losses, n_params)[is_sound]
            wins = Counter[Model]()
            for position, number in enumerate(np.bincount(winners).tolist()):
                if number:
                    wins[space.models[position]] += number
            yield self._result(rows[is_sound], errors[winners, np.flatnonzero(is_sound)], wins)
            left.append(rows[~is_sound])
        return np.concatenate(left)

    def _result(self, rows: Ints, errors: Floats, wins: Counter[Model]) -> FoldResult:
        """From weighted errors on some of the rows fitted."""
        losses = errors**2
        roots = self.triangle.rows.root_weights
        if roots is not None:
            errors = errors / roots[rows]
        predictions = self.space.design.response[rows] - errors
        fitted = self.outcome.encoding.rows
        if len(fitted) > self.triangle.nobs:
            rows = np.flatnonzero(fitted)[rows]
        return FoldResult(rows, predictions, losses, wins)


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


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Report):
    """What `Selection.cross_validate` returns.

    Attributes
    ----------
    error : float
        The mean loss on the rows left out, on the scale of `loocv`. It is infinite if a fold
        predicted a mean outside the range of the family.
    std_error : float
        Its standard error over those rows, or over their groups or stretches of time.
    predictions : Series
        For each row fitted, its prediction when left out: the mean over repeats, or NaN.
    frequencies : Series
        How often each candidate won; sums to 1.
    chosen : label
        The candidate that won on all the rows.
    training_error : float
        That candidate's mean loss on the rows it was fitted to.
    folds, loss : str
        How the rows were split, and what was averaged.
    notes : tuple of str

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> found = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).cross_validate(rng=0)
    >>> found.error > found.training_error
    True
    """

    error: float
    std_error: float
    predictions: pd.Series
    frequencies: pd.Series
    chosen: Any
    training_error: float
    folds: str
    loss: str
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """The error beside the training error, and the most frequent winners."""
        error = f"{significant(self.error, 4)} (standard error {significant(self.std_error, 2)})"
        facts = [
            ("Folds", self.folds),
            ("Error", error),
            ("Training", significant(self.training_error, 4)),
        ]
        header, rows, legend, rest = winners_table(self.frequencies, self.chosen, "folds")
        legend += [
            (
                "Error",
                f"mean {self.loss} on new rows, with the whole selection repeated without them",
            ),
            ("Training", f"mean {self.loss} of the chosen model on its own rows"),
        ]
        return Summary(
            "Cross-validation of the selection", facts, header, rows, legend, [*rest, *self.notes]
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw how often each candidate wins, on `ax` or in a new figure; return the Figure."""
        return plot_winners(self.frequencies, self.chosen, "folds", ax)


def cross_validate(
    outcome: Outcome,
    notes: Sequence[str],
    folds: Any,
    repeats: Any,
    horizon: Any,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool,
) -> CrossValidation:
    encoding = outcome.encoding
    scores = outcome.scores
    column = "mse"
    if "deviance" in scores.table:
        column = "deviance"
    if np.isnan(scores.table[column][scores.winner]):
        outcome.refuse_mixed_scales("cross_validate")
    plan = plan_folds(outcome, folds, repeats, horizon, rng)
    totals = run_folds(outcome, plan, n_jobs, progress)

    counts = np.where(totals.counts > 0, totals.counts, np.nan)[encoding.kept]
    predictions = totals.predictions[encoding.kept] / counts
    losses = totals.losses[encoding.kept] / counts
    is_scored = ~np.isnan(counts)
    error = np.inf
    std_error = np.nan
    if not totals.is_invalid.any():
        error = float(totals.losses.sum() / totals.counts.sum())
        std_error = std_error_of_mean(losses[is_scored], _clusters(outcome, plan, is_scored))
    loss = "deviance"
    if outcome.likelihood.is_gaussian:
        loss = "squared error"
    return CrossValidation(
        error=error,
        std_error=std_error,
        predictions=pd.Series(predictions, encoding.index, name="prediction"),
        frequencies=outcome.request.search.frequencies(scores, totals.wins),
        chosen=scores.labels.tolist()[scores.winner],
        training_error=training_error(outcome),
        folds=plan.description,
        loss=loss,
        notes=(*bearing_on_error(notes), *_notes_on_folds(outcome, plan, totals, losses)),
    )


def _clusters(outcome: Outcome, plan: Plan, is_scored: Bools) -> Ints | None:
    """Codes for the rows scored whose errors are correlated: groups, or stretches of time."""
    if plan.horizon and outcome.timeline:
        ticks = outcome.timeline.chronology.ticks[outcome.encoding.kept][is_scored]
        times = np.unique(ticks, return_inverse=True)[1]
        # A stretch holds the forecasts that overlap, and grows as a block bootstrap's would.
        length = max(2 * plan.horizon - 1, round(times.max() ** (1 / 3)))
        return np.asarray(times // length)
    groups, _ = outcome.encoding.groups()
    if groups is None:
        return None
    return np.asarray(groups[is_scored])


def _notes_on_folds(outcome: Outcome, plan: Plan, totals: Totals, losses: Floats) -> Iterator[str]:
    """`losses` are by row fitted, and NaN for those not scored."""
    encoding = outcome.encoding
    if totals.is_invalid.any():
        labels = encoding.dataset.variables.index[totals.is_invalid]
        yield (
            f"For {counted(len(labels), 'row')} left out ({listing(labels, 3)}), the link gave a "
            "mean outside the range of the family, so the error is infinite. Use a link that "
            "keeps the mean in range, such as log for a positive response or logit for a share."
        )
    elif np.count_nonzero(~np.isnan(losses)) >= _FEWEST_FOR_OUTLIER:
        share = np.nanmax(losses) / (np.nansum(losses) or 1)
        if share > 1 / 2:
            yield (
                f"Row {encoding.index[np.nanargmax(losses)]} alone has {share:.0%} of the error. "
                "If it lies beyond the other rows, the chosen curves extrapolate badly: use ns "
                "for poly, lower degrees, or criterion='loocv'."
            )
    if totals.n_not_estimable:
        yield (
            f"{counted(totals.n_not_estimable, 'row')} left out had a level, or a combination of "
            "values, that the training rows lacked. Such a row is not estimable, and did not count."
        )
    if plan.splits_groups(encoding):
        yield (
            "The folds split the groups, so the error is that for new rows of known groups, and "
            "may be too low for new groups. Pass a number of folds to leave out whole groups."
        )
    if outcome.scores.errors == "ar1" and outcome.request.options.errors is None:
        yield (
            "Each fold decided anew whether the errors are AR(1). "
            "Select with errors='ar1' to hold that fixed."
        )
    if totals.is_partialled:
        yield (
            "A new group's own effects are estimated from its rows, so the error is that within a "
            "new group."
        )

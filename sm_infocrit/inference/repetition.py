"""Repeating a whole selection on other rows, or on other responses.

`Outcome.repeat` defines what that means: the selection runs again from the start. `on_folds` and
`on_draws` yield each winner with its predictions. Under least squares a `Shortcut` stands behind
them, which finds the same winners and predictions without going back to the formulas.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice, takewhile
from typing import cast

import numpy as np

from ..criteria.table import QUANTITIES, least
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import Expansion, looks_only_back
from ..formulas.syntax import Model, Term
from ..formulas.terms.bs import ExtrapolationWarning
from ..likelihoods.least_squares import LeastSquares
from ..likelihoods.predictor import Predictor, spread
from ..linalg.arrays import Bools, Floats, Ints, slices
from ..linalg.design import MAX_COLUMNS
from ..linalg.leave_one_out import basis_coordinates, leave_one_out
from ..linalg.triangle import Chain, Triangle, block_rows, complements
from ..linalg.validation import validate
from ..parallel import ignoring, progress_bar, run_each
from ..search.base import Space
from ..search.lists import ListSpace
from ..search.run import Outcome
from ..search.scoring import rare_levels_by_criterion
from .folds import MAX_RUNS, Fold, FoldResult, Plan, nested_in_groups, parts_of, predict_fold

_MOST_COLUMNS = 500  # beyond which the folds' triangles take too much memory
_MOST_MAGNIFICATION = 1e7  # of rounding errors; a fold nearer to losing rank runs from the start
_LEAST_SHARE_OF_RSS = 1e-6  # that a row may leave; the subtraction has lost the digits of less
_SPARE_ROWS = 3  # with fewer, criteria such as aicc have no value on a fold
# Without a row of less leverage, the variances that make a degree wild hardly change.
_INFLUENTIAL_LEVERAGE = 0.05

# Draws that are chosen by loocv have a value on every row.
_MOST_ENUMERATED = 4096  # candidates; among more, a search for each draw is quicker
_MODELS_AT_ONCE = 16  # whose bases are held for a block of rows
_DRAWS_AT_ONCE = 250  # more leave the cache
_ENTRIES_AT_ONCE = 2**20  # draws times rows, or 8 MB


# Other rows


def on_folds(outcome: Outcome, plan: Plan, n_jobs: int | None, progress: bool) -> FoldResult:
    """Select on each fold's training rows, and predict its test rows."""
    _refuse_whole_columns(outcome.encoding)
    results = []
    with progress_bar(progress, "cross-validating", "folds", len(plan)) as bar:
        for result in _fold_results(outcome, plan, n_jobs):
            results.append(result)
            bar.update(result.wins.total())
    return FoldResult.pooled(results)


def rerun_on_fold(
    outcome: Outcome, fitted: Bools, nested: list[Term], horizon: int | None, fold: Fold
) -> FoldResult:
    """Run the selection from the start on one fold. `fitted` flags the rows of the outcome."""
    train = fold.training_rows(outcome.timeline, len(fitted))
    with ignoring(ExtrapolationWarning):  # its cost is what is measured
        try:
            repeated = outcome.repeat(train)
        except ValueError as error:
            raise ValueError(
                f"The selection fails on the {train.sum():,} training rows of a fold. {error}"
            ) from error
        winner = repeated.scores.chosen
        predictor = Predictor.fit(repeated.encoding.only([winner]), winner, repeated.likelihood)
        return predict_fold(predictor, fold, fitted, nested, horizon)


def _fold_results(outcome: Outcome, plan: Plan, n_jobs: int | None) -> Iterator[FoldResult]:
    """Each fold's result: by the shortcut where that gives the same, and otherwise by a rerun."""
    fitted = outcome.encoding.rows
    shortcut = _shortcut_for_folds(outcome) if plan.partitions else None

    waiting = list(plan.others)
    for partition in plan.partitions:
        labels = partition[outcome.encoding.kept]
        is_waiting = labels >= 0
        if shortcut:
            for result in _by_shortcut(outcome, shortcut, labels):
                is_waiting[result.rows] = False
                yield result
        left = np.unique(labels[is_waiting])
        if len(left) + len(waiting) > MAX_RUNS:
            raise ValueError(
                f"These folds need {len(left) + len(waiting):,} selections from the start, and "
                f"the limit is {MAX_RUNS:,}. Use fewer folds; ten are usually enough."
            )
        if len(left):
            parts = parts_of(partition)
            waiting += [Fold(parts[label]) for label in left]

    nested = (
        nested_in_groups(outcome.encoding, outcome.request.search.held_terms())
        if waiting and not plan.horizon
        else []
    )
    rerun = partial(rerun_on_fold, outcome, fitted, nested, plan.horizon)
    yield from run_each(rerun, waiting, n_jobs)


def _shortcut_for_folds(outcome: Outcome) -> Shortcut | None:
    """The shortcut; None if a fold's selection could differ in more than its rows."""
    if not outcome.likelihood.shares_triangle or outcome.request.may_switch_to_ar1():
        return None
    if QUANTITIES[outcome.scores.criterion].cross_validated:
        return None
    if _learns_from_rows(outcome.encoding):
        return None
    if outcome.scores.table["n_params"].max() > _MOST_COLUMNS:
        return None
    space = outcome.space()
    if space.design.effects or len(space.columns) > _MOST_COLUMNS:
        return None
    return Shortcut.of(outcome, space)


def _by_shortcut(outcome: Outcome, shortcut: Shortcut, labels: Ints) -> Iterator[FoldResult]:
    """The results of those folds of one partition that the shortcut can serve."""
    request = outcome.request
    keeps_candidates = partial(
        request.search.has_same_candidates_without, request, outcome.scores, shortcut.space
    )
    if request.search.lists_all and np.bincount(labels + 1)[1:].max() == 1:
        yield from shortcut.without_each_row(keeps_candidates)
    else:
        yield from shortcut.without_each_part(parts_of(labels), keeps_candidates)


def _learns_from_rows(encoding: Encoding) -> bool:
    """Whether other rows could give another response, or columns with another span."""
    dataset = encoding.dataset
    for code in encoding.responses:
        if code in dataset.given:
            continue
        if not Expression.of(code, dataset.variables).is_transparent():
            return True
    for source in encoding.sources.values():
        if source.expression.learnt:
            return True
        if isinstance(source, Expansion) and not source.basis.is_same_on_any_rows:
            return True
    return False


def _refuse_whole_columns(encoding: Encoding) -> None:
    for code, source in encoding.sources.items():
        if not looks_only_back(source, encoding.dataset.variables):
            raise ValueError(
                f"{code} depends on the other rows of its column, so it cannot be learnt on a "
                "fold's training rows and applied to the rest. If it does not use the response, "
                "compute it as a column of the data."
            )


# Other responses


@dataclass(frozen=True)
class DrawResult:
    """The winners of some draws, and how they follow the noise.

    `noise` and `changes` have a row for each draw, in any coordinates whose inner products are
    those of the weighted rows. A change is the winner's fit less one that all the draws share, on
    the scale of the family's natural parameter.
    """

    wins: Counter[Model]
    noise: Floats
    changes: Floats
    n_absorbed: int = 0  # parameters of every candidate that the coordinates leave out


def on_draws(
    outcome: Outcome,
    shortcut: Shortcut | None,
    mean: Floats | None,
    variance: float,
    rng: np.random.Generator,
    n_draws: int,
) -> Iterator[DrawResult]:
    """Select on responses that are drawn about `mean`, with noise of some variance.

    Without a mean, normal noise is added to the data, and a family is drawn about the chosen fit.
    `shortcut` is that of `shortcut_for_draws`.
    """
    if shortcut is None or not _serves_draws(outcome, shortcut.space):
        yield from _rerun_on_draws(outcome, mean, variance, rng, n_draws)
        return

    space = shortcut.space
    if mean is not None:
        about_mean = Triangle.of(replace(space.design, response=mean), space.columns)
        shortcut = replace(shortcut, triangle=about_mean)
    triangle = shortcut.triangle
    chosen = triangle.span(space.columns_of(space.key_of(outcome.scores.chosen)))
    if QUANTITIES[shortcut.criterion].cross_validated:
        pick_response = np.eye(triangle.rows.width)[-1]
        centre, residuals = triangle.rows.times(
            np.vstack([pick_response, triangle.residualizer(chosen)])
        )
        draws = shortcut.draws_on_rows(centre, np.sqrt(variance), rng, n_draws)
    else:
        centre = triangle.response
        residuals = chosen.residual(centre)
        draws = shortcut.draws(centre, np.sqrt(variance), rng, n_draws)
    for keys, noise, fitted in draws:
        changes = fitted - (centre - residuals)
        yield DrawResult(shortcut.wins(keys), noise, changes, triangle.absorbed_rank)


def rerun_on_response(outcome: Outcome, chosen: Predictor, response: Floats) -> Predictor:
    """Run the selection from the start on another response, and fit its winner."""
    columns = outcome.likelihood.family.written(chosen.design, response)
    responses = {}
    for code, column in zip(chosen.model.responses, columns, strict=True):
        responses[code] = spread(column, outcome.encoding)[:, None]
    try:
        repeated = outcome.repeat(responses=responses)
    except ValueError as error:
        raise ValueError(
            f"The selection fails on a drawn response. {error} cross_validate needs no draws."
        ) from error
    return Predictor.fit(repeated.encoding, repeated.scores.chosen, outcome.likelihood)


def _rerun_on_draws(
    outcome: Outcome, mean: Floats | None, variance: float, rng: np.random.Generator, n_draws: int
) -> Iterator[DrawResult]:
    likelihood = outcome.likelihood
    chosen = Predictor.fit(outcome.encoding, outcome.scores.chosen, likelihood)
    is_about_data = mean is None and likelihood.is_gaussian
    if mean is None:
        mean = chosen.means(outcome.encoding)
    centre = chosen.design.response if is_about_data else mean

    natural = likelihood.family.natural
    roots = np.sqrt(chosen.design.precisions)
    for _ in range(n_draws):
        noise = likelihood.noise(chosen.design, chosen.solution, mean, variance, rng)
        winner = rerun_on_response(outcome, chosen, centre + noise)
        change = natural(winner.means(winner.encoding)) - natural(mean)
        yield DrawResult(Counter([winner.model]), (roots * noise)[None], (roots * change)[None])


def shortcut_for_draws(outcome: Outcome) -> Shortcut | None:
    """The shortcut; None unless all the candidates can be read from one triangle."""
    if not outcome.likelihood.shares_triangle:
        return None
    space = outcome.space()
    return None if len(space.columns) >= MAX_COLUMNS else Shortcut.of(outcome, space)


def _serves_draws(outcome: Outcome, space: Space) -> bool:
    """Whether the shortcut chooses as the search does. Under loocv it scores all candidates."""
    request = outcome.request
    criterion = outcome.scores.criterion
    if not QUANTITIES[criterion].cross_validated:
        return True
    is_exact = request.search.lists_all or outcome.scores.method == "exhaustive"
    if request.options.rule != "min" or not is_exact:
        return False
    if rare_levels_by_criterion(request, space.design, request.search.models, criterion)[criterion]:
        return False
    return len(list(islice(space.keys(), _MOST_ENUMERATED + 1))) <= _MOST_ENUMERATED


# The shortcut

# The winners' keys, the noise and the fitted values, with an entry or a row for each draw.
Draws = tuple[list[Hashable], Floats, Floats]


@dataclass(frozen=True)
class Shortcut:
    """A least-squares selection whose candidates are all columns of one triangle.

    Notes
    -----
    The triangles of the other folds merge into that of a fold's training rows. Leaving out one row
    lowers each RSS by e^2 / (1 - h), so all rows take a single pass. Normal noise stays normal in
    the triangle's few coordinates, and all the others count only by a chi-squared sum of squares.
    """

    space: Space
    triangle: Triangle
    likelihood: LeastSquares
    criterion: str

    @classmethod
    def of(cls, outcome: Outcome, space: Space) -> Shortcut:
        triangle = Triangle.of(space.design, space.columns)
        likelihood = cast(LeastSquares, outcome.likelihood)
        return cls(space, triangle, likelihood, outcome.scores.criterion)

    def choose(self, responses: Floats) -> list[Hashable]:
        """The winner's key for each column of `responses`, in the triangle's coordinates."""
        return self.space.choose(self.triangle, responses, self.likelihood, self.criterion)

    def wins(self, keys: Sequence[Hashable]) -> Counter[Model]:
        wins = Counter[Model]()
        for key, count in Counter(keys).items():
            wins[self.space.model_of(key)] += count
        return wins

    def without_each_factor(
        self, factors: Sequence[Floats], sizes: Sequence[int]
    ) -> Iterator[tuple[int, Hashable, Floats]]:
        """Choose without each fold, from the folds' factors and numbers of rows. It reads no rows.

        Yields the fold, its winner's key, and the vector that takes a block of rows to the winner's
        weighted errors. A fold whose training rows lose rank, as by losing a level, is passed over.
        """
        rank = self.triangle.span(self.space.columns).rank
        no_rows = np.zeros((1, self.triangle.rows.width))
        for fold, factor in enumerate(complements(factors, no_rows)):
            training = self.triangle.of_part(factor, self.triangle.nobs - sizes[fold])
            whole = training.span(self.space.columns)
            if whole.rank < rank or whole.magnification[-1] > _MOST_MAGNIFICATION:
                continue
            if training.nobs < rank + _SPARE_ROWS:
                continue
            (key,) = replace(self, triangle=training).choose(training.response[:, None])
            yield fold, key, training.residualizer(training.span(self.space.columns_of(key)))

    def without_each_part(
        self, parts: Sequence[Ints], keeps_candidates: Callable[[Ints], bool]
    ) -> Iterator[FoldResult]:
        """The folds whose test rows are `parts`, which between them have all the rows."""
        is_served = list(map(keeps_candidates, parts))
        if not any(is_served):
            return
        rows = self.triangle.rows
        factors = [rows.triangle(part) for part in parts]
        sizes = [len(part) for part in parts]
        for fold, key, residualizer in self.without_each_factor(factors, sizes):
            if not is_served[fold]:
                continue
            part = parts[fold]
            blocks = slices(len(part), block_rows(rows.width))
            errors = np.concatenate([residualizer @ rows.take(part[block]) for block in blocks])
            yield self._fold_result(part, errors, self.wins([key]))

    def without_each_row(self, keeps_candidates: Callable[[Ints], bool]) -> Iterator[FoldResult]:
        """For listed candidates, a fold for each row but those where rounding would spoil it."""
        space = cast(ListSpace, self.space)
        triangle = self.triangle
        chains = triangle.chains(space.model_columns)
        rss = np.concatenate([triangle.rss(chain) for chain in chains])
        n_params = triangle.n_params(chains)
        n_training = triangle.nobs - 1
        if n_training < n_params.max() + _SPARE_ROWS:
            return

        # A block of rows comes once for each model. Rows of high leverage follow all the blocks.
        pieces = takewhile(
            lambda piece: isinstance(piece[1], slice), leave_one_out(triangle, chains)
        )
        for block, of_block in groupby(pieces, key=lambda piece: cast(slice, piece[1])):
            rows = np.arange(block.start, block.stop)
            errors = np.empty((len(rss), len(rows)))
            training_rss = np.empty_like(errors)
            is_sound = np.ones(len(rows), dtype=bool)
            is_influential = np.zeros(len(rows), dtype=bool)
            for model, _, (residuals,), one_minus_h in of_block:
                np.divide(residuals, one_minus_h, out=errors[model])
                np.subtract(rss[model], errors[model] * residuals, out=training_rss[model])
                is_sound &= one_minus_h < np.inf
                is_influential |= one_minus_h < 1 - _INFLUENTIAL_LEVERAGE
                is_sound &= training_rss[model] >= _LEAST_SHARE_OF_RSS * rss[model]
            for row in np.flatnonzero(is_sound & is_influential):
                is_sound[row] = keeps_candidates(rows[[row]])

            losses = space.losses(
                triangle, n_training, n_params, training_rss, self.likelihood, self.criterion
            )
            sound = np.flatnonzero(is_sound)
            winners = least(losses, n_params)[sound]
            counts = np.bincount(winners)
            wins = Counter[Model]()
            for key in np.flatnonzero(counts):
                wins[space.model_of(key)] += int(counts[key])
            yield self._fold_result(rows[sound], errors[winners, sound], wins)

    def _fold_result(self, rows: Ints, weighted_errors: Floats, wins: Counter[Model]) -> FoldResult:
        errors = weighted_errors
        if self.triangle.rows.root_weights is not None:
            errors = weighted_errors / self.triangle.rows.root_weights[rows]
        return FoldResult(rows, self.space.design.response[rows] - errors, wins)

    def on_responses(self, responses: Floats) -> tuple[list[Hashable], Floats]:
        """The winners and their fits, for a response in each row, in the triangle's coordinates."""
        keys = self.choose(responses.T)
        fitted = np.empty_like(responses)
        for chain, draws, is_used in self._chains_of(keys):
            coordinates = responses[draws] @ chain.span.basis
            fitted[draws] = (coordinates * is_used) @ chain.span.basis.T
        return keys, fitted

    def on_whole_responses(self, responses: Floats) -> tuple[list[Hashable], Floats]:
        """As `on_responses`, by loocv, for responses with a weighted value on every row."""
        triangle = self.triangle
        candidates = list(self.space.keys())
        errors = []
        n_params = []
        for part in slices(len(candidates), _MODELS_AT_ONCE):
            models = [self.space.columns_of(key) for key in candidates[part]]
            chains = triangle.chains(models, self.space.base)
            errors.append(validate(triangle, chains, "loocv", responses).errors)
            n_params.append(triangle.n_params(chains))
        keys = [candidates[j] for j in least(np.vstack(errors), np.concatenate(n_params))]

        coefficients = np.empty((len(responses), triangle.rows.width))
        for chain, draws, is_used in self._chains_of(keys):
            coordinates = basis_coordinates(triangle, chain, responses[draws])
            coefficients[draws] = (coordinates * is_used) @ triangle.orthonormalizer(chain.span)
        return keys, triangle.rows.times(coefficients)

    def _chains_of(self, keys: list[Hashable]) -> Iterator[tuple[Chain, Ints, Bools]]:
        """The winners as chains, with the draws that each won and the basis vectors each uses."""
        distinct = sorted(set(keys))  # type: ignore[type-var]  # so that nested models are adjacent
        position_of = {key: position for position, key in enumerate(distinct)}
        positions = np.array([position_of[key] for key in keys])
        for chain in self.triangle.chains([self.space.columns_of(key) for key in distinct]):
            first = chain.members[0]
            draws = np.flatnonzero((first <= positions) & (positions <= chain.members[-1]))
            ranks = chain.ranks[positions[draws] - first]
            yield chain, draws, np.arange(chain.span.rank) < ranks[:, None]

    def draws(
        self, centre: Floats, deviation: float, rng: np.random.Generator, n_draws: int
    ) -> Iterator[Draws]:
        """Choose on normal draws about `centre`, all in the triangle's coordinates."""
        triangle = self.triangle
        n_dimensions = triangle.nobs - triangle.absorbed_rank
        n_outside = n_dimensions - len(centre)
        axes: Floats = np.eye(len(centre))
        if n_outside < 0:  # the triangle has more coordinates than the data have dimensions
            spanning = np.column_stack([triangle.matrix, centre / (triangle.response_norm or 1)])
            axes = np.linalg.svd(spanning, full_matrices=False)[0][:, :n_dimensions]

        for part in slices(n_draws, self.space.draws_at_once):
            count = part.stop - part.start
            noise = (deviation * axes @ rng.standard_normal((axes.shape[1], count))).T
            responses = centre + noise
            if n_outside > 0:  # no column reaches the last coordinate, so it can stand for those
                squares_outside = deviation**2 * rng.chisquare(n_outside, count)
                responses[:, -1] = np.sqrt(responses[:, -1] ** 2 + squares_outside)
            keys, fitted = self.on_responses(responses)
            yield keys, noise, fitted

    def draws_on_rows(
        self, centre: Floats, deviation: float, rng: np.random.Generator, n_draws: int
    ) -> Iterator[Draws]:
        """As `draws`, on the weighted rows, which loocv needs."""
        effects = self.triangle.design.effects
        at_once = int(np.clip(_ENTRIES_AT_ONCE // len(centre), 1, _DRAWS_AT_ONCE))
        for part in slices(n_draws, at_once):
            noise: Floats = deviation * rng.standard_normal((part.stop - part.start, len(centre)))
            if effects:
                noise = effects.residual(noise.T).T
            keys, fitted = self.on_whole_responses(centre + noise)
            yield keys, noise, fitted

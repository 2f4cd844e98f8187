"""Folds of a least-squares selection without going back to the data for each.

Where the columns span the same whichever rows they were learnt on, the triangles of the other
folds merge into that of the training rows. Leaving out one row lowers each RSS by e^2 / (1 - h),
so all rows take a single pass.
"""

from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from ..formulas.expression import Expression
from ..formulas.factor import Expansion
from ..formulas.syntax import Model
from ..likelihoods.least_squares import LeastSquares
from ..numerics.arrays import Floats, Ints, slices
from ..numerics.criteria import QUANTITIES, least
from ..numerics.leave_one_out import leave_one_out
from ..numerics.rows import block_rows, complements
from ..numerics.triangle import Triangle
from ..searches.base import Space
from ..searches.listed import ListSpace
from ..searches.run import Outcome
from .folds import parts_of

_MOST_COLUMNS = 500  # beyond which the folds' triangles take too much memory
_MOST_MAGNIFICATION = 1e7  # of rounding errors; a fold nearer to losing rank runs from the start
_LEAST_SHARE_OF_RSS = 1e-6  # that a row may leave; the subtraction has lost the digits of less
_SPARE_ROWS = 3  # with fewer, criteria such as aicc have no value on a fold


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

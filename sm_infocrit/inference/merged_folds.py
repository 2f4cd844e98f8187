"""Folds of a least-squares selection without going back to the data for each.

Where the columns span the same whichever rows they were learnt on, the triangles of the other folds merge into that of
the training rows. Leaving out one row lowers each RSS by e^2 / (1 - h), so all rows take a single pass.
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

_MOST_COLUMNS = 500


@dataclass(frozen=True)
class Judged:
    """The rows of some folds, as positions in the data; NaN where they could not be predicted."""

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
        encoding, likelihood = outcome.encoding, outcome.likelihood
        if (
            not isinstance(likelihood, LeastSquares)
            or QUANTITIES[outcome.scores.criterion].cross_validated
        ):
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

    def judge(self, labels: Ints) -> Generator[Judged, None, Ints]:
        """Returns the folds that must run from the start, as those that lose a level."""
        outcome, own = self.outcome, labels[self.outcome.encoding.rows]
        largest = int(np.bincount(own).max())
        if not outcome.request.search.is_same_with(
            outcome.task, outcome.scores, self.space, len(own) - largest
        ):
            return np.arange(labels.max() + 1)
        if largest == 1 and isinstance(self.space, ListSpace):
            return own[(yield from self._each_row(self.space))]
        return (yield from self._each_fold(parts_of(own)))

    def _each_fold(self, parts: list[Ints]) -> Generator[Judged, None, Ints]:
        space, rows, left = self.space, self.triangle.rows, []
        rank = self.triangle.span(space.columns).rank
        for fold, factor in enumerate(
            complements([rows.triangle(part) for part in parts], np.zeros((1, rows.width)))
        ):
            triangle = self.triangle.of_part(factor, rows.nobs - len(parts[fold]))
            whole = triangle.span(space.columns)
            if whole.rank < rank or whole.magnification[-1] > 1e7 or rank + 2 >= triangle.nobs:
                left.append(fold)
                continue
            (key,) = space.choose(
                triangle, triangle.response[:, None], self.likelihood, self.outcome.scores.criterion
            )
            residualizer, part = (
                triangle.residualizer(triangle.span(space.columns_of(key))),
                parts[fold],
            )
            errors = [
                residualizer @ rows.take(part[block])
                for block in slices(len(part), block_rows(rows.width))
            ]
            yield self._judged(part, np.concatenate(errors), Counter([space.model_of(key)]))
        return np.array(left, dtype=int)

    def _each_row(self, space: ListSpace) -> Generator[Judged, None, Ints]:
        triangle, left = self.triangle, []
        chains = triangle.chains(space.model_columns)
        rss, n_params = (
            np.concatenate([triangle.rss(chain) for chain in chains])[:, None],
            triangle.n_params(chains),
        )
        if n_params.max() + 3 >= triangle.nobs:
            return np.arange(triangle.nobs)
        blocks = (piece for piece in leave_one_out(triangle, chains) if isinstance(piece[1], slice))
        for count, (model, part, residuals, slack) in enumerate(blocks):
            if count % len(rss) == 0:
                errors, remaining, is_sound = (
                    np.empty((len(rss), len(slack))),
                    np.empty((len(rss), len(slack))),
                    True,
                )
            np.divide(residuals[0], slack, out=errors[model])
            np.subtract(rss[model], errors[model] * residuals[0], out=remaining[model])
            is_sound = is_sound & (slack < np.inf) & (remaining[model] >= 1e-6 * rss[model])
            if (count + 1) % len(rss) == 0:
                rows, sound = np.arange(triangle.nobs)[part], np.flatnonzero(is_sound)
                criterion = self.outcome.scores.criterion
                losses = space.losses(
                    triangle, triangle.nobs - 1, n_params, remaining, self.likelihood, criterion
                )
                winners = least(losses, n_params)[sound]
                wins = Counter[Model]()
                for position, number in enumerate(np.bincount(winners).tolist()):
                    wins[space.models[position]] += number
                yield self._judged(rows[sound], errors[winners, sound], +wins)
                left.append(np.delete(rows, sound))
        return np.concatenate(left)

    def _judged(self, rows: Ints, errors: Floats, wins: Counter[Model]) -> Judged:
        """From weighted errors on some of the rows fitted."""
        roots, fitted = self.triangle.rows.root_weights, self.outcome.encoding.rows
        predictions = self.space.design.response[rows] - (
            errors if roots is None else errors / roots[rows]
        )
        return Judged(
            rows if len(fitted) == self.triangle.nobs else np.flatnonzero(fitted)[rows],
            predictions,
            errors**2,
            wins,
        )

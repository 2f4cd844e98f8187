"""Cross-validation on a Dask DataFrame, and predictions for one.

One pass gives the triangle of each fold, and so of each fold's training rows. The ordinary search
then runs on those, and a last pass scores the winners on the rows that they did not see.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted, whole_number
from ..data.partitions import Partitions
from ..formulas.encoding import Encoding
from ..formulas.partitioned import Folds, PartitionedEncoding, design_of_part
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, needs_memory
from ..linalg.design import CONSTANT, union
from ..linalg.sketch import Moments
from ..linalg.triangle import Rows
from ..parallel import progress_bar
from ..report.winners import shape_frequencies
from ..search.note import bearing_on_error
from ..search.run import Outcome, run
from .cross_validation import CrossValidation

_DEFAULT_FOLDS = 10
_MOST_RUNS = 1000  # folds times repeats; with many rows, ten already agree
_MOST_FOLD_ENTRIES = 2**25  # in the triangles of all the folds (256 MB)


def predict_lazily(outcome: Outcome, predictor: Predictor, frame: Any) -> Any:
    """A Dask Series of predictions, each partition's from that partition alone."""
    search = outcome.request.search
    encoding = predictor.encoding
    names = list(encoding.dataset.roles.values())
    for factor in search.factors(encoding, outcome.scores):
        if factor.expression.looks_back():
            raise needs_memory(f"A prediction from {factor.code}")
        for name in factor.expression.column_names():
            if name in search.variables(encoding).columns and name not in frame.columns:
                raise ValueError(f"The data has no column {name!r}, which {factor.code} needs.")
            names.append(name)
    # With no column to use, as for a constant, any one tells the number of rows.
    used = [name for name in frame.columns if name in names] or list(frame.columns[:1])

    def predict(partition: pd.DataFrame) -> pd.Series:
        return predictor.predict(encoding.on(search.read_new(encoding, partition)))

    _prepare(predictor)
    return Partitions(frame).only(used).map(predict)


def _prepare(predictor: Predictor) -> None:
    """Find now what the test of estimability needs of the rows fitted. A worker could not."""
    _ = predictor.solution.row_space


def cross_validate_partitions(
    outcome: Outcome,
    notes: Sequence[str],
    folds: Any,
    repeats: Any,
    horizon: Any,
    rng: np.random.Generator,
    progress: bool,
) -> CrossValidation:
    """See `Selection.cross_validate`. The factors stay as they were learnt from all the rows."""
    encoding = outcome.encoding
    assert isinstance(encoding, PartitionedEncoding)
    if horizon is not None:
        raise needs_memory("A rolling origin")
    if folds is None:
        folds = min(_DEFAULT_FOLDS, encoding.nobs)
    if not isinstance(folds, int | np.integer):
        raise needs_memory("Any folds= but a number of random folds")
    count = whole_number(folds, "folds", 2, min(encoding.nobs, _MOST_RUNS))
    repeats = whole_number(repeats, "repeats", 1, _MOST_RUNS // count)

    plans = [Folds(count, int(seed)) for seed in rng.integers(2**63, size=repeats)]
    with progress_bar(progress, "cross-validating", "folds", count * repeats) as bar:
        winners = {plan: _winners(outcome, encoding, plan, bar.update) for plan in plans}
    chosen = Predictor.fit(encoding, outcome.scores.chosen, outcome.likelihood)
    _prepare(chosen)
    sums = encoding.reduce_in_order(
        lambda part, first: _Sums.of(part, first, chosen, winners), _Sums.merge
    )

    remarks = list(bearing_on_error(notes))
    n_predicted = sums.n_predictions
    n_unpredicted = repeats * encoding.nobs - n_predicted
    if n_unpredicted >= n_predicted:
        raise ValueError(
            "Most rows left out have a level, or a combination, that their training rows lack, so "
            "they cannot be predicted. Merge the rare levels."
        )
    if n_unpredicted:
        remarks.append(
            f"{counted(n_unpredicted, 'row')} left out had a level, or a combination of values, "
            "that the training rows lacked. Such a row is not estimable, and did not count."
        )
    description = f"{count:,} random folds"
    if repeats > 1:
        description += f", {repeats} times"
    search = outcome.request.search
    wins = Counter(winner.model for own in winners.values() for winner in own)
    return CrossValidation(
        error=sums.squares[1] / n_predicted,
        std_error=float(np.sqrt(sums.losses.variance(1) / sums.losses.count)),
        predictions=None,
        frequencies=search.frequencies(outcome.scores, wins),
        chosen=outcome.scores.chosen_label,
        training_error=float(outcome.scores.table["mse"][outcome.scores.winner]),
        folds=description,
        loss=outcome.likelihood.family.loss_name,
        notes=tuple(remarks),
        scores=sums.scores(),
        shapes=shape_frequencies(search, outcome.scores.chosen, wins),
    )


def _winners(
    outcome: Outcome, encoding: PartitionedEncoding, folds: Folds, advance: Any
) -> list[Predictor]:
    """For each fold, the model that wins without it, as fitted without it."""
    space = outcome.space()
    columns = union([[CONSTANT], space.columns])
    if folds.count * len(columns) ** 2 > _MOST_FOLD_ENTRIES:
        raise ValueError(
            f"{folds.count:,} folds of {len(columns):,} columns take too much memory on each "
            "worker. Use fewer folds or smaller models."
        )
    winners = []
    for training in encoding.training_sets(folds, columns, Rows(space.design, columns).level):
        try:
            model = run(replace(outcome.request, learnt=training)).scores.chosen
        except ValueError as error:
            raise ValueError(
                f"The selection fails on the {training.nobs:,} training rows of a fold. {error}"
            ) from error
        winner = Predictor.fit(training, model, outcome.likelihood)
        _prepare(winner)
        winners.append(winner)
        advance(1)
    return winners


@dataclass(frozen=True)
class _Sums:
    """Weighted sums over the predictions of some rows, one for each repeat.

    An array has an entry for the chosen model's fitted values, and one for the folds' predictions.
    """

    n_predictions: int
    weight: float
    squares: Floats  # of the errors
    sizes: Floats  # of the errors
    response: Floats  # the sum and the sum of squares, about the mean of all the rows
    losses: Moments  # of each row's mean loss

    @classmethod
    def of(
        cls, part: Encoding, first: int, chosen: Predictor, winners: dict[Folds, list[Predictor]]
    ) -> "_Sums":
        design = design_of_part(part)
        predictions = [_held_out(part, first, folds, own) for folds, own in winners.items()]
        errors = design.response - np.array(predictions)  # by repeat and row
        is_predicted = ~np.isnan(errors)
        counts = is_predicted.sum(axis=0)
        errors[~is_predicted] = 0
        losses = design.precisions * np.square(errors).sum(axis=0)
        sizes = design.precisions * np.abs(errors).sum(axis=0)

        weights = design.precisions * counts
        residuals = design.response - chosen.linear(chosen.unchecked_regressors(part))
        deviations = design.response - chosen.design.mean_response
        return cls(
            n_predictions=int(counts.sum()),
            weight=float(weights.sum()),
            squares=np.array([weights @ residuals**2, losses.sum()]),
            sizes=np.array([weights @ np.abs(residuals), sizes.sum()]),
            response=np.array([weights @ deviations, weights @ deviations**2]),
            losses=Moments.of(losses[counts > 0] / counts[counts > 0]),
        )

    def merge(self, later: "_Sums") -> "_Sums":
        return _Sums(
            n_predictions=self.n_predictions + later.n_predictions,
            weight=self.weight + later.weight,
            squares=self.squares + later.squares,
            sizes=self.sizes + later.sizes,
            response=self.response + later.response,
            losses=self.losses.merge(later.losses),
        )

    def scores(self) -> pd.DataFrame:
        """As `CrossValidation.scores`."""
        mean, mean_square = self.response / self.weight
        mse = self.squares / self.weight
        rows = {
            "rmse": np.sqrt(mse),
            "mae": self.sizes / self.weight,
            "rsquared": 1 - mse / (mean_square - mean**2 or np.nan),
        }
        table = pd.DataFrame(rows, ["training", "new_rows"]).T
        table["optimism"] = table.new_rows - table.training
        table.loc["rsquared", "optimism"] *= -1  # the one score that is better higher
        return table


def _held_out(part: Encoding, first: int, folds: Folds, winners: Sequence[Predictor]) -> Floats:
    """Each row's prediction by the winner of its fold; NaN where that cannot estimate it."""
    labels = folds.labels(first, part.nobs)
    predictions = np.empty(part.nobs)
    for fold, winner in enumerate(winners):
        rows = part.rows.copy()
        rows[part.rows] = labels == fold
        if rows.any():
            predictions[labels == fold] = winner.means(replace(part, rows=rows))
    return predictions

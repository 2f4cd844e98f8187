"""The folds of a cross-validation on a Dask DataFrame, and predictions for one.

One pass gives the triangle of each fold, and so of each fold's training rows. The ordinary search
then runs on those, and a last pass brings back their predictions for the rows that they did
not see.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import whole_number
from ..formulas.encoding import Encoding
from ..inference.folds import DEFAULT_FOLDS, FoldResult, Plan, describe_random
from ..inference.future import flags_of
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, needs_memory
from ..linalg.design import CONSTANT, Design, union
from ..linalg.triangle import Rows
from ..parallel import progress_bar
from ..search.run import Outcome, run
from .encoding import Folds, PartitionedEncoding, design_of_part
from .partitions import Partitions

_MOST_RUNS = 1000  # folds times repeats; with many rows, ten already agree
_MOST_FOLD_ENTRIES = 2**25  # in the triangles of all the folds (256 MB)
# Rows times repeats. A random sample of more is scored, which gives the error to about 0.2%.
_MOST_SCORED = 500_000


def predict_lazily(
    outcome: Outcome, predictor: Predictor, frame: Any, predict: Callable[[Encoding], pd.Series]
) -> Any:
    """A Dask Series of `predict` on each partition, which gets the encoding of `predictor`."""
    search = outcome.request.search
    encoding = predictor.encoding
    names = list(encoding.dataset.roles.values())
    for factor in search.reader.factors(encoding, outcome.scores.comparable):
        if factor.expression.looks_back():
            raise needs_memory(f"A prediction from {factor.code}")
        for name in factor.expression.column_names():
            if name in search.reader.variables(encoding).columns and name not in frame.columns:
                raise ValueError(f"The data has no column {name!r}, which {factor.code} needs.")
            names.append(name)
    # With no column to use, as for a constant, any one tells the number of rows.
    used = [name for name in frame.columns if name in names] or list(frame.columns[:1])
    _prepare(predictor)
    return (
        Partitions(frame)
        .only(used)
        .map(lambda partition: predict(encoding.on(search.reader.read_new(encoding, partition))))
    )


def _prepare(predictor: Predictor) -> Predictor:
    """Find now what the test of estimability needs of the rows fitted. A worker could not."""
    _ = predictor.solution.row_space
    return predictor


def on_partitioned_folds(
    outcome: Outcome,
    count: Any,
    repeats: Any,
    horizon: Any,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[Plan, FoldResult, Design, Floats]:
    """The folds and their predictions, with the rows scored and the chosen model's fit to those.

    The factors stay as they were learnt from all the rows.
    """
    encoding = outcome.encoding
    assert isinstance(encoding, PartitionedEncoding)
    if horizon is not None:
        raise needs_memory("A rolling origin")
    if count is None:
        count = min(DEFAULT_FOLDS, encoding.nobs)
    if not isinstance(count, int | np.integer):
        raise needs_memory("Any folds= but a number of random folds")
    count = whole_number(count, "folds", 2, min(encoding.nobs, _MOST_RUNS))
    repeats = whole_number(repeats, "repeats", 1, _MOST_RUNS // count)

    plans = [Folds(count, int(seed)) for seed in rng.integers(2**63, size=repeats)]
    with progress_bar(progress, "cross-validating", "folds", count * repeats) as bar:
        winners = [_winners(outcome, encoding, folds, bar.update) for folds in plans]
    chosen = _prepare(Predictor.fit(encoding, outcome.scores.chosen, outcome.likelihood))
    share_scored = _MOST_SCORED / repeats / encoding.nobs

    def predict_part(part: Encoding, first: int) -> Floats:
        """By row scored: its response, weight and fit, and by repeat its fold and prediction."""
        design = design_of_part(part)
        figures: list[Any] = [design.response, design.precisions, chosen.means(part)]
        for folds, by_fold in zip(plans, winners, strict=True):
            labels = folds.labels(part, first)
            predictions = np.empty(part.nobs)
            for fold in np.unique(labels):
                rows = flags_of(np.flatnonzero(part.rows)[labels == fold], len(part.rows))
                predictions[labels == fold] = by_fold[fold].means(replace(part, rows=rows))
            figures += [labels, predictions]
        return np.array(figures)[:, np.random.default_rng(first).random(part.nobs) < share_scored]

    response, weights, fitted, *held = encoding.reduce_in_order(
        predict_part, lambda earlier, later: np.hstack([earlier, later])
    )
    results = []
    for labels, predictions, by_fold in zip(held[::2], held[1::2], winners, strict=True):
        for fold, winner in enumerate(by_fold):
            rows = np.flatnonzero((labels == fold) & ~np.isnan(predictions))
            n_lost = int(np.sum(labels == fold)) - len(rows)
            results.append(FoldResult(rows, predictions[rows], Counter([winner.model]), n_lost))
    plan = Plan(describe_random(count, repeats, "row"))
    return plan, FoldResult.pooled(results), Design.of_arrays({}, response, weights), fitted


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
        winners.append(_prepare(Predictor.fit(training, model, outcome.likelihood)))
        advance(1)
    return winners

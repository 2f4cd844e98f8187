"""The error of a whole selection on new rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted, listing
from ..inference.cross_validation import Totals, run_folds
from ..inference.folds import Plan, plan_folds
from ..inference.predictor import training_error
from ..numerics.arrays import Bools, Floats, Ints
from ..numerics.validation import std_error_of_mean
from ..reporting.summary import Report, Summary
from ..reporting.tables import significant
from ..searches.note import bearing_on_error
from ..searches.run import Outcome
from .winners import plot_winners, winners_table

_FEWEST_FOR_OUTLIER = 20  # rows scored; among fewer, one often has half the error by chance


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

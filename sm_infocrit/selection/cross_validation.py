"""The error of a whole selection on new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted
from ..inference.cross_validation import run_folds
from ..inference.folds import plan_folds
from ..inference.predictor import training_error
from ..numerics.validation import std_error_of_mean
from ..reporting.summary import Report, Summary
from ..reporting.tables import significant
from ..searches.run import Outcome
from .notes import bearing_on_error
from .winners import plot_winners, winners_table


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Report):
    """What `Selection.cross_validate` returns.

    Attributes
    ----------
    error : float
        The mean loss on the rows left out, on the scale of `loocv`.
    std_error : float
        Its standard error over those rows, or over their groups or stretches of time.
    predictions : Series
        For each row fitted, its prediction when left out: the mean over repeats, NaN if it has none.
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
        facts = [
            ("Folds", self.folds),
            (
                "Error",
                f"{significant(self.error, 4)} (standard error {significant(self.std_error, 2)})",
            ),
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
        """Draw how often each candidate wins, on `ax` or in a new figure, and return the Figure."""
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
    encoding, scores = outcome.encoding, outcome.scores
    if np.isnan(scores.table["deviance" if "deviance" in scores.table else "mse"][scores.winner]):
        outcome.refuse_mixed_scales("cross_validate")
    plan = plan_folds(outcome, folds, repeats, horizon, rng)
    totals, said = run_folds(outcome, plan, n_jobs, progress), list(bearing_on_error(notes))
    counts = np.where(totals.counts > 0, totals.counts, np.nan)[encoding.kept]
    losses, scored, groups = (
        totals.losses[encoding.kept] / counts,
        ~np.isnan(counts),
        encoding.groups()[0],
    )
    if (
        plan.horizon and outcome.timeline
    ):  # errors at nearby times are correlated, so stretches stand for groups
        times = np.unique(
            outcome.timeline.chronology.ticks[encoding.kept][scored], return_inverse=True
        )[1]
        groups = np.zeros(len(scored), dtype=np.int64)
        groups[scored] = times // max(2 * plan.horizon - 1, round(times.max() ** (1 / 3)))
    if scored.sum() >= 20 and (share := np.nanmax(losses) / (np.nansum(losses) or 1)) > 0.5:
        said.append(
            f"Row {encoding.index[np.nanargmax(losses)]} alone has {share:.0%} of the error. If it lies beyond the "
            "other rows, the chosen curves extrapolate badly: use ns for poly, lower degrees, or criterion='loocv'."
        )
    if totals.n_unseen:
        said.append(
            f"{counted(totals.n_unseen, 'row')} left out had a level that the training rows lacked, and did not count."
        )
    if scores.errors == "ar1" and outcome.request.options.errors is None:
        said.append(
            "Each fold decided anew whether the errors are AR(1). Select with errors='ar1' to hold that fixed."
        )
    if totals.is_partialled:
        said.append(
            "A new group's own effects are estimated from its rows, so the error is that within a new group."
        )
    return CrossValidation(
        error=float(totals.losses.sum() / totals.counts.sum()),
        std_error=std_error_of_mean(losses[scored], None if groups is None else groups[scored]),
        predictions=pd.Series(
            totals.predictions[encoding.kept] / counts, encoding.index, name="prediction"
        ),
        frequencies=outcome.request.search.frequencies(scores, totals.wins),
        chosen=scores.labels.tolist()[scores.winner],
        training_error=training_error(outcome),
        folds=plan.description,
        loss="squared error" if outcome.likelihood.is_gaussian else "deviance",
        notes=tuple(said),
    )

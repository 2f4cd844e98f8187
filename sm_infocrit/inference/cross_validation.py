"""The error of a whole selection on new rows, and the optimism of the usual measures of fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted, listing
from ..formulas.terms.bs import ExtrapolationWarning
from ..likelihoods.designs import observed_design
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Bools, Floats, Ints
from ..linalg.validation import std_error_of_mean
from ..parallel import ignoring
from ..partitioned.folds import on_partitioned_folds
from ..report.plots import (
    draw_in_time,
    draw_observed_against_fitted,
    is_binary,
    label_x_axis,
    make_axes,
    plottable,
)
from ..report.summary import Report, Summary, significant
from ..report.winners import height_of_wins, plot_wins, shape_frequencies, wins_table
from ..search.note import bearing_on_error
from ..search.run import Outcome
from .folds import FoldResult, Plan, plan_folds, predict_fold
from .prediction_scores import score_table
from .repetition import on_folds

_FEWEST_FOR_OUTLIER = 20  # rows scored; among fewer, one often has half the error by chance
_FIGURE_WIDTH = 11.0  # inches, for two panels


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
    scores : DataFrame
        The measures that people report: `rmse`, `mae` and `rsquared`, or for a binary response
        `auc`, `brier` and `calibration_slope`. The column `training` has the chosen model's on its
        own rows, `new_rows` those of the rows left out, and `optimism` how far the first flatters.
    predictions : Series
        For each row fitted, its prediction when left out: the mean over repeats, or NaN. None for
        a Dask DataFrame.
    observed, weights : Series
        The response of those rows, and their weights times any trials; None if there are neither.
    frequencies : Series
        How often each candidate won; sums to 1.
    shapes : DataFrame or None
        After a search over terms and their sizes, how often each term was out, straight or
        curved, beside what was `chosen` on all the rows.
    chosen : label
        The candidate that won on all the rows.
    training_error : float
        That candidate's mean loss on the rows it was fitted to. Under a rolling origin, on the
        times that were forecast, and as many steps ahead.
    folds, loss : str
        How the rows were split, and what was averaged.
    notes : tuple of str

    Notes
    -----
    Both columns of the scores are for the rows that were predicted. Their means are weighted, and
    `rsquared` is 1 - mse / var(y). The calibration slope is that of a logistic regression of y on
    the predicted log odds; outside the binomial family, that of a line in the predictions. Below
    1, the predictions are too extreme. On new rows, it and the auc compare only rows of one fold,
    since a fold with more events than its share is predicted by a model fitted to fewer.

    References
    ----------
    Stone (1974), Cross-validatory choice and assessment of statistical predictions.
    Harrell (2015), Regression Modeling Strategies, chapters 5 and 10.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> found = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).cross_validate(rng=0)
    >>> found.error > found.training_error
    True
    >>> found.scores.index.tolist()
    ['rmse', 'mae', 'rsquared']
    """

    error: float
    std_error: float
    predictions: pd.Series | None
    frequencies: pd.Series
    chosen: Any
    training_error: float
    folds: str
    loss: str
    notes: tuple[str, ...]
    # Pickles of format 2 have none of these.
    scores: pd.DataFrame | None = None
    observed: pd.Series | None = None
    weights: pd.Series | None = None
    shapes: pd.DataFrame | None = None
    _times: pd.Series | None = None  # of the rows fitted, for a rolling origin on one series

    def summary(self) -> Summary:
        """The error beside the training error, the scores, and the most frequent winners."""
        error = f"{significant(self.error, 4)} (standard error {significant(self.std_error, 2)})"
        facts = [
            ("Folds", self.folds),
            ("Error", error),
            ("Training", significant(self.training_error, 4)),
        ]
        header, rows, legend, notes = wins_table(
            self.frequencies, self.shapes, self.chosen, "folds"
        )
        repeated = "with the whole selection repeated without them"
        legend.append(("Error", f"mean {self.loss} on new rows, {repeated}"))
        legend.append(
            ("Training", f"mean {self.loss} of the chosen model, on rows that it was fitted to")
        )

        further = []
        if self.scores is not None:
            table = [["score", *self.scores.columns]]
            for name, values in self.scores.iterrows():
                table.append([name, *(significant(value, 4) for value in values)])
            further.append(table)
            legend.append(("optimism", "how far a training score flatters, on the rows predicted"))
        title = "Cross-validation of the selection"
        (header, *rows), *further = [*further, [header, *rows]]  # the scores come first
        return Summary(title, facts, header, rows, legend, [*notes, *self.notes], further)

    def plot(self, ax: Any = None) -> Any:
        """Draw the response against its predictions when left out, and how often each choice won.

        A binary response, or a great many rows, is drawn as binned means, which show calibration.
        The forecasts of a rolling origin are drawn over time.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The two panels share its space. By default they fill a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if self.observed is None or self.predictions is None:
            return plot_wins(self.frequencies, self.shapes, self.chosen, "folds", ax)
        height = height_of_wins(self.frequencies, self.shapes, self.chosen)
        left, right = make_axes(ax, 2, (_FIGURE_WIDTH, height))

        is_predicted = self.predictions.notna().to_numpy()
        observed = self.observed.to_numpy()[is_predicted]
        predictions = self.predictions.to_numpy()[is_predicted]
        weights = np.ones(len(observed))
        if self.weights is not None:
            weights = self.weights.to_numpy()[is_predicted]
        if self._times is not None:
            times = plottable(self._times)[is_predicted]
            order = times.argsort()
            draw_in_time(
                left,
                times[order],
                observed[order],
                predictions[order],
                "forecast",
                weights[order],
                None,
            )
            label_x_axis(left, self._times.name, times)
            left.set_title("Forecasts from a rolling origin")
        else:
            draw_observed_against_fitted(left, observed, predictions, weights, "predicted")
            left.set(title="Predictions on new rows", xlabel="predicted", ylabel="observed")
            if is_binary(observed):
                left.set(
                    title="Calibration on new rows",
                    xlabel="predicted chance",
                    ylabel="share observed",
                )
        left.legend(fontsize="small")
        return plot_wins(self.frequencies, self.shapes, self.chosen, "folds", right)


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
    """See `Selection.cross_validate`."""
    encoding = outcome.encoding
    scores = outcome.scores
    family = outcome.likelihood.family
    if np.isnan(scores.training_losses[scores.winner]):
        outcome.refuse_mixed_scales("cross_validate")
    if encoding.is_in_memory:
        plan = plan_folds(outcome, folds, repeats, horizon, rng)
        result = on_folds(outcome, plan, n_jobs, progress)
        observed = observed_design(encoding, scores.chosen, family)
        fitted = _training_predictions(outcome, plan)
    else:
        plan, result, observed, fitted = on_partitioned_folds(
            outcome, folds, repeats, horizon, rng, progress
        )
    if result.n_not_estimable >= len(result.rows):
        raise ValueError(
            "Most rows left out have a level, or a combination, that their training rows lack, so "
            "they cannot be predicted. Merge the rare levels, hold such a factor in every "
            "candidate and name it as groups=, or use folds that split its levels."
        )

    tested = observed.take(result.rows)
    losses = family.losses(tested, result.predictions)
    losses_by_row = result.by_row(losses, observed.nobs)
    error = np.inf
    std_error = np.nan
    if not np.isnan(result.predictions).any():
        error = float(losses.mean())
        is_scored = ~np.isnan(losses_by_row)
        clusters = _clusters(outcome, plan, is_scored)
        std_error = std_error_of_mean(losses_by_row[is_scored], clusters)

    def by_row(values: Floats | None, name: str) -> pd.Series | None:
        if values is None or not encoding.is_in_memory:
            return None
        return pd.Series(values, encoding.index, name=name, copy=True)

    # A rolling origin's training rows all precede its test rows, so its folds can be pooled.
    strata = None if plan.horizon else result.folds
    table = score_table(tested, fitted[result.rows], result.predictions, family, strata)
    remarks = [*bearing_on_error(notes), *_notes_on_folds(outcome, plan, result, losses_by_row)]
    if "auc" in table.index and np.isnan(table.new_rows["auc"]) and np.isfinite(error):
        remarks.append(
            "The auc and the calibration slope compare rows within a fold, and no fold has both "
            "outcomes. Use fewer folds."
        )
    has_weights = observed.weights is not None or observed.trials is not None
    search = outcome.request.search
    return CrossValidation(
        error=error,
        std_error=std_error,
        predictions=by_row(result.by_row(result.predictions, observed.nobs), "prediction"),
        frequencies=search.frequencies(scores, result.wins),
        chosen=scores.chosen_label,
        training_error=float(np.nanmean(family.losses(observed, fitted))),
        folds=plan.description,
        loss=family.loss_name,
        notes=tuple(remarks),
        scores=table,
        observed=by_row(observed.response, "observed"),
        weights=by_row(observed.precisions if has_weights else None, "weight"),
        shapes=shape_frequencies(search, scores.chosen, result.wins),
        _times=_times_of_series(outcome) if plan.horizon else None,
    )


def _times_of_series(outcome: Outcome) -> pd.Series | None:
    timeline = outcome.timeline
    if not timeline or timeline.times is None or timeline.is_panel:
        return None
    return pd.Series(timeline.times[outcome.encoding.rows], name=timeline.label)


def _training_predictions(outcome: Outcome, plan: Plan) -> Floats:
    """The chosen model's for the rows fitted. Under a rolling origin it forecasts as folds do."""
    encoding = outcome.encoding
    model = outcome.scores.chosen
    chosen = Predictor.fit(encoding.only([model]), model, outcome.likelihood)
    if not plan.horizon:
        return chosen.means(chosen.encoding)
    with ignoring(ExtrapolationWarning):
        results = [
            predict_fold(chosen, fold, encoding.rows, [], plan.horizon) for fold in plan.others
        ]
    pooled = FoldResult.pooled(results)
    return pooled.by_row(pooled.predictions, encoding.nobs)


def _clusters(outcome: Outcome, plan: Plan, is_scored: Bools) -> Ints | None:
    """Codes for the rows scored whose errors are correlated: groups, or stretches of time."""
    if plan.horizon and outcome.timeline:
        ticks = outcome.timeline.chronology.ticks[outcome.encoding.kept][is_scored]
        times = np.unique(ticks, return_inverse=True)[1]
        # A stretch holds the forecasts that overlap, and grows as a block bootstrap's would.
        length = max(2 * plan.horizon - 1, round(times.max() ** (1 / 3)))
        return np.asarray(times // length)
    groups, _ = outcome.encoding.groups
    return None if groups is None else np.asarray(groups[is_scored])


def _notes_on_folds(
    outcome: Outcome, plan: Plan, result: FoldResult, losses: Floats
) -> Iterator[str]:
    """`losses` are by row fitted, and NaN for those not scored."""
    encoding = outcome.encoding
    is_out_of_range = np.isnan(result.predictions)
    if is_out_of_range.any():
        labels = encoding.index[np.unique(result.rows[is_out_of_range])]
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
    if result.n_not_estimable:
        yield (
            f"{counted(result.n_not_estimable, 'row')} left out had a level, or a combination of "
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
    if encoding.absorbed:
        yield "The scores count what the absorbed effects explain, and not only the regressors."
    if result.is_partialled:
        yield (
            "A new group's own effects are estimated from its rows, so the error is that within a "
            "new group."
        )

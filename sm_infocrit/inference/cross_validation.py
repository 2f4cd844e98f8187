"""The error of a whole selection on new rows, and the optimism of the usual measures of fit."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from ..arguments import counted, listing
from ..formulas.terms.bs import ExtrapolationWarning
from ..likelihoods.designs import observed_design
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Bools, Floats, Ints
from ..linalg.design import Design
from ..linalg.validation import std_error_of_mean
from ..report.plots import draw_observed_against_fitted, is_binary, make_axes
from ..report.summary import Report, Summary, significant
from ..report.winners import height_of_wins, plot_wins, shape_frequencies, wins_table
from ..search.note import bearing_on_error
from ..search.run import Outcome
from .candidate import training_error
from .folds import FoldResult, Plan, plan_folds, predict_fold
from .repetition import on_folds

_FEWEST_FOR_OUTLIER = 20  # rows scored; among fewer, one often has half the error by chance
_LEAST_CHANCE = 1e-12  # keeps the log odds of a separated row finite
_LEAST_SPREAD = 1e-9  # of predictions, relative to the largest, that is more than rounding
_LOSSES = ("rmse", "mae", "brier")  # the scores that are better lower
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
        That candidate's mean loss on the rows it was fitted to.
    folds, loss : str
        How the rows were split, and what was averaged.
    notes : tuple of str

    Notes
    -----
    The scores pool the predictions of all folds and repeats, and both columns are for the rows
    that were predicted. Their means are weighted, and `rsquared` is 1 - mse / var(y). The
    calibration slope is that of a logistic regression of y on the predicted log odds; outside the
    binomial family, that of a line in the predictions. Below 1, the predictions are too extreme.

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
        legend.append(("Training", f"mean {self.loss} of the chosen model on all its own rows"))

        further = []
        if self.scores is not None:
            table = [["score", *self.scores.columns]]
            for name, values in self.scores.iterrows():
                table.append([name, *(significant(value, 4) for value in values)])
            further.append(table)
            legend.append(("optimism", "how far a training score flatters, on the rows predicted"))
        title = "Cross-validation of the selection"
        return Summary(title, facts, header, rows, legend, [*notes, *self.notes], further)

    def plot(self, ax: Any = None) -> Any:
        """Draw the response against its predictions when left out, and how often each choice won.

        A binary response, or a great many rows, is drawn as binned means, which show calibration.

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
        weights = None
        if self.weights is not None:
            weights = self.weights.to_numpy()[is_predicted]
        draw_observed_against_fitted(left, observed, predictions, weights)
        left.lines[-1].set_label("observed = predicted")
        if is_binary(observed):
            left.set(title="Calibration on new rows", xlabel="predicted chance")
            left.set_ylabel("share observed")
        else:
            left.set(title="Predictions on new rows", xlabel="predicted", ylabel="observed")
        left.legend(loc="upper left")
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
    plan = plan_folds(outcome, folds, repeats, horizon, rng)
    result = on_folds(outcome, plan, n_jobs, progress)

    observed = observed_design(encoding, scores.chosen, family)
    tested = observed.take(result.rows)
    losses = family.losses(tested, result.predictions)
    losses_by_row = result.by_row(losses, encoding.nobs)
    error = np.inf
    std_error = np.nan
    if not np.isnan(result.predictions).any():
        error = float(losses.mean())
        is_scored = ~np.isnan(losses_by_row)
        clusters = _clusters(outcome, plan, is_scored)
        std_error = std_error_of_mean(losses_by_row[is_scored], clusters)

    fitted = _training_predictions(outcome, plan)[result.rows]
    predictions = result.by_row(result.predictions, encoding.nobs)
    weights = None
    if observed.weights is not None or observed.trials is not None:
        weights = pd.Series(observed.precisions, encoding.index, name="weight", copy=True)
    search = outcome.request.search
    return CrossValidation(
        error=error,
        std_error=std_error,
        predictions=pd.Series(predictions, encoding.index, name="prediction"),
        frequencies=search.frequencies(scores, result.wins),
        chosen=scores.chosen_label,
        training_error=training_error(outcome),
        folds=plan.description,
        loss=family.loss_name,
        notes=(*bearing_on_error(notes), *_notes_on_folds(outcome, plan, result, losses_by_row)),
        scores=score_table(tested, fitted, result.predictions, family.kind == "binomial"),
        observed=pd.Series(observed.response, encoding.index, name="observed", copy=True),
        weights=weights,
        shapes=shape_frequencies(search, scores.chosen, result.wins),
    )


def _training_predictions(outcome: Outcome, plan: Plan) -> Floats:
    """The chosen model's for the rows fitted. Under a rolling origin it forecasts as folds do."""
    encoding = outcome.encoding
    model = outcome.scores.chosen
    chosen = Predictor.fit(encoding.only([model]), model, outcome.likelihood)
    if not plan.horizon:
        return chosen.means(chosen.encoding)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExtrapolationWarning)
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
    if groups is None:
        return None
    return np.asarray(groups[is_scored])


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


# Scores


def score_table(
    observed: Design, fitted: Floats, predictions: Floats, is_binomial: bool
) -> pd.DataFrame:
    """The scores of the chosen model's `fitted` values and of the folds' `predictions`."""
    response = observed.response
    weights = observed.precisions
    are_events = observed.trials is not None or (is_binary(response) and np.ptp(response) > 0)

    def scores_of(means: Floats, rows: Bools | slice) -> dict[str, float]:
        if are_events:
            return _binary_scores(response[rows], means[rows], weights[rows], is_binomial)
        return _continuous_scores(response[rows], means[rows], weights[rows])

    # Far ahead, a model with lags forecasts only some of the times.
    has_fit: Bools | slice = slice(None)
    if np.isnan(fitted).any() and not np.isnan(fitted).all():
        has_fit = ~np.isnan(fitted)
    training = scores_of(fitted, has_fit)
    new_rows = scores_of(predictions, slice(None))
    table = {}
    for name in training:
        optimism = training[name] - new_rows[name]
        if name in _LOSSES:
            optimism = new_rows[name] - training[name]
        table[name] = [training[name], new_rows[name], optimism]
    return pd.DataFrame(table.values(), list(table), ["training", "new_rows", "optimism"])


def _continuous_scores(response: Floats, means: Floats, weights: Floats) -> dict[str, float]:
    shares = weights / weights.sum()
    errors = response - means
    mse = shares @ errors**2
    variance = shares @ (response - shares @ response) ** 2
    return {
        "rmse": np.sqrt(mse),
        "mae": shares @ np.abs(errors),
        "rsquared": 1 - mse / (variance or np.nan),
    }


def _binary_scores(
    response: Floats, chances: Floats, weights: Floats, is_binomial: bool
) -> dict[str, float]:
    """A row whose response is a share stands for its successes and its failures."""
    losses = response * (1 - chances) ** 2 + (1 - response) * chances**2
    brier = np.average(losses, weights=weights)
    if np.isnan(brier):
        return {"auc": np.nan, "brier": np.nan, "calibration_slope": np.nan}
    slope = _calibration_slope(response, chances, weights, is_binomial)
    return {"auc": _auc(response, chances, weights), "brier": brier, "calibration_slope": slope}


def _auc(response: Floats, chances: Floats, weights: Floats) -> float:
    """The chance that a success is ranked above a failure. A tie counts a half."""
    ranks = np.unique(chances, return_inverse=True)[1]
    successes = np.bincount(ranks, weights * response)
    failures = np.bincount(ranks, weights * (1 - response))
    failures_below = np.cumsum(failures) - failures / 2
    n_pairs = successes.sum() * failures.sum()
    return float(successes @ failures_below / (n_pairs or np.nan))


def _calibration_slope(
    response: Floats, chances: Floats, weights: Floats, is_binomial: bool
) -> float:
    """NaN where there is none: the predictions are constant, or they separate the responses."""
    if np.ptp(chances) <= _LEAST_SPREAD * np.abs(chances).max():
        return np.nan
    if not is_binomial:
        return float(np.polyfit(chances, response, 1, w=np.sqrt(weights))[0])

    log_odds = special.logit(np.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE))
    of_successes = log_odds[response > 0]
    of_failures = log_odds[response < 1]
    if of_successes.min(initial=np.inf) >= of_failures.max(initial=-np.inf):
        return np.nan
    if of_failures.min() >= of_successes.max():
        return np.nan
    regressors = np.column_stack([np.ones(len(log_odds)), log_odds])
    model = GLM(response, regressors, families.Binomial(), var_weights=weights / weights.mean())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # statsmodels takes an exact fit of shares for separation
        return float(model.fit().params[1])

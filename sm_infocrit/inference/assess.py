"""The error of a whole selection on new responses at the same regressors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import noise_variance
from ..criteria.table import QUANTITIES
from ..data.dataset import Table, on_rows
from ..data.values import as_numbers, refuse_infinite
from ..formulas.syntax import Model, read_code
from ..formulas.timeline import lagged_response, row_variables
from ..likelihoods.least_squares import LeastSquares
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, needs_memory
from ..linalg.design import MAX_COLUMNS, Columns
from ..linalg.triangle import Triangle
from ..parallel import checked_draws, progress_bar, standard_error
from ..report.summary import Report, Summary, significant
from ..report.winners import plot_wins, shape_frequencies, wins_table
from ..search.base import Space
from ..search.note import bearing_on_error
from ..search.run import Outcome
from ..simulation import OptimismEstimate
from .candidate import training_error
from .repetition import Shortcut, on_draws, shortcut_for_draws

# Of the noise's standard deviation, for draws about the data. With less the estimate is noisier,
# and with more it is that of a noisier problem. Ye suggests 0.5 to 1.
SHARE_OF_NOISE = 0.6

_DRAWS = 1000
# Each takes half a search. Such a model has many parameters, so the draws differ less.
_DRAWS_FOR_SIZES = 100

# A model can tell the noise if it leaves this share of the rows as residuals, within these limits.
_RESIDUAL_SHARE = 1 / 20
_FEWEST_RESIDUALS = 4
_AMPLE_RESIDUALS = 30


@dataclass(frozen=True, repr=False, eq=False)
class Assessment(Report, OptimismEstimate):
    """What `Selection.assess` returns.

    Attributes
    ----------
    optimism, std_error, df : float
        As in `OptimismEstimate`, for selecting and fitting together.
    error : float
        The chosen model's mse plus that optimism: its expected squared error on new y at the
        same x.
    frequencies : Series
        How often each candidate won; sums to 1.
    shapes : DataFrame or None
        After a search over terms and their sizes, how often each term was out, straight or
        curved, beside what was `chosen` on the data.
    chosen : label
        The candidate that won on the data.
    n_params, cp : int, float
        Its row of the table, which ignores the search.
    criterion : str
    n_draws : int
    notes : tuple of str
        Those of the selection that bear on the error.

    Notes
    -----
    The optimism is 2 s^2 df / n, where s^2 is the noise variance. Each draw adds noise e of
    variance t^2 to the response and repeats the selection, and df is the mean of
    sum(w e fitted) / t^2. Drawing about the chosen fit would inherit its overfitting, so the draws
    are about the data, with t = 0.6 s. A family is drawn about the chosen fit, with t = s and the
    fit on the scale of its natural parameter.

    References
    ----------
    Ye (1998), On measuring and correcting the effects of data mining and model selection.
    Efron (2004), The estimation of prediction error: covariance penalties and cross-validation.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> assessment = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).assess(rng=0)
    >>> assessment.error > assessment.cp, assessment.df > assessment.n_params
    (True, True)
    """

    error: float
    frequencies: pd.Series
    chosen: Any
    n_params: int
    cp: float
    criterion: str
    n_draws: int
    notes: tuple[str, ...] = ()
    shapes: pd.DataFrame | None = None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def summary(self) -> Summary:
        """The figures beside those that ignore the search, and the most frequent winners."""
        error = significant(self.error, 4)
        optimism = significant(self.optimism, 4)
        cp = significant(self.cp, 4)
        std_error = significant(self.std_error, 2)
        facts = [
            ("Selection", f"by {self.criterion}, repeated on {self.n_draws:,} simulated responses"),
            ("Error", f"{error} (cp, which ignores the search, is {cp})"),
            ("Optimism", f"{optimism} (Monte Carlo standard error {std_error})"),
            ("Effective df", f"{self.df:.2f} (the chosen model has {self.n_params} parameters)"),
        ]
        header, rows, legend, rest = wins_table(self.frequencies, self.shapes, self.chosen, "draws")
        legend += [
            ("Error", "expected error on new y at the same x: training error + optimism"),
            ("Optimism", "how far the training error understates that, the search included"),
        ]
        return Summary("Error after selection", facts, header, rows, legend, [*rest, *self.notes])

    def plot(self, ax: Any = None) -> Any:
        """Draw how often each candidate wins, on `ax` or in a new figure; return the Figure."""
        return plot_wins(self.frequencies, self.shapes, self.chosen, "draws", ax)


def assess(
    outcome: Outcome,
    notes: Sequence[str],
    n_draws: Any,
    rng: np.random.Generator,
    mean: Any,
    sigma2: Any,
    progress: bool,
) -> Assessment:
    """See `Selection.assess`."""
    if not outcome.encoding.is_in_memory:
        if mean is not None:
            raise needs_memory("assess with mean=")
        if QUANTITIES[outcome.scores.criterion].cross_validated:
            raise needs_memory(f"assess of a choice by {outcome.scores.criterion}")
    if n_draws is None:
        has_sizes = outcome.request.search.shapes(outcome.scores.chosen)
        n_draws = _DRAWS_FOR_SIZES if has_sizes else _DRAWS
    n_draws = checked_draws(n_draws)
    outcome.refuse_mixed_scales("assess")
    _refuse_dependent_noise(outcome)
    if mean is not None:
        mean = _checked_mean(outcome, mean)
    shortcut = shortcut_for_draws(outcome)
    variance = _checked_variance(outcome, shortcut, sigma2)
    variance_drawn = variance
    if mean is None and outcome.likelihood.is_gaussian:
        variance_drawn = SHARE_OF_NOISE**2 * variance

    wins = Counter[Model]()
    parts = []
    with progress_bar(progress, "repeating the selection", "draws", n_draws) as bar:
        for result in on_draws(outcome, shortcut, mean, variance_drawn, rng, n_draws):
            covariances = np.einsum("ij,ij->i", result.noise, result.changes)
            parts.append(covariances / variance_drawn + result.n_absorbed)
            wins.update(result.wins)
            bar.update(len(covariances))
    dfs = np.concatenate(parts)
    optimisms = dfs * (2 * variance / outcome.nobs)

    scores = outcome.scores
    search = outcome.request.search
    return Assessment(
        optimism=float(optimisms.mean()),
        std_error=standard_error(optimisms),
        df=float(dfs.mean()),
        error=training_error(outcome) + float(optimisms.mean()),
        frequencies=search.frequencies(scores, wins),
        chosen=scores.chosen_label,
        n_params=int(scores.table["n_params"][scores.winner]),
        cp=_cp(outcome),
        criterion=scores.criterion,
        n_draws=n_draws,
        notes=bearing_on_error(notes),
        shapes=shape_frequencies(search, scores.chosen, wins),
    )


def _cp(outcome: Outcome) -> float:
    """The table's; under AR(1) errors, the training error plus twice the variance of the fit."""
    scores = outcome.scores
    if "cp" in scores.table:
        return float(scores.table["cp"][scores.winner])
    chosen = Predictor.fit(outcome.encoding, scores.chosen, outcome.likelihood)
    roots = chosen.regressors(outcome.encoding).matrix @ chosen.solution.root
    variances = chosen.dispersion * np.square(roots).sum(axis=1)
    return training_error(outcome) + 2 * float(np.mean(variances * chosen.design.precisions))


# The noise


def estimate_noise_variance(
    outcome: Outcome, space: Space | None = None, triangle: Triangle | None = None
) -> float:
    """The variance of a response of weight 1, as stated or else estimated; 0 after an exact fit.

    Under least squares it is RSS / (n - p) of a model that was not chosen for its fit. Other
    likelihoods take the chosen model's. Pass the outcome's `space`, and a triangle of its columns,
    if they are at hand.
    """
    stated = outcome.request.options.sigma2
    if isinstance(stated, float):
        return stated
    likelihood = outcome.likelihood
    if not likelihood.shares_triangle:
        chosen = Predictor.fit(outcome.encoding, outcome.scores.chosen, likelihood)
        return likelihood.noise_variance(chosen.solution)

    space = space or outcome.space()
    if triangle is None:
        is_too_wide = len(space.columns) >= MAX_COLUMNS
        triangle = Triangle.of(space.design, space.largest if is_too_wide else space.columns)
    (chain,) = triangle.chains([_model_for_noise(space, triangle)])
    df_resid = triangle.nobs - triangle.n_params([chain])[0]
    return float(triangle.rss(chain)[0] / max(df_resid, 1))


def _model_for_noise(space: Space, triangle: Triangle) -> Columns:
    """Every column, or the largest candidate, if it leaves residuals; else a cautious choice."""
    needed = np.clip(_RESIDUAL_SHARE * triangle.nobs, _FEWEST_RESIDUALS, _AMPLE_RESIDUALS)
    for columns in (space.columns, space.largest):
        if not all(column in triangle.positions for column in columns):
            continue
        if triangle.nobs - triangle.absorbed_rank - triangle.span(columns).rank >= needed:
            return columns
    cautious = Shortcut(
        space.with_quick_method(), triangle, LeastSquares(), space.cautious_criterion
    )
    (key,) = cautious.choose(triangle.response[:, None])
    return space.columns_of(key)


# The arguments


def _checked_variance(outcome: Outcome, shortcut: Shortcut | None, sigma2: Any) -> float:
    if sigma2 is not None:
        return noise_variance(sigma2)
    if shortcut:
        variance = estimate_noise_variance(outcome, shortcut.space, shortcut.triangle)
    else:
        variance = estimate_noise_variance(outcome)
    if not variance > 0:
        raise ValueError(
            "The fit leaves no residuals to estimate the noise from. Pass sigma2= to assess."
        )
    return variance


def _checked_mean(outcome: Outcome, mean: Any) -> Floats:
    """Its values on the rows fitted."""
    if isinstance(mean, str):
        raise TypeError(
            "mean must hold the values, since a selection keeps only its own columns: "
            f"data[{mean!r}]."
        )
    encoding = outcome.encoding
    column = on_rows(mean, "mean", Table(None), encoding.dataset.variables.index, encoding.rows)
    values = as_numbers(column, "mean")
    refuse_infinite(values, "mean")
    low, high = outcome.likelihood.family.bounds
    if ((values <= low) | (values >= high)).any():
        raise ValueError(
            f"mean must lie strictly between {low:g} and {high:g}, on the scale of the response."
        )
    return values


def _refuse_dependent_noise(outcome: Outcome) -> None:
    if "groups" in outcome.encoding.dataset.roles:
        raise ValueError(
            "assess draws independent noise, which is wrong for rows in groups. cross_validate "
            "gives the error on a new group."
        )
    repeated = _response_among_regressors(outcome)
    if repeated:
        raise ValueError(
            f"{repeated[0]} stands both in the response and among the regressors, so it cannot be "
            "redrawn at fixed X. cross_validate gives the error of its forecasts."
        )


def _response_among_regressors(outcome: Outcome) -> list[Any]:
    """The response's variables that are lagged, or all of them if the regressors use them all."""
    encoding = outcome.encoding
    model = outcome.scores.chosen
    in_response = [name for code in model.responses for name in row_variables(encoding, code)]

    # In `frame.y ~ frame.x` both sides have the same variable, so compare the words instead.
    if any(np.ndim(encoding.dataset.variables[name]) > 1 for name in in_response):
        lagged: set[str] = set()
        for source in encoding.sources.values():
            if source.expression.looks_back():
                lagged.update(source.expression.syntax.words)
        words = [word for code in model.responses for word in read_code(code).words]
        return [word for word in words if word in lagged]

    lagged_names = lagged_response(encoding, model)
    if lagged_names:
        return list(lagged_names)
    in_regressors = {name for code in encoding.sources for name in row_variables(encoding, code)}
    return in_response if in_regressors.issuperset(in_response) else []

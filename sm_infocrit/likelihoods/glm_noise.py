"""A family's noise: its dispersion, and the distribution of a response."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from ..linalg.arrays import Floats, slices
from ..linalg.design import Design
from ..linalg.family import Family

_LEVEL = 0.05  # of the test for overdispersion
# Above this variance a count is as good as continuous, and SciPy's search for a quantile is slow.
_MOST_DISCRETE_VARIANCE = 1e9
_LEAST_DRAW = 1e-12  # times the mean, where the family has no likelihood at 0
_MOST_SUMMED_TRIALS = 200  # a share of more is as good as continuous
_SUMMED_ENTRIES = 2**20
# SciPy's mixtures need some excess variance, and cannot take all that there could be.
_LEAST_EXCESS = 1e-7
_MOST_CORRELATION = 0.99
_LEAST_BETA_SIZE = 0.01


@dataclass(frozen=True)
class Dispersion:
    """One estimate, in the three forms that are needed."""

    value: float  # what a useless column takes off the deviance, on average
    noise: float  # the variance of a response of weight 1, over the family's variance function
    quasi_scale: float  # divides -2 llf wherever that is weighed against a penalty
    overdispersion: float = 1.0  # of whole counts over their family's variance, if significant


def estimate_dispersion(
    family: Family, design: Design, pearson: float, df_resid: float, is_quasi: bool = False
) -> Dispersion:
    """The dispersion, from a model's Pearson statistic. `is_quasi` frees it of the family's scale.

    Notes
    -----
    The estimate is X² / df. Only whole counts have units in which the family's own variance means
    something. For them it is at least 1, for a binary response it is 1, and the likelihood is
    rescaled only where X² is significant.

    An average of several counts is not whole, so weights on whole counts are taken as sampling
    weights. They multiply the estimate by Σw² / Σw, which is their mean times Kish's design effect.
    Every form is therefore proportional to the weights, as the deviance is.

    References
    ----------
    Wedderburn (1974); Kish (1965).
    """
    estimate = pearson / df_resid if df_resid > 0 else np.nan
    if not family.has_fixed_scale:
        return Dispersion(estimate, estimate, quasi_scale=1.0)  # llf holds the scale already
    if is_quasi or not family.is_counts(design):
        if not estimate > 0:
            return Dispersion(estimate, estimate, quasi_scale=1.0)
        return Dispersion(estimate, estimate, quasi_scale=estimate)

    mean_weight = 1.0
    nominal = 1.0
    if design.weights is not None:
        mean_weight = float(design.weights.mean())
        nominal = float(np.average(design.weights, weights=design.weights))
    if family.is_binary(design):
        return Dispersion(nominal, mean_weight, quasi_scale=nominal)

    ratio = float(np.maximum(estimate / mean_weight, 1))
    effective_df = df_resid * mean_weight / nominal
    is_overdispersed = bool(special.chdtrc(effective_df, ratio * effective_df) < _LEVEL)
    if is_overdispersed:
        return Dispersion(ratio * nominal, ratio * mean_weight, ratio * nominal, ratio)
    return Dispersion(ratio * nominal, ratio * mean_weight, quasi_scale=nominal)


def draw_responses(
    family: Family, design: Design, means: Floats, dispersion: float, rng: np.random.Generator
) -> Floats:
    """One response for each row of the design."""
    if family.is_binary(design):
        return (rng.random(len(means)) < means).astype(float)
    if not family.is_counts(design):
        variances = dispersion * family.variance(means) / design.precisions
        draws: Floats = _continuous(family, means, variances).rvs(random_state=rng)
        if family.has_fixed_scale or family.kind == "Gaussian":
            return draws
        return np.maximum(draws, _LEAST_DRAW * means)

    if design.weights is not None:  # sampling weights say nothing of a row's own variance
        dispersion = dispersion / design.weights.mean()
    if design.trials is None:
        variances = dispersion * family.variance(means)
        return np.asarray(_negative_binomial(means, variances).rvs(random_state=rng), float)
    variances = _share_variances(design, means, np.full(len(means), dispersion), design.trials)
    successes = _beta_binomial(means, variances, design.trials).rvs(random_state=rng)
    return np.asarray(successes / design.trials)


def response_quantiles(
    family: Family,
    design: Design,
    means: Floats,
    mean_variances: Floats,
    dispersions: Floats,
    trials: Floats | None,
    tails: Floats,
) -> Floats:
    """Quantiles by tail and new row. `mean_variances` are those of the estimated means."""
    if design.trials is None:
        trials = np.ones(len(means))
    else:
        # Unknown trials are those whose share varies as much as the fitted rows' do on average.
        typical = 1 / np.mean(1 / design.trials)
        if trials is None:
            trials = np.full(len(means), typical)
        trials = np.where(trials > 0, trials, typical)

    if not family.is_counts(design):
        variances = dispersions * family.variance(means) / trials + mean_variances
        return _continuous_quantiles(family, design, means, variances, tails)
    if family.kind == "binomial":
        trials = np.maximum(np.round(trials), 1)
        variances = _share_variances(design, means, dispersions, trials) + mean_variances
        quantiles = np.empty((len(tails), len(means)))
        for count in np.unique(trials):
            rows = trials == count
            quantiles[:, rows] = quantiles_of_share(means[rows], variances[rows], int(count), tails)
        return quantiles

    variances = np.maximum(dispersions * family.variance(means), means) + mean_variances
    small = variances < _MOST_DISCRETE_VARIANCE
    quantiles = np.empty((len(tails), len(means)))
    quantiles[:, small] = _negative_binomial(means[small], variances[small]).ppf(tails[:, None])
    quantiles[:, ~small] = np.round(
        _continuous(family, means[~small], variances[~small]).ppf(tails[:, None])
    )
    return quantiles


def quantiles_of_share(means: Floats, variances: Floats, trials: int, tails: Floats) -> Floats:
    """Quantiles by tail and row. Sums are quicker than SciPy's search for each row in turn."""
    if trials > _MOST_SUMMED_TRIALS:
        shares = _beta(means, variances).ppf(tails[:, None])
        return np.asarray(np.round(trials * shares) / trials)
    counts = np.empty((len(tails), len(means)))
    for part in slices(len(means), _SUMMED_ENTRIES // trials):
        distribution = _beta_binomial(means[part], variances[part], np.array([trials]))
        cumulative = distribution.pmf(np.arange(trials)[:, None]).cumsum(axis=0)
        counts[:, part] = (cumulative < tails[:, None, None]).sum(axis=1)
    return counts / trials


def _beta_binomial(means: Floats, variances: Floats, trials: Floats) -> Any:
    """The distribution of the successes whose share has about these moments."""
    counts = np.round(trials)
    inflations = variances * counts / (means * (1 - means))
    correlations = (inflations - 1) / np.maximum(counts - 1, 1)
    sizes = 1 / np.clip(correlations, _LEAST_EXCESS, _MOST_CORRELATION) - 1
    return stats.betabinom(counts.astype(int), means * sizes, (1 - means) * sizes)


def _negative_binomial(means: Floats, variances: Floats) -> Any:
    """The distribution of a count with about these moments."""
    chances = np.minimum(means / variances, 1 - _LEAST_EXCESS)
    return stats.nbinom(means * chances / (1 - chances), chances)


def _beta(means: Floats, variances: Floats) -> Any:
    sizes = np.maximum(means * (1 - means) / variances - 1, _LEAST_BETA_SIZE)
    return stats.beta(means * sizes, (1 - means) * sizes)


def _continuous(family: Family, means: Floats, variances: Floats) -> Any:
    """The family's distribution with these moments; a beta for shares and a gamma for rates."""
    if family.kind == "binomial":
        return _beta(means, variances)
    if family.kind == "inverse Gaussian":
        return stats.invgauss(variances / means**2, scale=means**3 / variances)
    if family.kind == "Gaussian":
        return stats.norm(means, np.sqrt(variances))
    return stats.gamma(means**2 / variances, scale=variances / means)


def _share_variances(design: Design, means: Floats, dispersions: Floats, trials: Floats) -> Floats:
    """The beta-binomial's, in which a row's trials are correlated by as much in every row."""
    correlations = np.zeros(len(means))
    if design.trials is not None and design.trials.mean() > 1:
        correlations = np.clip((dispersions - 1) / (design.trials.mean() - 1), 0, 1)
    return means * (1 - means) * (1 + (trials - 1) * correlations) / trials


def _continuous_quantiles(
    family: Family, design: Design, means: Floats, variances: Floats, tails: Floats
) -> Floats:
    """Rates and shares that reach an end of their range are counts in unknown units there."""
    variances = np.maximum(variances, np.square(np.finfo(float).eps * means))
    lower, upper = _continuous(family, means, variances).ppf(tails[:, None])
    if family.has_fixed_scale and (design.response == 0).any():
        lower = np.fmin(lower, _scaled_poisson_quantile(means, variances, tails[0]))
    if family.kind == "binomial" and (design.response == 1).any():
        upper = np.fmax(upper, 1 - _scaled_poisson_quantile(1 - means, variances, tails[0]))
    return np.array([lower, upper])


def _scaled_poisson_quantile(means: Floats, variances: Floats, tail: float) -> Floats:
    """A quantile of a multiple of a Poisson count with these moments, by interpolation."""
    unit = variances / means
    expected = np.minimum(means / unit, _MOST_DISCRETE_VARIANCE)
    is_often_zero = stats.poisson.pmf(0, expected) >= tail
    return np.where(is_often_zero, 0, means * special.pdtrik(tail, expected) / expected)
